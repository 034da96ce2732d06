"""Convert a polars column to a `RawColumn`."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from worker.arrays import Ints
from worker.events.extract.msgpack import (
    BOOLEAN,
    FLOAT,
    INSTANT,
    INTEGER,
    SIZE_BITS,
    SIZE_MASK,
    TEXT,
    WALL_TIME,
)
from worker.events.extract.raw_columns import RawColumn
from worker.native.jit import kernel


def to_raw_column(column: pl.Series) -> RawColumn:
    dtype, buffer = column.dtype, b""
    if dtype == pl.String:
        kind, (value, buffer) = TEXT, _spans(column)
    elif dtype.is_float():
        kind, value = FLOAT, _array(column.cast(pl.Float64).fill_null(0)).view(np.int64)
    elif isinstance(dtype, pl.Datetime):
        kind = INSTANT if dtype.time_zone else WALL_TIME
        value = _array(column.dt.epoch("us").fill_null(0))
    elif dtype in (pl.UInt64, pl.Int128) or not (dtype.is_integer() or dtype == pl.Boolean):
        return _other(column)
    else:
        kind = BOOLEAN if dtype == pl.Boolean else INTEGER
        value = _array(column.cast(pl.Int64).fill_null(0))
    kinds = np.full(len(column), kind, np.uint8)
    if column.has_nulls():
        kinds *= column.is_not_null().to_numpy()
    return RawColumn(kinds, value, buffer, 1 << kind)


def _array(column: pl.Series) -> Ints:
    return column.to_numpy(writable=True)


def _spans(column: pl.Series) -> tuple[Ints, bytes]:
    sizes = column.str.len_bytes().fill_null(0).to_numpy()
    return _end_to_end(sizes), column.str.join().cast(pl.Binary).item()


@kernel
def _end_to_end(sizes: NDArray[np.uint32]) -> Ints:
    spans, start = np.empty(len(sizes), np.int64), 0
    for row, size in enumerate(sizes):
        spans[row] = start << SIZE_BITS | min(size, SIZE_MASK)
        start += size
    return spans


def _other(column: pl.Series) -> RawColumn:
    if column.dtype.is_integer() or column.dtype.is_decimal():
        return to_raw_column(column.cast(pl.String))
    return RawColumn.of(column.to_list())
