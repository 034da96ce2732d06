"""Read `known_at`, the time at which a label became known."""

import numpy as np

from worker.arrays import Floats
from worker.events.extract.msgpack import SIZE_MASK, TEXT
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.times import TimeReader
from worker.events.rejections import DroppedRows

KNOWN_AT = "known_at"

_DAY_S = 86400


def read_known_at(column: RawColumn | None, count: int, times: TimeReader) -> Floats:
    """Seconds since the epoch: NaN where absent, and −∞ where unreadable.

    A date alone counts from its end, since any earlier time might be before the report.
    """
    if not column:
        return np.full(count, np.nan)
    seconds = times.read(column, dropped := DroppedRows())
    rows = np.flatnonzero((column.kind == TEXT) & (column.value & SIZE_MASK <= len("2026-03-09")))
    # A time of up to ten characters is a date alone, unless it is all digits: an epoch number.
    dates = rows[~np.char.isdigit(np.array(column.take(rows).tolist(), np.str_))]
    seconds[dates] += _DAY_S
    seconds[list(dropped.by_row)] = -np.inf
    return seconds
