"""A fixed set of 64-bit keys, in which a look-up costs one cache miss whatever its size."""

import hashlib

import numpy as np

from worker.arrays import Bools, Keys, lazy_zeros
from worker.native.jit import inlined, kernel, short_kernel
from worker.native.prefetch import look_ahead

_LEAST_PLACES = 256


class KeySet:
    """Keys must be hashes, since their top bits place them. No set holds 0, the absent value.

    Building one leaves the GIL free, and is quickest from sorted keys.
    """

    def __init__(self, keys: Keys) -> None:
        bits = max(2 * len(keys) - 1, _LEAST_PLACES - 1).bit_length()
        self._places, self._shift = lazy_zeros((1 << bits,), np.uint64), 64 - bits
        _insert(self._places, self._shift, keys)

    def holds(self, keys: Keys) -> Bools:
        return _holds(self._places, self._shift, keys)

    def digest(self) -> str:
        """Hash the keys. A hash of the file that they came from could give away a card number."""
        return hashlib.sha256(np.sort(self._places[self._places != 0]).data).hexdigest()


@inlined
def _probe(places: Keys, place: int, key: np.uint64) -> int:
    """Find the key by linear probing, or the empty place where it would go."""
    while (places[place] != 0) & (places[place] != key):
        place = (place + 1) & len(places) - 1
    return place


@kernel
def _insert(places: Keys, shift: int, keys: Keys) -> None:
    for key in keys:
        places[_probe(places, int(np.int64(key >> np.uint64(shift))), key)] = key


@short_kernel
def _holds(places: Keys, shift: int, keys: Keys) -> Bools:
    homes = (keys >> np.uint64(shift)).view(np.int64)
    held = np.empty(len(keys), np.bool_)
    for i, key in enumerate(keys):
        look_ahead(places, homes, i)
        held[i] = places[_probe(places, homes[i], key)] != 0
    return held
