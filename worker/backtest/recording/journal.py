"""Each event's risk and label, kept for the metrics. It is on disk, so memory stays flat."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from worker.arrays import Arrays
from worker.events.batch import EventBatch

SEGMENT_FIELDS = ("channel", "country", "category", "currency")
ON_DISK: dict[str, type] = {
    **dict.fromkeys(SEGMENT_FIELDS, np.uint32),
    **dict.fromkeys(("clock", "amount", "risk", "unaided_risk"), np.float64),
    **dict.fromkeys(("label", "plain_forest"), np.float32),
    "card_key": np.uint64,
    "suppressed": np.bool_,
}
COLUMNS = ON_DISK | {
    **dict.fromkeys(("time", "threshold", "approved"), np.float64),
    **dict.fromkeys((*SEGMENT_FIELDS, "case"), np.uint64),
    **dict.fromkeys(("flagged", "opens_case"), np.bool_),
}
_PART_ROWS = 2**17
_BIASED_FRAUD_SHARE = 0.1
"""Labels with at least this share of fraud are no random sample of card traffic."""


def short_key(key: int) -> np.uint32:
    """The key of a segment field's value as it is on disk. Half tells so few values apart."""
    return np.uint32(key & 0xFFFFFFFF)


class Journal:
    """One row for each event that is no repeat, in replay order.

    Every row has the columns `ON_DISK`, one file to a column. The few rows that `notable` returns
    are also kept in memory, with all `COLUMNS`.
    """

    def __init__(self, folder: Path, *, feedback: bool) -> None:
        self.feedback = feedback
        """Whether labels were fed back. Only then is `unaided_risk` kept for every row."""
        self.rows = 0
        self.scored = 0
        """How many rows have a risk. They follow those of the warm-up."""
        self.latest_time = -math.inf
        self.labels: Counter[str] = Counter()
        self.names: dict[str, dict[int, str]] = {field: {} for field in SEGMENT_FIELDS}
        """For each segment field, the text of each key among the frauds and alerts."""
        names = (name for name in ON_DISK if feedback or name != "unaided_risk")
        self._paths = {name: folder / f"journal-{name}" for name in names}
        self._notable: list[pl.DataFrame] = []
        self.append({name: np.empty(0, dtype) for name, dtype in COLUMNS.items()})

    def append(self, columns: Arrays, events: EventBatch | None = None) -> None:
        """Add rows. `events` gives the text of their segment fields."""
        columns = {name: np.asarray(columns[name], dtype) for name, dtype in COLUMNS.items()}
        for name, path in self._paths.items():
            with path.open("ab") as file:
                file.write(np.ascontiguousarray(columns[name], ON_DISK[name]).data)
        label, unaided = columns["label"], columns["unaided_risk"] >= columns["threshold"]
        new_threshold = np.diff(columns["threshold"], prepend=-1.0) != 0
        new_threshold &= ~np.isnan(columns["threshold"])
        at = np.flatnonzero(columns["flagged"] | unaided | (label == 1) | new_threshold)
        notable = {name: column[at] for name, column in columns.items()}
        notable |= {"row": at + self.rows, "unaided_flag": unaided[at]}
        self._notable.append(pl.DataFrame(notable, nan_to_null=True))
        if events is not None:
            self._learn_names(events.take(np.flatnonzero(columns["flagged"] | (label == 1))))
        self.rows += len(label)
        self.scored += int(np.count_nonzero(~np.isnan(columns["risk"])))
        self.latest_time = float(columns["time"].max(initial=self.latest_time))
        kinds = {"fraud": label == 1, "genuine": label == 0, "unlabelled": np.isnan(label)}
        self.labels.update({kind: int(np.count_nonzero(rows)) for kind, rows in kinds.items()})

    def _learn_names(self, events: EventBatch) -> None:
        for field, names in self.names.items():
            keys, rows = np.unique(getattr(events, field), return_index=True)
            if new := [at for at, key in enumerate(keys.tolist()) if key and key not in names]:
                texts = events.text.column(field, events.text_row[rows[new]])
                names.update(zip(keys[new].tolist(), map(str, texts), strict=True))

    @property
    def blank_is_genuine(self) -> bool:
        """Whether events without a label count as genuine.

        They do if the labels cover mainly suspicious events, as chargebacks and verdicts do. On
        those events alone, even a random choice would look precise.
        """
        frauds, genuine = self.labels["fraud"], self.labels["genuine"]
        biased = frauds > 0 and frauds >= _BIASED_FRAUD_SHARE * (frauds + genuine)
        return biased and self.labels["unlabelled"] > 0

    def notable(self) -> pl.DataFrame:
        """The frauds, the alerts with or without feedback, and each threshold's first row.

        The first row with a threshold in each `append` is there too. NaN is null.
        """
        return pl.concat(self._notable, rechunk=True)

    def clock_at(self, row: int) -> float:
        return float(self._read("clock", row, 1)[0])

    def parts(self, names: Sequence[str], first_row: int) -> Iterator[Arrays]:
        """Some of the columns `ON_DISK`, a bounded number of rows at a time."""
        for start in range(first_row, self.rows, _PART_ROWS):
            yield {name: self._read(name, start, _PART_ROWS) for name in names}

    def _read(self, name: str, start: int, most: int) -> NDArray[Any]:
        dtype = np.dtype(ON_DISK[name])
        return np.fromfile(self._paths[name], dtype, most, offset=start * dtype.itemsize)
