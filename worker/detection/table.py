"""A hash table of fixed-size records, laid out for kernels to update in place."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Floats, Ints, Keys, Records
from worker.compiled import inlined, kernel

ABSENT = -1
_KEPT_WHEN_FULL = 0.9
_SWEEPS = 4
"""How often in `idle_s` the room of idle records is taken back."""


def record(*fields: tuple[Any, ...]) -> np.dtype[np.void]:
    """A table's record type: the key, when it was last looked up, and the caller's fields."""
    return np.dtype([("key", "u8"), ("touched", "f8"), *fields], align=True)


def paired(keys: Keys, others: Keys) -> Keys:
    """One key for each pair. It is 0, meaning absent, where the first of the pair is."""
    mixed = (keys * np.uint64(0x9E3779B97F4A7C15) ^ others) | np.uint64(1)
    return np.where(keys == 0, keys, mixed)


class Table:
    """Records by 64-bit key. A new record, or one left idle for `idle_s`, starts as zeros.

    Past `limit` records, the least recently touched are dropped. A slot holds until the next
    call of `slots`.
    """

    def __init__(self, dtype: np.dtype[np.void], limit: int, idle_s: float = np.inf) -> None:
        self._limit = limit
        self._idle_s = idle_s
        self._swept_at = 0.0
        self.load(np.zeros(0, dtype))

    def __len__(self) -> int:
        return self._count

    @property
    def used(self) -> Records:
        return self.records[: self._count]

    def copy(self) -> Records:
        # Copying words is several times quicker than copying records field by field.
        return self._words[: self._count].copy().view(self.records.dtype).ravel()

    def load(self, records: Records, spare: int = 0) -> None:
        """Replace the contents. Spare room costs no memory until it is written to."""
        self._count = len(records)
        self.records = np.zeros(max(2 * self._count, self._count + spare, 256), records.dtype)
        self._words = self.records.view(np.uint64).reshape(len(self.records), -1)
        self._words[: self._count] = records.view(np.uint64).reshape(-1, self._words.shape[1])
        self._index = np.zeros(1 << (3 * len(self.records) // 2).bit_length(), np.int32)
        _rebuild(self._index, self._words, self._count)

    def find(self, keys: Keys) -> Ints:
        """The slot of each key, or ABSENT."""
        return _find(self._index, self._words, keys)

    def slots(self, keys: Keys, now: Floats) -> Ints:
        """The slot of each key, made if need be. Key 0 gets ABSENT."""
        is_full = self._count + len(keys) > len(self.records) or self._count > self._limit
        if len(keys) and (is_full or now[0] - self._swept_at > self._idle_s / _SWEEPS):
            self._make_room(len(keys), now[0])
        slots, self._count = _claim(self._index, self._words, self._count, keys, now, self._idle_s)
        return slots

    def _make_room(self, incoming: int, now: float) -> None:
        self._swept_at = now
        touched = self.used["touched"]
        alive = np.flatnonzero(now - touched <= self._idle_s)
        if len(alive) > self._limit:
            by_age = alive[np.argsort(touched[alive], kind="stable")]
            alive = np.sort(by_age[-int(self._limit * _KEPT_WHEN_FULL) :])
        if len(alive) < self._count:
            self.load(self.used.take(alive), 2 * incoming)
        elif self._count + incoming > len(self.records):
            self.load(self.used, 2 * incoming)


@inlined
def _probe(index: NDArray[np.int32], words: Keys, key: np.uint64) -> int:
    """Where the index holds this key's slot plus one, or the empty place where it would."""
    mask = len(index) - 1
    place = np.int64(key >> np.uint64(20)) & mask
    while index[place] != 0 and words[index[place] - 1, 0] != key:
        place = (place + 1) & mask
    return int(place)


@kernel
def _rebuild(index: NDArray[np.int32], words: Keys, count: int) -> None:
    for slot in range(count):
        index[_probe(index, words, words[slot, 0])] = slot + 1


@kernel
def _find(index: NDArray[np.int32], words: Keys, keys: Keys) -> Ints:
    slots = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        slots[i] = index[_probe(index, words, keys[i])] - 1
    return slots


@kernel
def _claim(
    index: NDArray[np.int32], words: Keys, count: int, keys: Keys, now: Floats, idle_s: float
) -> tuple[Ints, int]:
    slots = np.empty(len(keys), np.int64)
    times = words.view(np.float64)
    for i in range(len(keys)):
        if keys[i] == 0:
            slots[i] = ABSENT
            continue
        place = _probe(index, words, keys[i])
        # An idle record is left behind, not cleared: earlier events in the batch still need it.
        if index[place] == 0 or now[i] - times[index[place] - 1, 1] > idle_s:
            words[count, 0] = keys[i]
            count += 1
            index[place] = count
        slot = slots[i] = index[place] - 1
        times[slot, 1] = now[i]
    return slots, count
