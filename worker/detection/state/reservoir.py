"""A uniform sample of a sliding window of event time.

Each row has a priority, a hash of the seed and its id, and the smallest priorities are the sample.
So batch sizes and repeats don't change it, and partitions' samples merge. A row is dropped only
when `size` rows from its own day or later beat it. That leaves a full sample of every span that
ends now, for when the window slides or a lasting change cuts it short.
"""

import numpy as np

from worker.arrays import Bools, Floats, Ints, Records
from worker.detection.features.matrix import Rows
from worker.native.jit import inlined, kernel, short_kernel

SLICES = 720
"""In a window. With the default of 30 days a slice is an hour, and the names here assume that."""
SLICES_A_DAY = 24

_GRADE_SHIFT = 47
"""A grade is the top of a priority's bits: its exponent, and one of 32 steps to the next."""
_TOP_GRADE = np.array(1.0).view(np.int64).item() >> _GRADE_SHIFT
_GRADES = 32 * 32
_ROOM = 7
"""In samples. A window of steady traffic needs 1 + ln 30 of them, and more between prunings."""
_LARGEST_STEP = 2**15
"""A larger sample gets room as if it were this size, since a system may refuse a huge mapping."""
_DAYS = SLICES // SLICES_A_DAY + 1


def in_window(slices: Ints, now: int) -> Bools:
    return (slices > now - SLICES) & (slices <= now)


def cutoff(priority: Floats, size: int) -> float:
    """The priority below which exactly `size` of these lie, or 1 if there are no more than that."""
    return float(np.partition(priority, size)[size]) if len(priority) > size else 1.0


class Reservoir:
    def __init__(self, size: int) -> None:
        self.size = size
        self._buffer = Rows.zeros(1)
        self._count = self._prune_at = 0
        self._today, self._last_grade = 0, _GRADES

    def needed_rows(self, now: int) -> Rows:
        """Copy the rows that a sample ending at slice `now` or later may include."""
        keep, _ = _needed(self._buffer.meta[: self._count], now, self.size)
        return self._buffer.copied(np.flatnonzero(keep))

    def keep_columns(self, names: tuple[str, ...]) -> None:
        self._buffer = self._buffer.refitted(self._count, names)

    def offer(self, rows: Rows, wanted: Bools, now: int) -> None:
        if not self._prune_at:  # Widening it later would use up the memory of all its room.
            self._buffer = self._buffer.with_custom(rows.custom_names)
        chosen = _hopeful(rows.meta, wanted, self._today, self._last_grade)
        if self._count + len(chosen) > self._prune_at:
            self._prune(now, spare=len(chosen))
        slots = np.arange(self._count, self._count + len(chosen))
        self._buffer = self._buffer.written(slots, rows, chosen)
        self._count += len(chosen)

    def _prune(self, now: int, spare: int) -> None:
        """In place where it can be, since new memory is slow. Unused room takes up none."""
        keep, self._last_grade = _needed(self._buffer.meta[: self._count], now, self.size)
        self._today, step = now // SLICES_A_DAY, min(self.size, _LARGEST_STEP)
        count, spare = int(np.count_nonzero(keep)), max(step // 2, spare)
        if count + spare <= len(self._buffer):
            gaps, last = np.flatnonzero(~keep[:count]), count + np.flatnonzero(keep[count:])
            self._buffer.written(gaps, self._buffer, last)
        else:
            new = Rows.zeros(max(2 * (count + spare), _ROOM * step), self._buffer.custom_names)
            self._buffer = new.written(np.arange(count), self._buffer, np.flatnonzero(keep))
        self._count = count
        self._prune_at = min(count + max(count // 3, spare), len(self._buffer))


@inlined
def _grade(priority: float) -> int:
    return max(int(np.float64(priority).view(np.int64) >> _GRADE_SHIFT) - _TOP_GRADE + _GRADES, 0)


@short_kernel
def _hopeful(meta: Records, wanted: Bools, today: int, last_grade: int) -> Ints:
    chosen, count = np.empty(len(meta), np.int64), 0
    for i, note in enumerate(meta):
        is_beaten = (note["slice"] // SLICES_A_DAY == today) & (
            _grade(note["priority"]) > last_grade
        )
        chosen[count] = i
        count += wanted[i] & ~is_beaten
    return chosen[:count]


@kernel
def _needed(meta: Records, now: int, size: int) -> tuple[Bools, int]:
    """Also gives today's last grade of use. Counting by grade spares a sort for each day."""
    today, counts = now // SLICES_A_DAY, np.zeros((_DAYS, _GRADES), np.int64)
    for note in meta:
        if now - SLICES < note["slice"] <= now:
            counts[today - note["slice"] // SLICES_A_DAY, _grade(note["priority"])] += 1
    last_grade = np.zeros(_DAYS, np.int64)
    for age in range(_DAYS):
        better = 0
        for grade in range(_GRADES):
            counts[age, grade] += counts[age - 1, grade] if age else 0
            last_grade[age] = grade if better <= size else last_grade[age]
            better += counts[age, grade]
    keep = np.zeros(len(meta), np.bool_)
    for i, note in enumerate(meta):
        if now - SLICES < note["slice"] <= now:
            keep[i] = _grade(note["priority"]) <= last_grade[today - note["slice"] // SLICES_A_DAY]
        else:  # A young clock can still step back, and will pass these rows again.
            keep[i] = now < note["slice"] <= now + SLICES
    return keep, last_grade[0]
