"""Detects a mapping that misreads times or amounts.

A wrong mapping often gives valid events, all in 1970 or all of 0.00, so no single record is
rejected. `check`, `backtest` and `send` look at the events as a whole here.
"""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from worker.arrays import Bools, Floats, Ints
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.events.card_names import CardNames
from worker.events.extract.msgpack import ABSENT
from worker.events.extract.raw_columns import EPOCH, RawColumn
from worker.events.files.reader import FileReader
from worker.events.mapping.mapper import RawEvents
from worker.events.mapping.times import TimeReader, other_readings
from worker.events.rejections import DroppedRows, Reject
from worker.settings.input import InputSettings

_YEAR_S = 365 * 86400
_EARLIEST_S = datetime(1990, 1, 1, tzinfo=UTC).timestamp()
_OUT_OF_RANGE = "before 1990 or over a year from now"
_STRAY_EVENTS, _STRAY_SHARE = 10, 0.1
_CLOSER = 10
"""Another reading is believed if it brings the times this many times closer together."""
_SAMPLED_TIMES = 64
_CHUNK_ROWS = 2**14
_ENOUGH_ROWS = 2**18
_EPOCH_UNITS = ("s", "ms", "us", "ns")
_NUMBER = re.compile(r"\d+(\.\d+)?")
_SHORT_YEAR = re.compile(r"\d\d([-/.])\d\d\1\d\d(?:([ T])\d\d?:\d\d(:\d\d)?)?")


class Plausibility:
    """Counts implausible times and amounts in one file or topic. `now_s` is the wall clock."""

    def __init__(self, settings: InputSettings, now_s: float, file: Path | None = None) -> None:
        self._settings, self._now_s = settings, now_s
        self._place = f"{file}: " if file else ""
        self._rows = self._events = self._timed = self._misdated = self._priced = self._zeros = 0
        self._first: tuple[list[str], Floats] = [], np.empty(0)
        """Some times as they were written, and as they were read."""
        self._misdated_texts: list[str] = []
        self._unread: Counter[str] = Counter()

    def add(self, raw: RawEvents, events: EventBatch) -> None:
        """Count the events that the mapping made from `raw`.

        Raises `SetupError` once so many are implausible that there is no need to read on.
        """
        before, self._rows = self._rows, self._rows + len(raw)
        self._events += len(events)
        self._priced += int((~np.isnan(events.amount)).sum())
        self._zeros += int((events.amount == 0).sum())
        if parts := [it for it in self._settings.parts("time") if it in raw.table]:
            self._add_times(
                raw, parts, events.take(raw.table[parts[0]].kind[events.text_row] != ABSENT)
            )
        if before < _ENOUGH_ROWS <= self._rows and 2 * self._misdated >= self._timed:
            self.require()

    def _add_times(self, raw: RawEvents, parts: list[str], events: EventBatch) -> None:
        causes = raw.dropped.by_row.items()
        bad_times = {
            at: it for at, it in causes if isinstance(it, Reject) and it.cause == "bad_time"
        }
        # The decoder itself rejects numbers that are far out, and they count like the others.
        rows = np.array(list(bad_times), np.int64)
        numeric = np.array([bool(_NUMBER.fullmatch(it)) for it in written(raw, parts, rows)], bool)
        refused = rows[numeric & (not (self._settings.time_format or self._settings.time_unit))]
        self._unread.update(str(bad_times[at]) for at in np.setdiff1d(rows, refused).tolist())
        misdated = np.append(events.text_row[~_in_range(events.time, self._now_s)], refused)
        if len(events) and not self._first[0]:
            step = slice(None, None, len(events) // _SAMPLED_TIMES + 1)
            self._first = written(raw, parts, events.text_row[step]), events.time[step]
        if not self._misdated:
            self._misdated_texts = written(
                raw, parts, misdated[:: len(misdated) // _SAMPLED_TIMES + 1]
            )
        self._timed += len(events) + len(refused)
        self._misdated += len(misdated)

    def require(self) -> None:
        """Raise `SetupError` if the events so far have a problem."""
        if problems := list(self.problems()):
            raise SetupError(self._place + " ".join(problems))

    def problems(self) -> Iterator[str]:
        """Describe what is implausible, each with the setting to change."""
        settings = self._settings
        # Times may count from a start of their own, so a unit that the user gave is believed.
        if not settings.time_unit and (problem := self._out_of_range() or self._years_apart()):
            yield problem
        if self._unread.total() > self._timed:
            yield f"Most of the times can't be read: {self._unread.most_common(1)[0][0]}"
        if 2 * self._zeros > self._priced:
            yield (
                f"{self._zeros / self._priced:.0%} of the amounts at {settings.amount} are zero: "
                "set input.amount to what was paid, or leave those events out with input.skip."
            )

    def notes(self) -> Iterator[str]:
        """Describe what is odd about the events, but doesn't prevent scoring them."""
        if self._events and not self._timed:
            yield (
                "No event has a time, so a file's rows are dated a second apart from 1970, and a "
                "topic's records by their timestamps. If they have one, set input.time."
            )
        if self._events and not self._priced:
            yield "No event has an amount. If they have one, set input.amount."
        if self._settings.time_unit and self._is_misdated():
            other = _better_reading(self._misdated_texts, self._settings, self._now_s)
            hint = f" If that is wrong, set {_advice(*other)}." if other else ""
            yield f"With this input.time_unit, times are {_OUT_OF_RANGE}.{hint}"

    def _is_misdated(self) -> bool:
        strays = max(_STRAY_EVENTS, _STRAY_SHARE * self._timed)
        return self._misdated > min(strays, self._timed / 2)

    def _out_of_range(self) -> str:
        if not self._is_misdated():
            return ""
        other = _better_reading(self._misdated_texts, self._settings, self._now_s)
        advice = f"Set {_advice(*other)}." if other else "Check input.time and input.time_format."
        return (
            f"{self._misdated / self._timed:.0%} of the times are read as {_OUT_OF_RANGE}. "
            f'{advice} If they are right, or seconds from any start, set input.time_unit = "s".'
        )

    def _years_apart(self) -> str:
        texts, seconds = self._first
        if self._settings.time_format or not texts or np.ptp(seconds) < _YEAR_S:
            return ""
        other = _better_reading(texts, self._settings, self._now_s)
        if not other or _CLOSER * np.ptp(other[1]) > np.ptp(seconds):
            return ""
        return (
            f"The times are read as years apart, from {_day(seconds.min())} to "
            f"{_day(seconds.max())}. Set {_advice(*other)}, or give the format that they do have."
        )


def require_plausible(path: Path, settings: InputSettings, *, whole: bool = False) -> None:
    """Raise `SetupError` if a file's events are implausible.

    Unless `whole`, reading stops as soon as the events so far are plausible. An implausible start
    doesn't settle it, since a sorted file has its few wrong times first.
    """
    source = FileReader(settings, CardNames(settings, may_number=True), labels=False)
    plausibility = Plausibility(settings, time.time(), path)
    for chunk in source.read(path, _CHUNK_ROWS):
        events = source.decoder.mapper.apply(chunk.raw).events
        plausibility.add(chunk.raw, events)
        if len(events) and not (whole or any(plausibility.problems())):
            return
    plausibility.require()


def likelier_reading(values: list[Any], now_s: float) -> dict[str, str]:
    """Propose a time unit or format for a column of numbers that don't look like epoch times."""
    texts = [_spelled(it).strip() for it in values[:: len(values) // _SAMPLED_TIMES + 1]]
    if not all(map(_NUMBER.fullmatch, texts)):
        return {}
    settings, dropped = InputSettings(), DroppedRows()
    epochs = TimeReader(settings).read(RawColumn.of(texts), dropped)
    fit = _in_range(epochs, now_s) & dropped.kept(len(texts))
    # A unit turns off the checks of the times, so it is proposed only for a count from near zero.
    numbers = np.array(texts, np.float64)
    elapsed = {"time_unit": "s"} if numbers.min() <= np.ptp(numbers) else {}
    change, seconds = _better_reading(texts, settings, now_s) or (elapsed, epochs)
    return change if fit.mean() <= 0.5 or _CLOSER * np.ptp(seconds) < np.ptp(epochs) else {}


def _better_reading(
    texts: list[str], settings: InputSettings, now_s: float
) -> tuple[dict[str, str], Floats] | None:
    """Find the unit or format that makes all these times plausible and puts them closest."""
    readings = []
    for change in _readings(texts):
        other = settings.model_copy(update={"time_unit": None, "time_format": None} | change)
        seconds = TimeReader(other).read(RawColumn.of(texts), dropped := DroppedRows())
        if not dropped.by_row and _in_range(seconds, now_s).all():
            readings.append((change, seconds))
    return min(readings, key=lambda it: np.ptp(it[1]), default=None)


def _readings(texts: list[str]) -> Iterator[dict[str, str]]:
    if short := _SHORT_YEAR.fullmatch(texts[0]):
        clock = f"{short[2]}%H:%M{':%S' if short[3] else ''}" if short[2] else ""
        yield {"time_format": short[1].join(("%y", "%m", "%d")) + clock}
    if _NUMBER.fullmatch(texts[0]):
        yield from ({"time_unit": unit} for unit in _EPOCH_UNITS)
        yield from ({name: value} for name, value in other_readings(texts))


def _in_range(seconds: Floats, now_s: float) -> Bools:
    return (seconds >= _EARLIEST_S) & (seconds < now_s + _YEAR_S)


def written(raw: RawEvents, paths: Sequence[str], rows: Ints) -> list[str]:
    """Return each row's values at the paths as the input spelled them, even card numbers."""
    table = raw.table | raw.written
    columns = [table[it].take(rows).tolist() for it in paths if it in table]
    return [
        " ".join(_spelled(it[at]) for it in columns if it[at] is not None)
        for at in range(len(rows))
    ]


def _spelled(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _advice(change: dict[str, str], seconds: Floats) -> str:
    ((name, value),) = change.items()
    return f'input.{name} = "{value}", which gives {_day(seconds.min())} to {_day(seconds.max())}'


def _day(second: float) -> str:
    return (EPOCH + timedelta(seconds=second)).date().isoformat()
