"""The report's contour: the last model's risk over the two features that most raise it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from worker.arrays import Floats
from worker.backtest.replay import Step
from worker.backtest.row_sample import Columns, RowSample, select
from worker.detection.scoring.model import Model

_GRID = 70
_LABEL = "\0label"  # No feature has this name.
_MIN_DISTINCT = 8
_HIGH_RISK = 4.0


@dataclass(frozen=True)
class Axis:
    """A feature on a scale that is linear near zero and logarithmic beyond `unit`."""

    name: str
    unit: float
    grid: Floats

    @classmethod
    def over(cls, name: str, ordinary: Floats, flagged: Floats) -> "Axis":
        values = np.concatenate([ordinary, flagged])
        values = values[np.isfinite(values)]
        unit = _linear_width(values)
        low, high = np.arcsinh(np.array([values.min(), values.max()]) / unit)
        margin = (high - low) * 0.03
        return cls(name, unit, np.linspace(low - margin, high + margin, _GRID))

    def place(self, values: Floats) -> Floats:
        """Positions on the axis: asinh(value / unit)."""
        return np.arcsinh(values / self.unit)

    def values(self) -> Floats:
        return np.sinh(self.grid) * self.unit


@dataclass(frozen=True)
class Contour:
    x: Axis
    y: Axis
    risk: Floats
    """Shape (y, x). Every other feature is at its median among unflagged events."""
    ordinary: Floats
    """(events, 2): the features' values for a sample of unflagged events."""
    flagged: Floats
    """(events, 3): the same for flagged events, then the label."""


class ContourSampler:
    """Samples flagged and unflagged feature rows during the replay, to draw the contour from."""

    def __init__(self) -> None:
        self._ordinary = RowSample(1200)
        self._flagged = RowSample(500)

    def record(self, step: Step) -> None:
        result = step.result
        if result.model is None:
            return
        for sample, among in ((self._flagged, result.flagged), (self._ordinary, ~result.flagged)):
            if len(chosen := np.flatnonzero(among & sample.wants(result.events.id))):
                features = result.feature_rows.take(chosen).matrix(result.columns)
                rows = np.column_stack([features, step.labels[chosen]])
                sample.offer(result.events.id[chosen], rows, (*result.columns, _LABEL))

    def contour(self, model: Model) -> Contour | None:
        """Score a grid over two features with `model`. None unless two vary enough to draw."""
        sampled, sampled_columns = self._ordinary.rows()
        if not len(sampled):
            return None
        columns = tuple(name for name in sampled_columns if name != _LABEL)
        ordinary = select(sampled, sampled_columns, columns)
        flagged, flagged_columns = self._flagged.rows()
        if not len(flagged):
            flagged, flagged_columns = ordinary[:0], columns
        medians = pl.DataFrame(ordinary, orient="row").fill_nan(None).median().to_numpy()[0]
        suspects = select(flagged, flagged_columns, columns) if len(flagged) else ordinary
        names = _choose_features(model, ordinary, suspects, medians, columns)
        if len(names) < 2:
            return None
        unflagged = select(ordinary, columns, names)
        points = select(flagged, flagged_columns, (*names, _LABEL))
        x, y = (Axis.over(name, unflagged[:, i], points[:, i]) for i, name in enumerate(names))
        risk = model.score_matrix(_grid_rows(x, y, medians, columns), columns).risk
        return Contour(x, y, risk.reshape(_GRID, _GRID), unflagged, points)


def _grid_rows(x: Axis, y: Axis, medians: Floats, columns: Columns) -> Floats:
    """A feature row for each point of the grid, with every other feature at its median."""
    rows = np.tile(medians, (_GRID**2, 1))
    rows[:, columns.index(x.name)] = np.tile(x.values(), _GRID)
    rows[:, columns.index(y.name)] = np.repeat(y.values(), _GRID)
    return rows


def _varies(values: Floats) -> bool:
    return len(np.unique(values[np.isfinite(values)])) >= _MIN_DISTINCT


def _linear_width(values: Floats) -> float:
    """The width of an axis's linear part."""
    # A narrow one would split values of both signs into two clusters.
    signed = (values < 0).mean() > 0.1
    return float(np.quantile(np.abs(values[values != 0]), 0.9 if signed else 0.25))


def _choose_features(
    model: Model, ordinary: Floats, suspects: Floats, medians: Floats, columns: Columns
) -> Columns:
    """Choose the two features whose values in `suspects` most raise the risk of a median row.

    The second is chosen given the first. One that is strongly correlated with the first comes
    last, since the events would lie on a line.
    """

    def mean_risk(*chosen: int) -> float:
        rows = np.tile(medians, (len(suspects), 1))
        rows[:, chosen] = suspects[:, chosen]
        return float(model.score_matrix(rows, columns).risk.clip(max=_HIGH_RISK).mean())

    def correlated(index: int) -> bool:
        pair = pl.DataFrame({"a": ordinary[:, first], "b": ordinary[:, index]}).drop_nans()
        return bool(abs(pair.select(pl.corr("a", "b", method="spearman")).item() or 0) > 0.6)

    varying = [index for index, values in enumerate(ordinary.T) if _varies(values)]
    if len(varying) < 2:
        return ()
    first = max(varying, key=mean_risk)
    alone = mean_risk(first)
    gains = {at: mean_risk(first, at) - alone for at in varying if at != first}
    second = max(gains, key=lambda at: (gains[at] > 0 and not correlated(at), gains[at]))
    return columns[first], columns[second]
