"""What one partition contributes to training."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from worker.arrays import Arrays, Bools, Records
from worker.detection.plain import nest, unnest
from worker.detection.reservoir import SLICES_A_DAY, cutoff, in_window, needed
from worker.detection.rows import Rows
from worker.detection.tally import Window

LabelCounts = dict[int, tuple[int, int]]
"""How many frauds and labels a partition has ever joined, by the id of its first event. That id
tells a partition's history from an earlier one that was reset, or from a backtest's.
"""


def all_counts(parts: Iterable[LabelCounts]) -> LabelCounts:
    return {key: counts for part in parts for key, counts in part.items()}


@dataclass(frozen=True)
class Evidence:
    reservoir: Rows
    fraud: Bools
    """Which rows of the reservoir are confirmed fraud."""
    size: int
    """Of the partition's sample."""
    tally: Records
    examples: Rows
    """Events that have a label, oldest label first."""
    label_counts: LabelCounts
    now: int
    """The slice of the partition's clock."""
    time: float
    """The clock itself."""

    @cached_property
    def window(self) -> Window:
        return Window.of(self.tally, self.now)

    def cutoff(self, since: int) -> float:
        """Below this priority, the reservoir has every row from slice `since` on."""
        notes = self.reservoir.notes
        slices = notes["slice"].copy()
        from_that_day = slices >= since - since % SLICES_A_DAY
        return cutoff(notes["priority"][in_window(slices, self.now) & from_that_day], self.size)

    def to_arrays(self) -> Arrays:
        kept = np.flatnonzero(needed(self.reservoir.notes, self.now, self.size))
        return {
            **nest(
                reservoir=self.reservoir.copied(kept).to_arrays(),
                examples=self.examples.to_arrays(),
            ),
            "fraud": self.fraud[kept],
            "tally": self.tally,
            "label_counts": np.array(
                [(key, *counts) for key, counts in self.label_counts.items()], np.uint64
            ),
            "size_and_now": np.array([self.size, self.now]),
            "time": np.array([self.time]),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        size, now = arrays["size_and_now"].tolist()
        return cls(
            Rows.from_arrays(unnest(arrays, "reservoir")),
            arrays["fraud"],
            size,
            arrays["tally"],
            Rows.from_arrays(unnest(arrays, "examples")),
            {key: (frauds, labels) for key, frauds, labels in arrays["label_counts"].tolist()},
            now,
            float(arrays["time"][0]),
        )
