"""The baseline to beat: the paper's Isolation Forest on an event's raw fields."""

import numpy as np

from worker.arrays import Floats, Floats32
from worker.backtest.row_sample import RowSample, select
from worker.events.batch import EventBatch
from worker.forest.grow import grow
from worker.forest.trees import Trees
from worker.native.jit import kernel
from worker.times import HOUR

_TREES = 100
_SAMPLE_SIZE = 256
_FIRST_FIT = 256
_MOST_EVENTS_BETWEEN_FITS = 262_144
_BUILT_IN = ("\0amount", "\0hour")  # No feature of the user's has these names.


class PlainForest:
    """Scores the amount, the hour and the user's features, having seen only earlier events."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._sample = RowSample(8192)
        self._seen = 0
        self._next_fit = _FIRST_FIT
        self._trees: Trees | None = None
        self._columns: tuple[str, ...] = ()
        self._medians = np.empty(0)

    def score(self, events: EventBatch) -> Floats:
        """Higher is more suspicious; NaN before the first fit."""
        columns = (*_BUILT_IN, *events.feature_names)
        hours = events.time / HOUR
        hours -= 24 * np.floor(hours / 24)  # numpy's % is ten times slower.
        rows = np.column_stack([events.amount, hours, events.features])
        scores = np.full(len(events), np.nan)
        start = 0
        while start < len(events):
            part = slice(start, min(len(events), start + self._next_fit - self._seen))
            if self._trees is not None:
                scores[part] = -self._trees.total(self._inputs(rows[part], columns))
            self._sample.offer(events.id[part], rows[part], columns)
            self._seen += part.stop - start
            start = part.stop
            if self._seen == self._next_fit:
                self._fit()
        return scores

    def _fit(self) -> None:
        rows, columns = self._sample.rows()
        present = np.flatnonzero(~np.isnan(rows).all(axis=0))
        self._columns = tuple(columns[index] for index in present)
        self._medians = np.nanmedian(rows[:, present], axis=0)
        inputs = self._inputs(rows, columns)
        self._trees = grow(inputs, trees=_TREES, sample_size=_SAMPLE_SIZE, seed=self._seed)
        self._next_fit += min(self._seen, _MOST_EVENTS_BETWEEN_FITS)

    def _inputs(self, rows: Floats, columns: tuple[str, ...]) -> Floats32:
        return _centred(select(rows, columns, self._columns), self._medians)


@kernel
def _centred(rows: Floats, medians: Floats) -> Floats32:
    """Subtract `medians` from each row and replace NaN with 0, as float32.

    Centring moves no split, and keeps large values distinct in float32.
    """
    centred = np.empty(rows.shape, np.float32)
    for row in range(len(rows)):
        for column in range(len(medians)):
            value = rows[row, column] - medians[column]
            centred[row, column] = 0 if np.isnan(value) else value
    return centred
