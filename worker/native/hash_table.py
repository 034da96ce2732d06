"""A hash table of fixed-size records, laid out for kernels to update in place."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Floats, Ints, Keys, Records, lazy_zeros
from worker.native.addresses import NOWHERE
from worker.native.jit import inlined, kernel, short_kernel
from worker.native.prefetch import look_ahead
from worker.native.splitmix import GAMMA

ABSENT = -1
_KEPT_WHEN_FULL = 0.9
_SWEEPS = 4
"""Idle records are dropped this many times in each `idle_s`."""


def record(*fields: tuple[Any, ...]) -> np.dtype[np.void]:
    """Make a table's record type: the key, when it was last looked up, and the given fields."""
    return np.dtype([("key", "u8"), ("touched", "f8"), *fields], align=True)


class Directory(NamedTuple):
    """A table's index, for `claim`. It has one type for all records, so `claim` compiles once."""

    words: Keys
    """(records, words): the key comes first, then the time."""
    places: NDArray[np.int32]
    """By the hash of a key, its slot plus one."""
    filled: Ints
    """One number: how many records are in use."""
    idle_s: float
    most: int
    """With this many records in use, new keys are refused."""


class Opened(NamedTuple):
    """A table as a kernel takes it, with room for the keys that it will `claim`."""

    records: Records
    directory: Directory


class Table:
    """Records by 64-bit key. A new record, or one left idle for `idle_s`, starts as zeros.

    Past `limit` records, the least recently touched are dropped, or with `refuses`, new keys get
    no record. A slot holds until the next call of `opened` or `slots`.
    """

    def __init__(
        self, dtype: np.dtype[np.void], limit: int, idle_s: float = np.inf, *, refuses: bool = False
    ) -> None:
        self._limit, self._most = limit, limit if refuses else sys.maxsize
        self._idle_s = float(idle_s)
        self._swept_at = 0.0
        self.records: Records = np.zeros(0, dtype)
        self.load(self.records)

    def __len__(self) -> int:
        return int(self._filled[0])

    @property
    def used(self) -> Records:
        return self.records[: len(self)]

    @property
    def directory(self) -> Directory:
        return Directory(self._words, self._places, self._filled, self._idle_s, self._most)

    def copy(self) -> Records:
        # Copying words is several times quicker than copying records field by field.
        words = lazy_zeros((len(self), self._words.shape[1]), np.uint64)
        words[:] = self._words[: len(self)]
        return words.view(self.records.dtype).ravel()

    def load(self, records: Records, spare: int = 0) -> None:
        """Replace the contents."""
        if records.dtype != self.records.dtype:
            raise TypeError("These records are of another type than the table's.")
        count = len(records)
        self.records = lazy_zeros((max(2 * count, count + spare, 256),), records.dtype)
        self._words = self.records.view(np.uint64).reshape(len(self.records), -1)
        self._words[:count] = records.view(np.uint64).reshape(-1, self._words.shape[1])
        self._places = np.zeros(1 << (3 * len(self.records) // 2).bit_length(), np.int32)
        self._filled = np.array([count])
        _rebuild(self._places, self._words, count)

    def find(self, keys: Keys) -> Ints:
        """Return the slot of each key, or ABSENT."""
        return _find(self._places, self._words, keys)

    def having(self, keys: Keys) -> Records:
        """Copy the records of those of these keys that have one."""
        slots = self.find(keys)
        found: Records = self.records.take(slots[slots != ABSENT])
        return found

    def slots(self, keys: Keys, now: Floats) -> Ints:
        """Return the slot of each key, adding a record for each new one."""
        return claim(self.opened(len(keys), now).directory, keys, now)

    def opened(self, incoming: int, now: Floats) -> Opened:
        """Make room for `incoming` new keys as of `now[0]`, and return the table for a kernel."""
        incoming = min(incoming, self._most)
        is_full = len(self) + incoming > len(self.records) or len(self) > self._limit
        if incoming and (is_full or now[0] - self._swept_at > self._idle_s / _SWEEPS):
            self._make_room(incoming, now[0])
        return Opened(self.records, self.directory)

    def _make_room(self, incoming: int, now: float) -> None:
        self._swept_at = now
        touched = self.used["touched"]
        alive = np.flatnonzero(now - touched <= self._idle_s)
        if len(alive) > self._limit:
            by_age = alive[np.argsort(touched[alive], kind="stable")]
            alive = np.sort(by_age[-int(self._limit * _KEPT_WHEN_FULL) :])
        if len(alive) < len(self):
            self.load(self.used.take(alive), 2 * incoming)
        elif len(self) + incoming > len(self.records):
            self.load(self.used, 2 * incoming)


@inlined
def pair(key: np.uint64, other: np.uint64, role: np.uint64) -> np.uint64:
    """Combine two keys into one. The result is 0, meaning absent, where the first is 0.

    `role` keeps apart keys of the same text, such as a merchant and a BIN.
    """
    return (key * GAMMA ^ other ^ role << np.uint64(40)) | np.uint64(1) if key else key


@short_kernel
def paired(keys: Keys, others: Keys, role: np.uint64) -> Keys:
    pairs = np.empty(len(keys), np.uint64)
    for i, key in enumerate(keys):
        pairs[i] = pair(key, others[i], role)
    return pairs


@inlined
def slot_of(places: NDArray[np.int32], words: Keys, key: np.uint64) -> int:
    """Return a key's slot, or ABSENT. It takes the two arrays of a `Directory`."""
    return int(places[_probe(places, words, key)] - 1)


@short_kernel
def claim(table: Directory, keys: Keys, now: Floats) -> Ints:
    """Return each key's slot, adding a record if need be. Key 0 and refused keys get ABSENT."""
    places, words, times = table.places, table.words, table.words.view(np.float64)
    slots = np.empty(len(keys), np.int64)
    for i, key in enumerate(keys):
        slots[i] = places[_home(places, key)] - 1  # A guess, which is most often right.
    for i, key in enumerate(keys):
        look_ahead(words, slots, i)
        if key == 0:
            slots[i] = ABSENT
            continue
        place = _probe(places, words, key)
        # An idle record is left behind, not cleared: earlier events in the batch still need it.
        if places[place] == 0 or now[i] - times[places[place] - 1, 1] > table.idle_s:
            if table.filled[0] >= table.most:
                slots[i] = ABSENT
                continue
            words[table.filled[0], 0] = key
            table.filled[0] += 1
            places[place] = table.filled[0]
        slot = slots[i] = places[place] - 1
        times[slot, 1] = now[i]
    return slots


@short_kernel
def locate(table: Directory, keys: Keys, now: Floats) -> Ints:
    """Like `claim`, but return each record's address, or NOWHERE."""
    found, start = claim(table, keys, now), np.int64(table.words.ctypes.data)
    for i, slot in enumerate(found):
        found[i] = NOWHERE if slot == ABSENT else start + slot * table.words.strides[0]
    return found


@inlined
def _home(places: NDArray[np.int32], key: np.uint64) -> int:
    return int(np.int64(key >> np.uint64(20)) & len(places) - 1)


@inlined
def _probe(places: NDArray[np.int32], words: Keys, key: np.uint64) -> int:
    """Find a key's index in `places` by linear probing, or the empty one where it would go."""
    place = _home(places, key)
    while places[place] != 0 and words[places[place] - 1, 0] != key:
        place = (place + 1) & len(places) - 1
    return place


@kernel
def _rebuild(places: NDArray[np.int32], words: Keys, count: int) -> None:
    for slot in range(count):
        places[_probe(places, words, words[slot, 0])] = slot + 1


@short_kernel
def _find(places: NDArray[np.int32], words: Keys, keys: Keys) -> Ints:
    slots = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        slots[i] = slot_of(places, words, keys[i])
    return slots
