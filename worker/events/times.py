"""Times: ISO 8601, a given format or an epoch number, to seconds since the epoch."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from worker.arrays import Bools, Floats
from worker.events.cells import EPOCH, Cells
from worker.events.iso_time import read_stamps
from worker.events.lookup import Lookup
from worker.events.numbers import plain_numbers
from worker.events.outcomes import Sieve, Unusable
from worker.events.packing import FLOAT, INTEGER
from worker.settings.input import InputSettings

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

_NO_EPOCH = Unusable(
    "bad_time",
    'time is no epoch from 1990 to 2100: set input.time_unit, as "days" since 1970 or "s", or '
    'input.time_format, as "%Y%m%d%H%M%S".',
)
_OUT_OF_RANGE = Unusable("bad_time", "time is outside the years 1 to 9999: check input.time_unit.")


class TimeReader:
    def __init__(self, settings: InputSettings) -> None:
        self._unit, self._format = settings.time_unit, settings.time_format
        self._zone, self._local = ZoneInfo(settings.time_zone), settings.time_is_local
        self._lookup = Lookup(self._parse)

    def read(self, cells: Cells, sieve: Sieve) -> Floats:
        """Seconds since the epoch, NaN where absent. A row with an unusable time is dropped."""
        if cells.holds_only(INTEGER, FLOAT) and not self._format:
            numbers, left = plain_numbers(cells.kind, cells.value, np.inf, False)
            seconds = self._from_epoch(numbers)
            if not self._unit:
                sieve.drop(_unlikely(seconds), _NO_EPOCH)
        else:
            seconds, wall, left = read_stamps(cells.kind, cells.value, cells.data, not self._format)
            if self._zone.key != "UTC":
                seconds[wall] -= self._offsets(seconds[wall])
        if len(left):
            codes, answers = self._lookup(cells.take(left), sieve, left)
            seconds[left] = np.array(answers)[codes]
        sieve.drop((seconds < EARLIEST_S) | (seconds > LATEST_S), _OUT_OF_RANGE)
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
        """The zone's offset at each reading of its clock. A repeated hour is taken as its first."""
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
            raise Unusable("bad_time", "time doesn't match input.time_format.")
        raise Unusable("bad_time", "time is not ISO 8601 or an epoch: set input.time_format.")

    def _in_zone(self, moment: datetime, name: str) -> datetime:
        """An abbreviation such as CST has several meanings, so it must be `time_zone`'s own."""
        if moment.tzinfo or name in ("UTC", "GMT"):
            return moment.replace(tzinfo=moment.tzinfo or UTC)
        if "/" in name:
            try:
                return moment.replace(tzinfo=ZoneInfo(name))
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise Unusable("bad_time", "time names a zone that is not known.") from None
        # The name says which offset is meant, even in the repeated hour or out of its season.
        for days in (0, 1, -1, 182, -182):
            near = (moment + timedelta(days)).replace(tzinfo=self._zone)
            if near.tzname() == name:
                return moment.replace(tzinfo=timezone(near.utcoffset() or timedelta()))
        detail = f"time is in {name}, and {self._zone.key} is not: set input.time_zone to a zone"
        raise Unusable("bad_time", f'{detail} that uses {name}, named as "Europe/Paris" is.')


def other_readings(values: Sequence[Any]) -> list[tuple[str, str]]:
    """Settings, with their values, that read all these numbers as dates from 1990 to 2100."""
    texts = {_text(value) for value in values if value is not None}
    if not texts or not all(re.fullmatch(r"\d+(\.\d+)?", text) for text in texts):
        return []
    days = np.array(list(map(float, texts))).clip(0, 1e9)
    units = [it for it, zero in _DAYS_TO_1970.items() if not _unlikely((days - zero) * 86400).any()]
    if units:
        # A spreadsheet's day is after 2060 if it is counted from 1970, so the last unit is the one.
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
    """ISO 8601 is understood beside any format, since `send` writes it."""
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
