"""An event-time clock, and how much time has passed for a partition's or the shared history.

A run of wrong timestamps can't be told from a real leap until the right ones come back. So the
clock follows every leap, but limits how much history one leap can expire:

1. The date is the median of each 31 event times. It follows them forwards and backwards.
2. History ages only while the date is further on than it has been.
3. A leap of over a day counts as one day, and the rest is skipped. A leap back undoes the skip,
   and the next few leaps forward then count for nothing.
4. Bursts must fade while the date is behind too, so they also count every step of up to an hour.
"""

from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Floats, Records
from worker.native.jit import inlined, short_kernel
from worker.times import DAY, HOUR

LATE_S = HOUR
"""An event this far behind the date is late. Anything less is ordinary disorder."""
LONGEST_STEP_S = DAY

_BLOCK = 31
_DOUBTED_LEAPS = 8
"""Leaps forward that age nothing after a leap back.

Random timestamps rise 8 times in a row with probability 1/9!, while sparse traffic always does.
"""

CLOCK = np.dtype(
    [
        ("events", "i8"),
        ("late_events", "i8"),
        ("now", "f8"),
        ("elapsed", "f8"),
        ("running", "f8"),
        ("skipped_s", "f8"),
        ("furthest", "f8"),
        ("furthest_at", "i8"),  # As a count of events.
        ("doubted_leaps", "i8"),
        ("last_step_s", "f8"),
        ("leap_count", "i8"),
        ("leap_s", "f8"),  # The latest.
        ("block", "f8", _BLOCK),
    ]
)


class Readings(NamedTuple):
    """The clock's readings at each event. All three are equal until the date leaps."""

    date: Floats
    elapsed: Floats
    """The time by which profiles fade and expire, and the window slides. It never goes back."""
    running: Floats
    """The time by which entities' bursts fade. It never goes back."""


class Clock:
    def __init__(self) -> None:
        self.record = np.zeros(1, CLOCK)
        self._leaps_told = 0

    @property
    def events(self) -> int:
        return int(self.record["events"][0])

    @property
    def late_events(self) -> int:
        return int(self.record["late_events"][0])

    @property
    def date(self) -> float:
        return float(self.record["now"][0])

    @property
    def elapsed(self) -> float:
        return float(self.record["elapsed"][0])

    def advance(self, times: Floats) -> Readings:
        return Readings(*_advance(self.record, times))

    def load(self, record: Records) -> None:
        self.record[:] = record
        self.take_leap_s()

    def take_leap_s(self) -> float | None:
        """Return the latest leap since the last call, if any. A leap back is negative."""
        told, self._leaps_told = self._leaps_told, int(self.record["leap_count"][0])
        return None if told == self._leaps_told else float(self.record["leap_s"][0])


@inlined
def _insert_in_order(block: Floats, filled: int, time: float) -> None:
    while filled > 0 and block[filled - 1] > time:
        block[filled] = block[filled - 1]
        filled -= 1
    block[filled] = time


@inlined
def _note_leap(clock: Any, step_s: float) -> None:
    """Record a leap for the log. Long steps in a row are just sparse traffic, so only one is."""
    if step_s < 0 or (step_s > LONGEST_STEP_S and clock["last_step_s"] <= LONGEST_STEP_S):
        clock["leap_count"] += 1
        clock["leap_s"] = step_s
    clock["last_step_s"] = step_s


@inlined
def _go_back(clock: Any, by_s: float) -> None:
    """After a leap back, undo the time that was skipped and distrust the next leaps forward."""
    if by_s > LONGEST_STEP_S:
        undone_s = min(by_s, clock["skipped_s"])
        clock["skipped_s"] -= undone_s
        clock["furthest"] -= undone_s
        clock["doubted_leaps"] = _DOUBTED_LEAPS


@inlined
def _age(clock: Any, date: float) -> float:
    """Make this the furthest date, and return the seconds by which history ages."""
    aged_s = beyond_s = max(date - clock["furthest"], 0.0)
    if beyond_s > LONGEST_STEP_S:
        aged_s = 0.0 if clock["doubted_leaps"] else LONGEST_STEP_S
        clock["doubted_leaps"] = max(clock["doubted_leaps"] - 1, 0)
    # A leap back undoes a series of leaps whole, or history would stand still a day for each.
    in_series = min(beyond_s, clock["last_step_s"]) > LONGEST_STEP_S
    clock["skipped_s"] += beyond_s if in_series else beyond_s - aged_s
    clock["elapsed"] += aged_s
    clock["furthest"], clock["furthest_at"] = date, clock["events"]
    return float(aged_s)


@inlined
def _step(clock: Any, date: float) -> None:
    """Move the clock to a new median date."""
    step_s, aged_s = date - clock["now"], 0.0
    if -LATE_S <= step_s < 0:
        return
    _go_back(clock, -step_s)
    # If over half of all events came after the furthest date was set, that date was wrong.
    if date >= clock["furthest"] or clock["events"] > 2 * clock["furthest_at"]:
        aged_s = _age(clock, date)
    clock["running"] += step_s if 0 <= step_s <= LATE_S else aged_s
    clock["now"] = date
    _note_leap(clock, step_s)


@inlined
def _tick(clock: Any, time: float) -> None:
    filled = clock["events"] % _BLOCK
    _insert_in_order(clock["block"], filled, time)
    if clock["events"] == 0:
        clock["now"] = clock["furthest"] = clock["elapsed"] = clock["running"] = time
    clock["events"] += 1
    if clock["events"] <= _BLOCK or filled == _BLOCK - 1:
        _step(clock, clock["block"][filled // 2])
    clock["late_events"] += time < clock["now"] - LATE_S


@short_kernel
def _advance(clocks: Records, times: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the clock's readings at each event.

    The date moves at each of the first 31 events, and then at the last of each block of 31. A time
    that is NaN only reads the clock.
    """
    clock, count = clocks[0], len(times)
    date, elapsed, running = np.empty(count), np.empty(count), np.empty(count)
    for i, time in enumerate(times):
        if not np.isnan(time):
            _tick(clock, time)
        date[i], elapsed[i], running[i] = clock["now"], clock["elapsed"], clock["running"]
    return date, elapsed, running
