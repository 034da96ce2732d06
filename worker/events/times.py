"""Times: ISO 8601, a given format or an epoch number, to seconds since the epoch."""

from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from worker.arrays import Floats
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
_EXCEL_EPOCH_DAYS = 25569
_ZONE_STEP_S = 900  # Zones change their offset on a quarter of an hour.

_DIGITS_S = (19700101e3, 21000101e3)  # Where 20260309120000 lands as an epoch: about the year 2600.

_NO_EPOCH = Unusable("bad_time", 'time is no epoch: set input.time_format, as "%Y%m%d%H%M%S".')
_OUT_OF_RANGE = Unusable("bad_time", "time is outside the years 1 to 9999: check input.time_unit.")


class TimeReader:
    def __init__(self, settings: InputSettings) -> None:
        self._unit, self._format = settings.time_unit, settings.time_format
        self._zone = ZoneInfo(settings.time_zone)
        self._lookup = Lookup(self._parse)

    def read(self, cells: Cells, sieve: Sieve) -> Floats:
        """Seconds since the epoch, NaN where absent. A row with an unusable time is dropped."""
        if cells.holds_only(INTEGER, FLOAT) and not self._format:
            numbers, left = plain_numbers(cells.kind, cells.value, np.inf, False)
            seconds = self._from_epoch(numbers)
        else:
            seconds, wall, left = read_stamps(cells.kind, cells.value, cells.data, not self._format)
            if self._zone.key != "UTC":
                seconds[wall] -= self._offsets(seconds[wall])
        if len(left):
            codes, answers = self._lookup(cells.take(left), sieve, left)
            seconds[left] = np.array(answers)[codes]
        sieve.drop((seconds < EARLIEST_S) | (seconds > LATEST_S), _OUT_OF_RANGE)
        if not (self._unit or self._format):
            sieve.drop((seconds >= _DIGITS_S[0]) & (seconds < _DIGITS_S[1]), _NO_EPOCH)
        return seconds

    def _from_epoch(self, numbers: Floats) -> Floats:
        if self._unit == "excel":
            wall = np.round((numbers.clip(-1e9, 1e9) - _EXCEL_EPOCH_DAYS) * 86400, 3)
            return np.asarray(wall - self._offsets(wall))
        if self._unit:
            return numbers / _PER_SECOND[self._unit]
        seconds: Floats = numbers / _SCALES[_SCALE_ENDS.searchsorted(np.abs(numbers), "right")]
        return seconds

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
        moment = value if isinstance(value, datetime) else self._moment(str(value).strip())
        if isinstance(moment, float):
            return float(self._from_epoch(np.array([moment]))[0])
        return (moment.replace(tzinfo=moment.tzinfo or self._zone) - EPOCH).total_seconds()

    def _moment(self, text: str) -> datetime | float:
        """ISO 8601 is understood beside any format, since `send` writes it."""
        readers = [self._formatted] if self._format else [_finite]
        for read in (*readers, _iso):
            try:
                return read(text)
            except ValueError:
                continue
        if self._format:
            raise Unusable("bad_time", "time doesn't match input.time_format.")
        raise Unusable("bad_time", "time is not ISO 8601 or an epoch: set input.time_format.")

    def _formatted(self, text: str) -> datetime | float:
        return datetime.strptime(text, self._format or "")  # noqa: DTZ007


def _finite(text: str) -> datetime | float:
    if not np.isfinite(number := float(text)):
        raise ValueError
    return number


def _iso(text: str) -> datetime | float:
    # Java adds the zone's name in brackets, and BigQuery a word.
    text = text.partition("[")[0].replace(" UTC", "Z").replace(" GMT", "Z")
    return datetime.fromisoformat(text.upper())
