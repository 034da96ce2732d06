"""The usual spellings of ISO 8601, read straight from bytes. Python reads the rarer ones."""

import numpy as np

from worker.arrays import Bools, Floats, Ints
from worker.compiled import inlined, kernel
from worker.events.packing import ABSENT, INSTANT, SIZE_BITS, SIZE_MASK, TEXT, WALL_TIME, Bytes

_DASH, _COLON, _DOT, _PLUS, _SPACE, _T, _Z = b"-:.+ TZ"
_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_TO_EPOCH = 719162


@inlined
def _pair(data: Bytes, at: int) -> int:
    """Two digits as a number, or a number too large for any field."""
    tens, ones = np.uint8(data[np.uint64(at)] - 48), np.uint8(data[np.uint64(at + 1)] - 48)
    return np.int64(tens) * 10 + np.int64(ones) if max(tens, ones) < 10 else 10**5  # type: ignore[return-value]


@inlined
def _clock(data: Bytes, at: int) -> tuple[int, bool]:
    """Seconds since 1970 on the clock that reads YYYY-MM-DD hh:mm:ss, and whether it does."""
    year, month = 100 * _pair(data, at) + _pair(data, at + 2), _pair(data, at + 5)
    day, hour = _pair(data, at + 8), _pair(data, at + 11)
    minute, second = _pair(data, at + 14), _pair(data, at + 17)
    valid = (data[at + 4] == _DASH) & (data[at + 7] == _DASH) & (data[at + 13] == _COLON)
    valid &= ((data[at + 10] == _T) | (data[at + 10] == _SPACE)) & (data[at + 16] == _COLON)
    valid &= (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1)
    valid &= (hour < 24) & (minute < 60) & (second < 60)
    month = month if valid else 1
    leap = (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0))
    valid &= day <= _DAYS_BEFORE[month] - _DAYS_BEFORE[month - 1] + (leap & (month == 2))
    past = year - 1
    days = 365 * past + past // 4 - past // 100 + past // 400 - _DAYS_TO_EPOCH
    days += _DAYS_BEFORE[month - 1] + (leap & (month > 2)) + day - 1
    return ((days * 24 + hour) * 60 + minute) * 60 + second, valid


@inlined
def _parse(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """Microseconds, and the kind of cell that they make: still text if it was not understood."""
    seconds, valid = _clock(data, start)
    micros, at, place = seconds * 10**6, start + 19, 10**5
    if at + 1 < end and data[at] == _DOT and 48 <= data[at + 1] <= 57:
        at += 1
        while at < end and 48 <= data[at] <= 57:
            micros += (data[at] - 48) * place
            place //= 10
            at += 1
    left = end - at
    if left >= 3 and (data[at] == _PLUS or data[at] == _DASH):
        hours, minutes = _pair(data, at + 1), _pair(data, end - 2) if left > 3 else 0
        valid &= (left == 3) | (left == 5) | (left == 6 and data[at + 3] == _COLON)
        valid &= (hours < 24) & (minutes < 60)
        micros += (hours * 60 + minutes) * (60 if data[at] == _DASH else -60) * 10**6
    else:
        valid &= left == 0 or (left == 1 and data[at] == _Z)
    return micros, (INSTANT if left else WALL_TIME) if valid else TEXT


@kernel
def read_stamps(kind: Bytes, value: Ints, data: Bytes, iso: bool) -> tuple[Floats, Bools, Ints]:
    """Seconds or NaN, which of them name no zone, and the rows that were not understood."""
    seconds, wall = np.empty(len(kind)), np.zeros(len(kind), np.bool_)
    left = np.empty(len(kind), np.int64)
    count = 0
    for row in range(len(kind)):
        micros, what = value[row], int(kind[row])
        if iso and what == TEXT and micros & SIZE_MASK >= 19:
            start = micros >> SIZE_BITS
            micros, what = _parse(data, start, start + (micros & SIZE_MASK))
        wall[row] = what == WALL_TIME
        understood = wall[row] or what == INSTANT
        seconds[row] = micros / 1e6 if understood else np.nan
        if not understood and what != ABSENT:
            left[count] = row
            count += 1
    return seconds, wall, left[:count]
