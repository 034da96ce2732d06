"""The reservoir: a uniform sample of a sliding window of event time.

Each row has a priority, a hash of the seed and its id, and the smallest priorities are the sample.
So batch sizes and repeats don't change it, and partitions' samples merge. A row is dropped only
when `size` rows from its own day or later have smaller priorities. That leaves a full sample of
every span that ends now, for when the window slides or drift cuts it short.
"""

import numpy as np

from worker.arrays import Bools, Floats, Ints, Keys, Records
from worker.detection.features.matrix import Rows
from worker.native.jit import inlined, kernel, short_kernel

SLICES = 720
"""Slices in a window. At the default of 30 days a slice is an hour, as the names here assume."""
SLICES_A_DAY = 24

_BUCKET_SHIFT = 47
"""A priority's bucket is the top of its bits: the exponent, and 5 bits of the mantissa."""
_TOP_BUCKET = np.array(1.0).view(np.int64).item() >> _BUCKET_SHIFT
_BUCKETS = 32 * 32
_CAPACITY = 7
"""The buffer's size in samples. Steady traffic needs 1 + ln 30, and more between prunings."""
_LARGEST_STEP = 2**15
"""A larger sample gets room as if it were this size, since a system may refuse a huge mapping."""
_DAYS = SLICES // SLICES_A_DAY + 1


def in_window(slices: Ints, now: int) -> Bools:
    return (slices > now - SLICES) & (slices <= now)


def cutoff(priority: Floats, size: int) -> float:
    """Return the priority below which exactly `size` of these lie, or 1 if there are no more."""
    return float(np.partition(priority, size)[size]) if len(priority) > size else 1.0


class Reservoir:
    def __init__(self, size: int) -> None:
        self.size = size
        self._buffer = Rows.zeros(1)
        self._count = self._prune_at = self.pruned_count = 0
        self._today, self._last_bucket = 0, _BUCKETS

    def needed_rows(self, now: int) -> Rows:
        """Copy the rows that a sample ending at slice `now` or later may include."""
        return self._buffer.copied(self._places_for(now, np.ones(_DAYS, bool)))

    def rows_for_refit(self, now: int, changed_at: int) -> Rows:
        """Copy only what a refit now can draw, which is about half of `needed_rows`.

        It draws from the whole window, or from the day before drift: at `changed_at`, or now.
        """
        starts = np.zeros(_DAYS, bool)
        earlier = now // SLICES_A_DAY - changed_at // SLICES_A_DAY + 1
        starts[[0, 1, min(max(earlier, 0), _DAYS - 1), -1]] = True
        return self._buffer.take(self._places_for(now, starts))

    def _places_for(self, now: int, starts: Bools) -> Ints:
        keep, _ = _needed(self._buffer.meta[: self._count], now, self.size, starts)
        return np.flatnonzero(keep)

    def keep_columns(self, names: tuple[str, ...]) -> None:
        self._buffer = self._buffer.buffer_with_custom(self._count, names)

    def offer(self, rows: Rows, places: Ints, wanted: Bools, now: int) -> None:
        """Add the `wanted` rows at `places` that a sample ending at slice `now` may include."""
        if not self._prune_at:  # Widening it later would use up the memory of every empty row.
            self._buffer = self._buffer.with_custom(rows.custom_names)
        chosen = _candidates(rows.meta, places, wanted, self._today, self._last_bucket)
        if self._count + len(chosen) > self._prune_at:
            self._prune(now, spare=len(chosen))
        slots = np.arange(self._count, self._count + len(chosen))
        self._buffer = self._buffer.written(slots, rows, chosen)
        self._count += len(chosen)

    def forget(self, cards: Keys) -> None:
        kept = np.flatnonzero(~np.isin(self._buffer.meta["card"][: self._count], cards))
        if len(kept) < self._count:
            self._buffer.written(np.arange(len(kept)), self._buffer, kept)
            self._count = len(kept)

    def _prune(self, now: int, spare: int) -> None:
        """Drop the rows that no sample needs, and make room for `spare` more.

        It works in place where it can, since touching new pages is slow.
        """
        meta, any_day = self._buffer.meta[: self._count], np.ones(_DAYS, bool)
        keep, self._last_bucket = _needed(meta, now, self.size, any_day)
        self._today, step = now // SLICES_A_DAY, min(self.size, _LARGEST_STEP)
        count, spare = int(np.count_nonzero(keep)), max(step // 2, spare)
        if count + spare <= len(self._buffer):
            gaps, last = np.flatnonzero(~keep[:count]), count + np.flatnonzero(keep[count:])
            self._buffer.written(gaps, self._buffer, last)
        else:
            new = Rows.zeros(max(2 * (count + spare), _CAPACITY * step), self._buffer.custom_names)
            self._buffer = new.written(np.arange(count), self._buffer, np.flatnonzero(keep))
        self._count = self.pruned_count = count
        self._prune_at = min(count + max(count // 3, spare), len(self._buffer))


@inlined
def _bucket(priority: float) -> int:
    return max(
        int(np.float64(priority).view(np.int64) >> _BUCKET_SHIFT) - _TOP_BUCKET + _BUCKETS, 0
    )


@short_kernel
def _candidates(meta: Records, places: Ints, wanted: Bools, today: int, last_bucket: int) -> Ints:
    """Return the places of the wanted rows, less today's that are past its last bucket."""
    chosen, count = np.empty(len(places), np.int64), 0
    for i in places:
        event = meta[i]
        is_beaten = (event["slice"] // SLICES_A_DAY == today) & (
            _bucket(event["priority"]) > last_bucket
        )
        chosen[count] = i
        count += wanted[i] & ~is_beaten & ~event["over_limit"]
    return chosen[:count]


@kernel
def _needed(meta: Records, now: int, size: int, starts: Bools) -> tuple[Bools, int]:
    """Mark the rows that a sample may yet include, and return today's last needed bucket.

    `starts` says, by their age in days, on which days a sample may start.
    Each day keeps more than `size` priorities where it has them, so that `cutoff` can be found. A
    histogram of priorities for each day takes the place of a sort.
    """
    today, counts = now // SLICES_A_DAY, np.zeros((_DAYS, _BUCKETS), np.int64)
    for event in meta:
        if now - SLICES < event["slice"] <= now:
            counts[today - event["slice"] // SLICES_A_DAY, _bucket(event["priority"])] += 1
    last_bucket = np.zeros(_DAYS, np.int64)
    for age in range(_DAYS):
        better = 0
        for bucket in range(_BUCKETS):
            counts[age, bucket] += counts[age - 1, bucket] if age else 0
            last_bucket[age] = bucket if better <= size else last_bucket[age]
            better += counts[age, bucket]
    for age in range(_DAYS - 2, -1, -1):
        last_bucket[age] = last_bucket[age] if starts[age] else last_bucket[age + 1]
    keep = np.zeros(len(meta), np.bool_)
    for i, event in enumerate(meta):
        if now - SLICES < event["slice"] <= now:
            keep[i] = (
                _bucket(event["priority"]) <= last_bucket[today - event["slice"] // SLICES_A_DAY]
            )
        else:  # A young clock can still step back, and will pass these rows again.
            keep[i] = now < event["slice"] <= now + SLICES
    return keep, last_bucket[0]
