"""When a label says that it became known."""

import numpy as np

from worker.arrays import Floats
from worker.events.extract.msgpack import SIZE_MASK, TEXT
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.times import TimeReader
from worker.events.rejections import Sieve

KNOWN_AT = "known_at"

_DAY_S = 86400


def read_known_at(cells: RawColumn | None, count: int, times: TimeReader) -> Floats:
    """Seconds since the epoch: NaN where absent, and −∞ where unreadable.

    A date alone counts from its end, since any earlier time might be before the report.
    """
    if not cells:
        return np.full(count, np.nan)
    seconds = times.read(cells, faults := Sieve())
    rows = np.flatnonzero((cells.kind == TEXT) & (cells.value & SIZE_MASK <= len("2026-03-09")))
    # Of the times that fit in so few characters, only an epoch number is no date.
    dates = rows[~np.char.isdigit(np.array(cells.take(rows).tolist(), np.str_))]
    seconds[dates] += _DAY_S
    seconds[list(faults.dropped)] = -np.inf
    return seconds
