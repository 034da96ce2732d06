"""Join labels that come apart from their events to those events, by id."""

from dataclasses import replace

import numpy as np
import polars as pl

from worker.arrays import Floats, Ints, Keys
from worker.backtest.recording.tables import append_csv
from worker.backtest.sources.accounting import Accounting, RejectedRow
from worker.backtest.sources.chunk import Chunk
from worker.events.mapping.text import original_id_keys


class LabelTable:
    """The latest label of each id, looked up by the id's hash.

    `labels` has the columns id, key, label and known_at, and is ordered oldest first.
    """

    COUNTS = ("unmatched", "repeated", "corrected", "rejected")

    def __init__(self, labels: pl.DataFrame, rejections: list[RejectedRow]) -> None:
        ordered = labels.with_row_index("row").sort("key", maintain_order=True)
        same_id = pl.col("key") == pl.col("key").shift(-1)
        changed = pl.col("label") != pl.col("label").shift(-1)
        self._labels = ordered.filter(~same_id.fill_null(False))
        self.corrected = ordered.filter(same_id & changed)["key"].n_unique()
        self._repeated = len(ordered.filter(same_id & ~changed))
        self._rejections = rejections
        self._keys = self._labels["key"].to_numpy()
        # An event without a label gets the extra row at the end.
        self._values = np.append(self._labels["label"].to_numpy(), np.nan)
        self._known_at = np.vstack([_known_at(ordered), [np.nan, np.nan]])
        self._matched = np.zeros(len(self._keys), np.bool_)

    def label(self, chunk: Chunk) -> Chunk:
        """Replace the chunk's labels with this table's, or with NaN where it has none."""
        rows = np.full(len(chunk), len(self._keys))
        if (given := original_id_keys(chunk.events)) is not None:
            self._join(given, rows)
        self._join(chunk.events.id, rows)
        return replace(chunk, labels=self._values[rows], known_at=self._known_at[rows])

    def _join(self, ids: Keys, label_rows: Ints) -> None:
        if len(self._keys):
            # Searching in order is several times faster in a table larger than the cache.
            rows = np.argsort(ids)
            keys = ids[rows]
            places = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
            found = self._keys[places] == keys
            label_rows[rows[found]] = places[found]
            self._matched[places[found]] = True

    def write_unused(self, accounting: Accounting) -> dict[str, int]:
        """List the rejected and unmatched labels, and return `COUNTS`. Call after the replay."""
        accounting.list_rejections(self._rejections)
        unmatched = self._labels.filter(~self._matched).sort("row")
        if len(unmatched):
            listing = unmatched.lazy().select("id", fraud=pl.col("label") == 1)
            append_csv(listing, accounting.folder / "unmatched.csv")
        counts = (len(unmatched), self._repeated, self.corrected, len(self._rejections))
        return dict(zip(self.COUNTS, counts, strict=True))


def _known_at(ordered: pl.DataFrame) -> Floats:
    """A `Chunk.known_at` row for each key. A repeated label counts from its earliest report."""
    key, stated = pl.col("key"), pl.col("known_at")
    run = pl.struct("key", "label").rle_id()
    earliest = pl.when(stated.is_finite()).then(stated).min().fill_null(stated.first())
    runs = ordered.group_by(run.alias("run"), maintain_order=True).agg(key.first(), earliest)
    overturned = pl.when(key == key.shift()).then(stated.shift()).alias("overturned")
    return runs.select(overturned, stated).filter(runs["key"].is_last_distinct()).to_numpy()
