"""Write values as the pages show them. These are the templates' filters."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from iso4217 import Currency

from worker.review.database.history import Kind, Record
from worker.review.web.event_table import other_fields
from worker.settings.fields import TABLES
from worker.times import DAY, HOUR, MINUTE

KEY_PATTERN = "[a-p]{16}"
"""A key in an address. It has no digits, so that no scanner takes it for a card number."""
_HEX, _LETTERS = "0123456789abcdef", "abcdefghijklmnop"
_TO_LETTERS, _TO_HEX = str.maketrans(_HEX, _LETTERS), str.maketrans(_LETTERS, _HEX)
_DECIMALS = {currency.code: currency.exponent for currency in Currency}
_EPOCH = datetime.fromtimestamp(0, UTC)
_ACRONYMS = ("bin", "ip", "cvv", "cvc", "avs", "eci")
_DEEDS = {
    Kind.NOTE: "added a note",
    Kind.FRAUD: "marked the case as fraud",
    Kind.GENUINE: "marked the case as genuine",
    Kind.EVENT_FRAUD: "marked the event {} as fraud",
    Kind.EVENT_GENUINE: "marked the event {} as genuine",
    Kind.REOPEN: "reopened the case",
    Kind.UNDO: "undid the last change",
}


def key_text(key: int) -> str:
    return key.to_bytes(8, signed=True).hex().translate(_TO_LETTERS)


def key_from(text: str) -> int:
    return int.from_bytes(bytes.fromhex(text.translate(_TO_HEX)), signed=True)


def amount(value: float | None, currency: str = "") -> str:
    """An amount with as many decimals as its currency has."""
    decimals = _DECIMALS.get(currency)
    if value is None:
        return ""
    return (
        f"{value:,.{2 if decimals is None else decimals}f}" if abs(value) < 1e12 else f"{value:.3g}"
    )


def round_amount(value: float) -> str:
    """A round amount, short enough for an axis."""
    for size, suffix in ((1e9, "bn"), (1e6, "m"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def duration(seconds: float) -> str:
    for unit_s, least, name in ((DAY, 2, "d"), (HOUR, 2, "h"), (MINUTE, 1, "min")):
        if seconds >= least * unit_s:
            return f"{seconds // unit_s:,.0f}\N{NO-BREAK SPACE}{name}"
    return f"{max(seconds, 0):.0f}\N{NO-BREAK SPACE}s"


def moment(epoch_s: float, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """A time in UTC."""
    try:
        return (_EPOCH + timedelta(seconds=epoch_s)).strftime(pattern)
    except OverflowError:
        return "out of range"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def field_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)


def heading(name: str) -> str:
    """A field's name or a reason's code, as a heading."""
    table, _, own = name.partition(".")
    name = own if table in TABLES and own else name
    words = name.replace("_", " ").replace(".", ": ").replace("rule:", "rule: ")
    first, space, rest = words.partition(" ")
    return (first.upper() if first in _ACRONYMS else first[:1].upper() + first[1:]) + space + rest


def deed(action: Record) -> str:
    """What an action did, to follow its analyst's name."""
    if action.kind != Kind.ASSIGN:
        for_an_alert = "" if action.analyst else " for a new alert"
        return _DEEDS[action.kind].format(action.detail) + for_an_alert
    if action.detail == action.analyst:
        return "took the case"
    return f"handed the case to {action.detail}" if action.detail else "released the case"


FILTERS: dict[str, Callable[..., object]] = {
    "key": key_text,
    "amount": amount,
    "duration": duration,
    "moment": moment,
    "counted": counted,
    "number": "{:,}".format,
    "round_amount": round_amount,
    "percent": lambda share: "–" if share is None else f"{share:.0%}",
    "field_value": field_value,
    "other_fields": other_fields,
    "heading": heading,
    "deed": deed,
}
