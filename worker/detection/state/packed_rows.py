"""Rows whose built-in features take 16 bits each, which is how the training sample holds them.

A value has a sign, 6 bits of exponent and 9 of mantissa: three digits, from 0.001 to 10¹⁵. That is
far finer than the 63 bins that the ranker trains on. IEEE's own 16 bits end at 65,504.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Arrays, Floats32, Ints
from worker.detection.features.catalog import NAMES
from worker.detection.features.matrix import Rows
from worker.native.jit import inlined, kernel

_DROPPED_BITS = 14
_BIAS = 116 << 9
"""Taken off a float32's exponent, so that 0.001 has the exponent 1."""
_NAN = 0x7FFF


@dataclass(frozen=True, slots=True)
class PackedRows(Rows):
    """They can be copied, joined and stored like other rows. To read features, `unpack` them."""

    BUILT_IN_TYPE = np.uint16

    @classmethod
    def of(cls, rows: Rows) -> Self:
        packed: Any = np.empty(rows.built_in.shape, cls.BUILT_IN_TYPE)
        _pack(packed, rows.built_in.view(np.int32))
        return cls(rows.meta, packed, rows.custom, rows.custom_names)

    def unpack(self, chosen: Ints) -> Rows:
        """Copy the chosen rows, with their features as numbers."""
        built_in = _unpacked(self.built_in, chosen)
        return Rows(
            self.meta.take(chosen), built_in, self.custom.take(chosen, 0), self.custom_names
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Read rows that were stored packed or not, and with any release's built-in features."""
        stored, names = arrays["derived"], tuple(arrays["names"].tolist())
        if stored.dtype == cls.BUILT_IN_TYPE:
            if names[: stored.shape[1]] == NAMES:
                return cls(arrays["notes"], stored, arrays["given"], names[len(NAMES) :])
            arrays = arrays | {"derived": _unpacked(stored, np.arange(len(stored)))}
        return cls.of(Rows.from_arrays(arrays))


@inlined
def pack_row(packed: NDArray[Any], at: int, bits: NDArray[np.int32], row: int) -> None:
    """Pack one row of float32s, which are given as their bits."""
    for column in range(bits.shape[1]):
        value = bits[np.uint64(row), np.uint64(column)]
        size = np.int32(value & 0x7FFFFFFF)
        nearest = np.int32(np.int32((size >> _DROPPED_BITS - 1) + 1 >> 1) - _BIAS)
        short = _NAN if size > 0x7F800000 else min(max(nearest, np.int32(0)), np.int32(_NAN - 1))
        packed[np.uint64(at), np.uint64(column)] = short | value >> 16 & 0x8000


@kernel
def _pack(packed: NDArray[Any], bits: NDArray[np.int32]) -> None:
    for row in range(len(bits)):
        pack_row(packed, row, bits, row)


@kernel
def _unpacked(packed: NDArray[Any], chosen: Ints) -> Floats32:
    bits = np.empty((len(chosen), packed.shape[1]), np.uint32)
    for at, row in enumerate(chosen):
        for column in range(packed.shape[1]):
            value = np.int64(packed[np.uint64(row), np.uint64(column)])
            short = value & _NAN
            size = 0x7FC00000 if short == _NAN else (short + _BIAS << _DROPPED_BITS) * (short > 0)
            bits[np.uint64(at), np.uint64(column)] = size | (value & 0x8000) << 16
    return bits.view(np.float32)
