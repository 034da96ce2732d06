"""What each partition gives to training, and the sample that is drawn from all of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Ints, Records, nest, unnest
from worker.detection.features.declared import TAG, Declared
from worker.detection.features.matrix import Rows, custom_names, joined
from worker.detection.scoring.scaling import LEAST_VALUES
from worker.detection.state.reservoir import SLICES_A_DAY, cutoff, in_window
from worker.detection.state.training_sample import LabelCounts, Sample
from worker.detection.state.window_counts import Window
from worker.native.jit import kernel
from worker.settings import Settings


def all_counts(parts: Iterable[LabelCounts]) -> LabelCounts:
    return {key: counts for part in parts for key, counts in part.items()}


@dataclass(frozen=True)
class TrainingData:
    """One partition's input to a refit."""

    reservoir: Rows
    fraud: Bools
    """Which rows of the reservoir are confirmed fraud."""
    size: int
    """The size of the partition's sample."""
    counts: Records
    sample: Sample
    """The ranker's training sample."""
    label_counts: LabelCounts
    now: int
    """The slice of the partition's clock."""
    time: float
    """The date on the partition's clock."""

    @cached_property
    def window(self) -> Window:
        return Window.of(self.counts, self.now)

    def cutoff(self, since: int) -> float:
        """Return the priority below which the reservoir has every row from slice `since` on."""
        meta = self.reservoir.meta
        slices = meta["slice"].copy()
        from_that_day = slices >= since - since % SLICES_A_DAY
        return cutoff(meta["priority"][in_window(slices, self.now) & from_that_day], self.size)

    def to_arrays(self) -> Arrays:
        return {
            **nest(
                reservoir=self.reservoir.to_arrays(),
                sample=self.sample.to_arrays(),
            ),
            "fraud": self.fraud,
            "tally": self.counts,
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
            Sample.from_arrays(unnest(arrays, "sample")),
            {key: (frauds, labels) for key, frauds, labels in arrays["label_counts"].tolist()},
            now,
            float(arrays["time"][0]),
        )


CALIBRATION_ROWS = 25_600
"""Risk is calibrated on this many rows, however few the trees need."""


def sample_size(settings: Settings) -> int:
    return max(settings.forest.pool, CALIBRATION_ROWS)


def draw(
    training_data: Sequence[TrainingData],
    since: int,
    held: Ints,
    settings: Settings,
    trusts_labels: bool,
) -> Rows:
    """Draw a uniform sample from slice `since` on, in random order, less surges and frauds."""
    cutoff = min(part.cutoff(since) for part in training_data)
    rows = joined([_chosen(part, cutoff, since, held, trusts_labels) for part in training_data])
    if len(training_data) > 1:
        rows = rows.take(np.argsort(rows.meta["priority"])[: sample_size(settings)])
    return in_training_columns(rows, settings)


def _chosen(part: TrainingData, cutoff: float, since: int, held: Ints, trusts_labels: bool) -> Rows:
    meta = part.reservoir.meta
    rows = np.flatnonzero((meta["priority"] < cutoff) & ~(part.fraud & trusts_labels))
    slices = meta["slice"][rows]
    rows = rows[in_window(slices, part.now) & (slices >= since) & ~np.isin(slices, held)]
    return part.reservoir.take(rows[np.argsort(meta["priority"][rows])])


def in_training_columns(rows: Rows, settings: Settings) -> Rows:
    """Give stored rows the custom columns that the settings now have, and fill in new ones."""
    declared, former = Declared.of(settings.input), Declared.among(rows.custom_names)
    if settings.input.features is not None:
        names = custom_names(settings.input.features, declared)
    else:
        names = (*(it for it in rows.custom_names if it not in former.columns), *declared.columns)
    rows = rows.with_custom(tuple(dict.fromkeys(names)))
    fill_in_new_features(rows)
    return rows


def fill_in_new_features(rows: Rows) -> None:
    """Impute a feature from later rows, in the rows from before it existed.

    Left missing, they would make every event that has the feature look rare, and tell old from new.
    """
    is_feature = np.array([not name.startswith(TAG) for name in rows.custom_names])
    _fill_in(rows.custom, rows.meta["time"].copy(), is_feature)


@kernel
def _fill_in(values: Floats, times: Floats, wanted: Bools) -> None:
    """Give the rows from before each wanted column's first value its values in turn."""
    since, counts = np.full(len(wanted), np.inf), np.zeros(len(wanted), np.int64)
    for row, time in enumerate(times):
        for column in range(len(wanted)):
            is_present = not np.isnan(values[row, column])
            since[column] = min(since[column], time if is_present else np.inf)
            counts[column] += is_present
    for column in range(len(wanted)):
        donor = 0
        for row in range(len(times) if wanted[column] and counts[column] >= LEAST_VALUES else 0):
            if times[row] < since[column]:
                while times[donor] < since[column] or np.isnan(values[donor, column]):
                    donor = (donor + 1) % len(times)
                values[row, column], donor = values[donor, column], (donor + 1) % len(times)
