"""Lay out a card's events by time and amount, against its usual spending.

x is a percentage of a panel's width and y is in pixels, so the drawing fits any screen.
"""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from worker.review.database.case_file import Line
from worker.review.database.filing import stake_of
from worker.times import DAY, HOUR, MINUTE, WEEK

_OTHER_Y, _TOP_Y, _BOTTOM_Y = 14, 40, 176
_LEAST_PURCHASES = 5
_MOST_TICKS = 5
_STEPS_S = (
    *(MINUTE * count for count in (1, 5, 15, 30)),
    *(HOUR * count for count in (1, 2, 6, 12)),
    *(DAY, 2 * DAY, WEEK, 2 * WEEK),
)
_TICK_TIMES_S = (-6e10, 2.5e11)
"""What `datetime` can write."""


class Usual(NamedTuple):
    """The amounts of the card's ordinary purchases: the median, and the middle eight tenths."""

    purchases: int
    low: float
    median: float
    high: float


class Dot(NamedTuple):
    x: float
    y: float
    line: Line


class Panel(NamedTuple):
    dots: list[Dot]
    ticks: list[tuple[float, str]]


class Scale(NamedTuple):
    """A logarithmic axis of amounts in one currency."""

    currency: str
    low: float
    high: float

    def y(self, amount: float) -> float:
        span = math.log(self.high) - math.log(self.low)
        share = (math.log(amount) - math.log(self.low)) / span
        return round(_BOTTOM_Y - share * (_BOTTOM_Y - _TOP_Y), 1)

    def holds(self, line: Line) -> bool:
        return _currency(line) == self.currency and 1e-9 < _amount(line) < 1e18

    def ticks(self) -> list[float]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        factors = (1, 2, 5) if len(powers) <= 3 else (1, 3) if len(powers) <= 4 else (1,)
        round_amounts = (factor * 10.0**power for power in powers for factor in factors)
        inside = [amount for amount in round_amounts if self.low <= amount <= self.high]
        return inside[:: math.ceil(len(inside) / 7) or 1]


class Timeline(NamedTuple):
    scale: Scale
    usual: Usual | None
    whole: Panel
    close_up: Panel | None
    """The hours around the case's alerts."""
    has_others: bool
    """Whether some events are off the scale, in a row of their own: refunds, other currencies."""


def draw_timeline(lines: Sequence[Line], alert_times: Sequence[float]) -> Timeline | None:
    """Lay out the events, which are oldest first. Usual spending is that before the alerts."""
    if not lines:
        return None
    start = min(alert_times, default=math.inf)
    ordinary = [line for line in lines if line.event.time < start and _is_ordinary(line)]
    (currency, _), *_ = Counter(map(_currency, ordinary or lines)).most_common()
    holds = Scale(currency, 1, 1).holds
    amounts = [_amount(line) for line in lines if holds(line)] or [1]
    scale = Scale(currency, min(amounts) / 1.5, max(amounts) * 1.5)
    first, last = lines[0].event.time, lines[-1].event.time
    whole = _panel(lines, scale, first, last, max((last - first) * 0.03, 5 * MINUTE))
    close_up = None
    if alert_times:
        end = max(alert_times)
        margin = max((end - start) / 4, 3 * HOUR if start == end else 10 * MINUTE)
        if last - first > 3 * (end - start + 2 * margin):
            close_up = _panel(lines, scale, start, end, margin)
    usual = _usual([_amount(line) for line in ordinary if holds(line)])
    return Timeline(scale, usual, whole, close_up, not all(map(holds, lines)))


def _is_ordinary(line: Line) -> bool:
    """Whether it is a purchase that was paid, and was either cleared or never in doubt."""
    in_doubt = line.label.fraud if line.label else line.alert is not None
    return stake_of(line.event.fields) > 0 and not in_doubt


def _usual(amounts: list[float]) -> Usual | None:
    if len(amounts) < _LEAST_PURCHASES:
        return None
    return Usual(len(amounts), *np.quantile(amounts, [0.1, 0.5, 0.9]).tolist())


def _panel(lines: Sequence[Line], scale: Scale, first: float, last: float, margin: float) -> Panel:
    start, span = first - margin, last - first + 2 * margin

    def x(time: float) -> float:
        return round(100 * (time - start) / span, 2)

    dots = [
        Dot(x(line.event.time), scale.y(_amount(line)) if scale.holds(line) else _OTHER_Y, line)
        for line in lines
        if start <= line.event.time <= start + span
    ]
    dots.sort(key=lambda dot: dot.line.alert is not None)  # Alerts are drawn on top.
    ticks = [(x(time), text) for time, text in _time_ticks(start, span)]
    return Panel(dots, [tick for tick in ticks if 6 <= tick[0] <= 94])


def _time_ticks(start: float, span: float) -> list[tuple[float, str]]:
    longest = WEEK * math.ceil(span / _MOST_TICKS / WEEK)
    step = next((step for step in _STEPS_S if span / step <= _MOST_TICKS), longest)
    times = (
        count * step for count in range(math.ceil(start / step), int((start + span) // step) + 1)
    )
    date = "%b %Y" if span > 300 * DAY else "%d %b"
    return [
        (time, datetime.fromtimestamp(time, UTC).strftime("%H:%M" if time % DAY else date))
        for time in times
        if _TICK_TIMES_S[0] < time < _TICK_TIMES_S[1]
    ]


def _currency(line: Line) -> str:
    return str(line.event.fields.get("currency", ""))


def _amount(line: Line) -> float:
    return float(line.event.fields.get("amount") or 0)
