"""A quick look that lets a column of clean text skip the tidying that other columns need."""

import string

import numpy as np
import polars as pl

from worker.arrays import Bools, Ints
from worker.events.extract.msgpack import SIZE_BITS, SIZE_MASK, TEXT, Bytes
from worker.events.extract.raw_columns import RawColumn
from worker.events.files.locale import NOTHING
from worker.events.files.polars_columns import cells_of
from worker.events.mapping.times import read_stamps
from worker.native.jit import kernel

_LONGEST_NOTHING = max(map(len, NOTHING))


def _is_one_of(characters: str) -> Bools:
    return np.isin(np.arange(256), list(characters.encode()))


_PADS = np.arange(256) <= ord(" ")
_WRAPS = _is_one_of("'=")
_STARTS_NOTHING = _is_one_of("".join(word[:1] for word in NOTHING))
_IS_DIGIT = _is_one_of(string.digits)
_MARKS_A_NUMBER = _is_one_of("., +")


def clean_numbers(column: pl.Series) -> RawColumn | None:
    """The numbers, if all are written as a program would, with any point a decimal point."""
    numbers = column.cast(pl.Float64, strict=False)
    return cells_of(numbers) if numbers.null_count() == column.null_count() else None


def clean_times(column: pl.Series) -> RawColumn | None:
    """The text, if it is all ISO 8601."""
    cells = cells_of(column)
    _, _, unread = read_stamps(cells.kind, cells.value, cells.data, True)
    return None if len(unread) else cells


def clean_words(column: pl.Series) -> RawColumn | None:
    """The text, if none of it can be padded, wrapped, rounded, or a word for nothing."""
    cells = cells_of(column)
    clean = cells.buffer.isascii() and _all_bare(cells.kind, cells.value, cells.data)
    return cells if clean else None


@kernel
def _all_bare(kind: Bytes, value: Ints, data: Bytes) -> bool:
    doubtful = False
    for row in range(len(kind)):
        if kind[row] != TEXT:
            continue
        start, size = np.uint64(value[row] >> SIZE_BITS), np.uint64(value[row] & SIZE_MASK)
        if not size:
            return False
        first, last = data[start], data[start + size - np.uint64(1)]
        doubtful |= _PADS[first] | _PADS[last] | _WRAPS[first]
        doubtful |= _STARTS_NOTHING[first] & (size <= _LONGEST_NOTHING)
        if _IS_DIGIT[first]:
            for at in range(start, start + size):
                doubtful |= _MARKS_A_NUMBER[data[at]]
    return not doubtful
