"""A uniform sample of a sliding window of event time.

Each row has a priority, a hash of the seed and its id, and the smallest priorities are the sample.
So batch sizes and repeats don't change it, and partitions' samples merge. A row is dropped only
when `size` rows from its own day or later beat it. That leaves a full sample of every span that
ends now, for when the window slides or a lasting change cuts it short.
"""

import numpy as np

from worker.arrays import Bools, Floats, Ints, Keys, Records
from worker.detection.rows import Rows

SLICES = 720
"""In a window. With the default of 30 days a slice is an hour, and the names here assume that."""
SLICES_A_DAY = 24


def priorities(ids: Keys, seed: int) -> Floats:
    """Uniform on [0, 1), by the finaliser of SplitMix64."""
    mixed = ids + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    uniform: Floats = (mixed >> np.uint64(11)) * 2.0**-53
    return uniform


def in_window(slices: Ints, now: int) -> Bools:
    return (slices > now - SLICES) & (slices <= now)


def cutoff(priority: Floats, size: int) -> float:
    """The priority below which exactly `size` of these lie, or 1 if there are no more than that."""
    return float(np.partition(priority, size)[size]) if len(priority) > size else 1.0


def needed(notes: Records, now: int, size: int) -> Bools:
    """The rows that some sample may yet include. Each day keeps its first loser as the cutoff."""
    slices = notes["slice"].copy()
    # A young clock can still step back, and will pass these rows again.
    keep: Bools = in_window(slices, now + SLICES)
    inside = np.flatnonzero(in_window(slices, now))
    days, priority = slices[inside] // SLICES_A_DAY, notes["priority"][inside]
    order = np.argsort(-days, kind="stable")
    best = np.empty(0)
    for rows in np.split(order, np.flatnonzero(np.diff(days[order])) + 1):
        best = np.concatenate((best, priority[rows]))
        limit = cutoff(best, size)
        best = best[best <= limit]
        keep[inside[rows]] = priority[rows] <= limit
    return keep


class Reservoir:
    def __init__(self, size: int) -> None:
        self.size = size
        self._buffer = Rows.zeros(1)
        self._count = 0
        self._today, self._cutoff = 0, 1.0

    @property
    def rows(self) -> Rows:
        """A superset of the sample. Later offers don't change what this returned."""
        return self._buffer.head(self._count)

    def offer(self, rows: Rows, wanted: Bools, now: int) -> None:
        hopeless = rows.notes["priority"] > self._cutoff
        hopeless &= rows.notes["slice"] // SLICES_A_DAY == self._today
        rows = rows.take(wanted & ~hopeless)
        if self._count + len(rows) > len(self._buffer):
            self._prune(now, spare=len(rows))
        self._buffer = self._buffer.written(np.arange(self._count, self._count + len(rows)), rows)
        self._count += len(rows)

    def _prune(self, now: int, spare: int) -> None:
        kept = np.flatnonzero(needed(self.rows.notes, now, self.size))
        room = max(len(kept) // 2, self.size // 2, spare)
        # A new buffer, as a refit may be reading the old one. Its free rows are copies of any row.
        self._buffer, self._count = self._buffer.take(np.pad(kept, (0, room))), len(kept)
        notes, self._today = self.rows.notes, now // SLICES_A_DAY
        todays = notes["slice"] // SLICES_A_DAY == self._today
        self._cutoff = cutoff(notes["priority"][todays], self.size)
