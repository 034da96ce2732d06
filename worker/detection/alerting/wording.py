"""Numbers, money and durations as reasons write them."""

import math
from itertools import pairwise

from worker.times import DAY, HOUR, MINUTE

_UNITS = ("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", 1.0)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"


def money(amount: float, currency: str | None = None) -> str:
    digits = f"{amount:.2g}" if 0 < abs(amount) < 0.1 else f"{amount:,.2f}"
    return f"{digits} {currency}" if currency else digits


def times(multiple: float) -> str:
    return f"{multiple:,.0f} times" if multiple >= 10 else f"{multiple:.1f} times"


def duration(seconds: float) -> str:
    """Write a duration in one or two units. It is rounded up, so "within" it stays true."""
    for (unit, size), (part, part_size) in pairwise(_UNITS):
        if seconds >= 10 * size:
            return _counted(math.ceil(seconds / size), unit)
        if seconds >= size:
            whole, rest = divmod(math.ceil(seconds / part_size), round(size / part_size))
            return (
                f"{_counted(whole, unit)} {_counted(rest, part)}" if rest else _counted(whole, unit)
            )
    return _counted(max(math.ceil(seconds), 1), "second")


def _counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'s' * (count != 1)}"
