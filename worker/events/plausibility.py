"""Whether decoded times and amounts can be what the input meant.

A wrong mapping often gives valid events, all in 1970 or all of 0.00, so no single record is at
fault. `check`, `backtest` and `send` judge the events as a whole here.
"""

import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, get_args

import numpy as np

from worker.arrays import Bools, Floats
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.events.cards import CardNames
from worker.events.cells import EPOCH, Cells
from worker.events.files.sources import FileReader
from worker.events.mapping import RawEvents
from worker.events.outcomes import Sieve
from worker.events.packing import ABSENT
from worker.events.times import TimeReader
from worker.settings.input import InputSettings

_YEAR_S = 365 * 86400
_EARLIEST_S = datetime(1990, 1, 1, tzinfo=UTC).timestamp()
_STRAY_EVENTS, _STRAY_SHARE = 10, 0.1
_SAMPLED_TIMES = 64
_CHUNK_ROWS = 2**14
_CONVINCING_EVENTS = 2**18
_UNITS = get_args(get_args(InputSettings.model_fields["time_unit"].annotation)[0])
_DIGIT_DATES = ("%Y%m%d", "%y%m%d", "%d%m%Y", "%m%d%Y", "%d%m%y", "%m%d%y", "%Y%j")
_DIGIT_CLOCKS = ("", "%H", "%H%M", "%H%M%S", "%H%M%S%f")
_SHORT_YEAR = re.compile(r"\d\d([-/.])\d\d\1\d\d(?:([ T])\d\d?:\d\d(:\d\d)?)?")


class Plausibility:
    """Tallies the events of one file or topic. `now_s` is the time on the wall clock."""

    def __init__(self, settings: InputSettings, now_s: float) -> None:
        self._settings, self._now_s = settings, now_s
        self._events = self._timed = self._misdated = self._priced = self._zeros = 0
        # Some times as written and as read: of any events, and of the misdated.
        self._first: tuple[list[str], Floats] = [], np.empty(0)
        self._first_misdated = self._first

    def add(self, raw: RawEvents, events: EventBatch) -> None:
        """Count the events that the mapping made from `raw`.

        Raises `SetupError` once so many are implausible that there is no need to read on.
        """
        self._events += len(events)
        self._priced += int((~np.isnan(events.amount)).sum())
        self._zeros += int((events.amount == 0).sum())
        if parts := [it for it in self._settings.parts("time") if it in raw.table]:
            timed = raw.table[parts[0]].kind[events.text_row] != ABSENT
            misdated = timed & ~_in_range(events.time, self._now_s)
            if not self._timed:
                self._first = _sampled_times(raw, parts, events.take(timed))
            if not self._misdated and misdated.any():
                self._first_misdated = _sampled_times(raw, parts, events.take(misdated))
            self._timed += int(timed.sum())
            self._misdated += int(misdated.sum())
        if self._events - len(events) < _CONVINCING_EVENTS <= self._events:
            self.require()

    def require(self) -> None:
        """Raise `SetupError` if the events so far have a problem."""
        if problems := list(self.problems()):
            raise SetupError(" ".join(problems))

    def problems(self) -> Iterator[str]:
        """What is implausible, each with the setting to change."""
        settings = self._settings
        # Times may count from a start of their own, so a unit that the user gave is believed.
        if not settings.time_unit and (fault := self._out_of_range() or self._years_apart()):
            yield fault
        if 2 * self._zeros > self._priced:
            yield (
                f"{self._zeros / self._priced:.0%} of the amounts at {settings.amount} are zero: "
                "set input.amount to what was paid, or leave those events out with input.skip."
            )

    def notes(self) -> Iterator[str]:
        """What the user should know of events that can be scored all the same."""
        if self._events and not self._timed:
            yield (
                "No event has a time, so a file's rows are dated a second apart from 1970, and a "
                "topic's records by their timestamps. If they have one, set input.time."
            )
        if self._events and not self._priced:
            yield "No event has an amount. If they have one, set input.amount."
        if self._settings.time_unit and self._is_misdated():
            texts, seconds = self._first_misdated
            other = better_reading(texts, self._settings, self._now_s)
            hint = f" If that is wrong, set {_advice(*other)}." if other else ""
            yield f"As input.time_unit has it, the times start on {_day(seconds.min())}.{hint}"

    def _is_misdated(self) -> bool:
        strays = max(_STRAY_EVENTS, _STRAY_SHARE * self._timed)
        return self._misdated > min(strays, self._timed / 2)

    def _out_of_range(self) -> str:
        if not self._is_misdated():
            return ""
        texts, seconds = self._first_misdated
        other = better_reading(texts, self._settings, self._now_s)
        advice = f"Set {_advice(*other)}." if other else "Check input.time and input.time_format."
        return (
            f"{self._misdated / self._timed:.0%} of the times are read as before 1990 or over a "
            f"year from now, such as {_day(seconds[0])}. {advice} If they are right, or are "
            'seconds from a start of their own, set input.time_unit = "s".'
        )

    def _years_apart(self) -> str:
        texts, seconds = self._first
        if self._settings.time_format or not texts or np.ptp(seconds) < _YEAR_S:
            return ""
        other = better_reading(texts, self._settings, self._now_s)
        if not other or 10 * np.ptp(other[1]) > np.ptp(seconds):
            return ""
        return (
            f"The times are read as years apart, from {_day(seconds.min())} to "
            f"{_day(seconds.max())}. Set {_advice(*other)}, or give the format that they do have."
        )


def require_plausible(path: Path, settings: InputSettings, *, whole: bool = False) -> None:
    """Raise `SetupError` if a file's events are implausible.

    Unless `whole`, a plausible start will do. Sorting puts stray times first, so an implausible
    start is not the last word.
    """
    source = FileReader(settings, CardNames(settings, may_number=True), labels=False)
    tally = Plausibility(settings, time.time())
    for chunk in source.read(path, _CHUNK_ROWS):
        events = source.decoder.mapping.apply(chunk.raw).events
        tally.add(chunk.raw, events)
        if not (whole or any(tally.problems())):
            return
    if problems := list(tally.problems()):
        raise SetupError(f"{path}: {' '.join(problems)}")


def better_reading(
    texts: list[str], settings: InputSettings, now_s: float
) -> tuple[dict[str, str], Floats] | None:
    """The unit or format that makes all these times plausible and puts them closest together."""
    readings = []
    for change in _readings(texts):
        other = settings.model_copy(update={"time_unit": None, "time_format": None} | change)
        seconds = TimeReader(other).read(Cells.of(texts), sieve := Sieve())
        if not sieve.dropped and _in_range(seconds, now_s).all():
            readings.append((change, seconds))
    return min(readings, key=lambda it: np.ptp(it[1]), default=None)


def _readings(texts: list[str]) -> Iterator[dict[str, str]]:
    if short := _SHORT_YEAR.fullmatch(texts[0]):
        clock = f"{short[2]}%H:%M{':%S' if short[3] else ''}" if short[2] else ""
        yield {"time_format": short[1].join(("%y", "%m", "%d")) + clock}
    if not re.fullmatch(r"[\d.]+", texts[0]):
        return
    yield from ({"time_unit": unit} for unit in _UNITS)
    for form in (date + clock for date in _DIGIT_DATES for clock in _DIGIT_CLOCKS):
        # strptime also takes one digit for two, and so would find a date in most numbers.
        if len(EPOCH.strftime(form.replace("%f", "000"))) == max(map(len, texts)):
            yield {"time_format": form}


def _in_range(seconds: Floats, now_s: float) -> Bools:
    return (seconds >= _EARLIEST_S) & (seconds < now_s + _YEAR_S)


def _sampled_times(
    raw: RawEvents, parts: list[str], events: EventBatch
) -> tuple[list[str], Floats]:
    events = events.take(slice(None, None, len(events) // _SAMPLED_TIMES + 1))
    columns = (raw.table[it].take(events.text_row).tolist() for it in parts)
    return [" ".join(map(_written, row)) for row in zip(*columns, strict=True)], events.time.copy()


def _written(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _advice(change: dict[str, str], seconds: Floats) -> str:
    ((name, value),) = change.items()
    return f'input.{name} = "{value}", which gives {_day(seconds.min())} to {_day(seconds.max())}'


def _day(second: float) -> str:
    return (EPOCH + timedelta(seconds=second)).date().isoformat()
