"""Parses times into seconds since the epoch: ISO 8601, a given format, or an epoch number."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from worker.arrays import Bools, Floats, Ints
from worker.events.extract.msgpack import (
    ABSENT,
    FLOAT,
    INSTANT,
    INTEGER,
    SIZE_BITS,
    SIZE_MASK,
    TEXT,
    WALL_TIME,
    Bytes,
)
from worker.events.extract.raw_columns import EPOCH, RawColumn
from worker.events.mapping.lookup import Lookup
from worker.events.mapping.numbers import plain_numbers
from worker.events.rejections import DroppedRows, Reject
from worker.native.jit import inlined, kernel
from worker.settings.input import InputSettings

_DASH, _COLON, _DOT, _PLUS, _SPACE, _T, _Z = b"-:.+ TZ"
_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_TO_EPOCH = 719162


@inlined
def _pair(data: Bytes, at: int) -> int:
    """Read two digits as a number. For non-digits return 100,000, which fails every range check."""
    tens, ones = np.uint8(data[np.uint64(at)] - 48), np.uint8(data[np.uint64(at + 1)] - 48)
    return np.int64(tens) * 10 + np.int64(ones) if max(tens, ones) < 10 else 10**5  # type: ignore[return-value]


@inlined
def _clock(data: Bytes, at: int) -> tuple[int, bool]:
    """Parse YYYY-MM-DD hh:mm:ss into seconds since 1970, with no zone, and tell if it is valid."""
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
    """Parse ISO 8601 into microseconds and a kind: INSTANT, WALL_TIME, or TEXT if invalid."""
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
    """Convert timestamps, and ISO 8601 text if `iso`, to seconds.

    Returns the seconds or NaN, which rows name no zone, and the rows left for Python to parse.
    """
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


# A day inside what can be printed, so that no zone's offset takes a time outside it.
EARLIEST_S = datetime(1, 1, 2, tzinfo=UTC).timestamp()
LATEST_S = datetime(9999, 12, 31, tzinfo=UTC).timestamp()

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SCALES = np.array(list(_PER_SECOND.values()))
_SCALE_ENDS = 1e11 * _SCALES[:-1]  # As seconds this is the year 5138; as the next unit, 1973.
_DAYS_TO_1970 = {"days": 0, "excel": 25569}
_ZONE_STEP_S = 900  # Zones change their offset on a quarter of an hour.

_LIKELY_S = (
    datetime(1990, 1, 1, tzinfo=UTC).timestamp(),
    datetime(2100, 1, 1, tzinfo=UTC).timestamp(),
)
"""A number that lands outside these years is not taken for an epoch unless its unit is set."""
_DIGIT_DATES = ("%Y%m%d", "%y%m%d", "%d%m%Y", "%m%d%Y", "%d%m%y", "%m%d%y")
_DIGIT_FORMATS = [date + clock for date in _DIGIT_DATES for clock in ("", "%H%M", "%H%M%S")]
_DIGIT_FORMATS += ["%Y%m%d%H", "%Y%m%d%H%M%S%f"]
_ZONE_NAME = re.compile(
    r"[ \[]([A-Z][A-Za-z]+/[\w/+-]+)\]?$"  # Europe/Paris
    r"| ([A-Z]{3,5})$|(?<=:\d\d) ([A-Z]{3,5})(?= \d{4}$)"  # CEST, last or before the year
)
_SPACED_DATE = re.compile(r"^(\d{4}) (\d\d?) (\d\d?)(?= |$)")

_NO_EPOCH = Reject(
    "bad_time",
    'time is no epoch from 1990 to 2100: set input.time_unit, as "days" since 1970 or "s", or '
    'input.time_format, as "%Y%m%d%H%M%S".',
)
_OUT_OF_RANGE = Reject("bad_time", "time is outside the years 1 to 9999: check input.time_unit.")


class TimeReader:
    """Reads the time field under the `input.time_*` settings."""

    def __init__(self, settings: InputSettings) -> None:
        self._unit, self._format = settings.time_unit, settings.time_format
        self._zone, self._local = ZoneInfo(settings.time_zone), settings.time_is_local
        self._lookup = Lookup(self._parse)

    def read(self, column: RawColumn, dropped: DroppedRows) -> Floats:
        """Return seconds since the epoch, NaN where absent. A row with a bad time is rejected."""
        if column.holds_only(INTEGER, FLOAT) and not self._format:
            numbers, left = plain_numbers(column.kind, column.value, np.inf, False)
            seconds = self._from_epoch(numbers)
            if not self._unit:
                dropped.add(_unlikely(seconds), _NO_EPOCH)
        else:
            seconds, wall, left = read_stamps(
                column.kind, column.value, column.data, not self._format
            )
            if self._zone.key != "UTC":
                seconds[wall] -= self._offsets(seconds[wall])
        if len(left):
            codes, answers = self._lookup(column.take(left), dropped, left)
            seconds[left] = np.array(answers)[codes]
        dropped.add((seconds < EARLIEST_S) | (seconds > LATEST_S), _OUT_OF_RANGE)
        return seconds

    def _from_epoch(self, numbers: Floats) -> Floats:
        if self._unit in _DAYS_TO_1970:
            wall = np.round((numbers.clip(-1e9, 1e9) - _DAYS_TO_1970[self._unit]) * 86400, 3)
            return np.asarray(wall - self._offsets(wall))
        if self._unit:
            seconds: Floats = numbers / _PER_SECOND[self._unit]
        else:
            seconds = numbers / _SCALES[_SCALE_ENDS.searchsorted(np.abs(numbers), "right")]
        return seconds - self._offsets(seconds) if self._local else seconds

    def _offsets(self, wall: Floats) -> Floats:
        """Find the zone's UTC offset at each local time. A repeated hour is taken as its first."""
        steps = np.nan_to_num(wall).clip(EARLIEST_S, LATEST_S) // _ZONE_STEP_S
        unique, codes = np.unique(steps, return_inverse=True)
        clocks = (EPOCH + timedelta(seconds=step * _ZONE_STEP_S) for step in unique.tolist())
        offsets = [clock.replace(tzinfo=self._zone).utcoffset() or timedelta() for clock in clocks]
        return np.array([offset.total_seconds() for offset in offsets])[codes]

    def _parse(self, value: Any) -> float:
        if value is None or (isinstance(value, str) and not value.strip()):
            return np.nan
        moment = value if isinstance(value, datetime) else self._moment(_text(value))
        if isinstance(moment, datetime):
            return (moment.replace(tzinfo=moment.tzinfo or self._zone) - EPOCH).total_seconds()
        seconds = self._from_epoch(np.array([moment]))
        if not self._unit and _unlikely(seconds)[0]:
            raise _NO_EPOCH
        return float(seconds[0])

    def _moment(self, text: str) -> datetime | float:
        # strptime's %Z knows only the machine's own zone, and throws away what it has read.
        if "%Z" not in (form := self._format or ""):
            with suppress(ValueError):
                return _read(text, form)
        zone = _ZONE_NAME.search(text)
        with suppress(ValueError, OverflowError):
            moment = _read(_ZONE_NAME.sub("", text), re.sub(r"[ \[]*%Z\]?", "", form))
            if isinstance(moment, datetime):
                return self._in_zone(moment, zone[1] or zone[2] or zone[3]) if zone else moment
        if self._format:
            raise Reject("bad_time", "time doesn't match input.time_format.")
        raise Reject("bad_time", "time is not ISO 8601 or an epoch: set input.time_format.")

    def _in_zone(self, moment: datetime, name: str) -> datetime:
        """Place a time in the zone that its text names.

        An abbreviation such as CST has several meanings, so it must be one that `time_zone` uses.
        """
        if moment.tzinfo or name in ("UTC", "GMT"):
            return moment.replace(tzinfo=moment.tzinfo or UTC)
        if "/" in name:
            try:
                return moment.replace(tzinfo=ZoneInfo(name))
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise Reject("bad_time", "time names a zone that is not known.") from None
        # The name says which offset is meant, even in the repeated hour or out of its season.
        for days in (0, 1, -1, 182, -182):
            near = (moment + timedelta(days)).replace(tzinfo=self._zone)
            if near.tzname() == name:
                return moment.replace(tzinfo=timezone(near.utcoffset() or timedelta()))
        detail = f"time is in {name}, and {self._zone.key} is not: set input.time_zone to a zone"
        raise Reject("bad_time", f'{detail} that uses {name}, named as "Europe/Paris" is.')


def other_readings(values: Sequence[Any]) -> list[tuple[str, str]]:
    """List each (setting, value) that reads all these numbers as dates from 1990 to 2100."""
    texts = {_text(value) for value in values if value is not None}
    if not texts or not all(re.fullmatch(r"\d+(\.\d+)?", text) for text in texts):
        return []
    days = np.array(list(map(float, texts))).clip(0, 1e9)
    units = [it for it, zero in _DAYS_TO_1970.items() if not _unlikely((days - zero) * 86400).any()]
    if units:
        # If both fit, prefer "excel": counted from 1970, the same number is after 2060.
        return [("time_unit", units[-1])]
    formats = (form for form in _DIGIT_FORMATS if all(_is_date(text, form) for text in texts))
    return [("time_format", form) for form in formats]


def _unlikely(seconds: Floats) -> Bools:
    return (seconds < _LIKELY_S[0]) | (seconds >= _LIKELY_S[1])


def _is_date(text: str, form: str) -> bool:
    try:
        return 1990 <= _formatted(text, form).year < 2100
    except ValueError:
        return False


def _text(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _read(text: str, form: str) -> datetime | float:
    """Parse text by the format, or as a number if there is none, or else as ISO 8601.

    ISO 8601 is accepted beside any format, since `send` writes it.
    """
    with suppress(ValueError):
        if form:
            return _formatted(text, form)
        if np.isfinite(number := float(text)):
            return number
    # Python would take a date's ninth digit for a separator, and an offset after it for a clock.
    if re.match(r"\d{9}|\d{4}-\d\d-\d\d ?[+-]\d\d(:?\d\d)?$", text):
        raise ValueError
    text = _SPACED_DATE.sub(lambda it: f"{it[1]}-{it[2]:0>2}-{it[3]:0>2}", text)
    # An offset may come from a column of its own, and Java adds the zone's name in brackets.
    text = re.sub(r" (?:UTC|GMT)?(?=[+-]\d\d(:?\d\d)?$)", "", text)
    text = re.sub(r"(Z|[+-]\d\d:\d\d)\[.*\]$", r"\1", text)
    return datetime.fromisoformat(text.upper())


def _formatted(text: str, form: str) -> datetime:
    if text.isdigit() and (example := EPOCH.strftime(form.removesuffix("%f"))).isdigit():
        # strptime lets any field be one digit short, and a number loses its leading zero.
        missing = len(example) - len(text)
        if missing >= 0 if form.endswith("%f") else missing > (not form.startswith("%Y")):
            raise ValueError
        text = text.zfill(len(example))
    return datetime.strptime(text, form)  # noqa: DTZ007
