"""Normalises text: codes, words for yes and no, and channels that mean card-not-present."""

import re
import unicodedata
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

import msgspec

from worker.events.limits import MAX_TEXT_BYTES
from worker.events.rejections import Reject
from worker.settings.fields import NAME_FIELDS, table_of

NULL_WORDS = ["", "null", "NULL", "Null", "None", "N/A", "n/a", "#N/A", r"\N"]
"""What an export writes in a cell that has no value."""

_BLANKS = "".join(map(chr, range(33)))
_YES_OR_NO = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_YES_OR_NO |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)
_FIELD_WORDS = {
    "approved": dict.fromkeys(("approved", "accepted", "authorized", "authorised"), True)
    | dict.fromkeys(("declined", "denied", "refused", "rejected"), False),
    "label": dict.fromkeys(("fraud", "fraudulent"), True)
    | dict.fromkeys(("legit", "legitimate", "genuine", "normal", "not fraud", "non-fraud"), False),
}
_REMOTE = re.compile(
    r"\b(online|e ?com+(erce)?|m ?commerce|internet|web|in ?app|moto|mail|(tele)?phone"
    r"|cnp|(card ?)?not ?present|(card ?)?on ?file|recurring|remote)\b"
)


def trimmed(text: str) -> str:
    return text.strip(_BLANKS)


def as_text(field: str, value: Any) -> str:
    """Convert a raw value to the text of a name or a code. It is empty for an absent value."""
    text = unlimited_text(field, value)
    if len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
        raise Reject("too_long", f"{field} is over {MAX_TEXT_BYTES} bytes long.")
    return text


def unlimited_text(field: str, value: Any) -> str:
    """Do as `as_text` does, for text of any length."""
    if value is None or isinstance(value, bool):
        return {None: "", True: "true", False: "false"}[value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, str | int):
        return trimmed(str(value))
    cause = f"bad_{table_of(field) or field}"
    if isinstance(value, dict | list):
        detail = f"{field} is an object or a list: set input.{field} to a path inside it."
        raise Reject(cause, detail)
    raise Reject(cause, f"{field} is neither text nor an exact whole number.")


def spelled(value: Any) -> Any:
    """Spell a time or a fraction as JSON would, so that it can be read as text."""
    fraction = isinstance(value, float) and not value.is_integer()
    return str(msgspec.to_builtins(value)) if fraction or isinstance(value, datetime) else value


def normal_form(field: str, text: str) -> str:
    """Return a code's standard spelling, such as USD for "usd" or 840. Names are unchanged."""
    if field not in NAME_FIELDS:
        text = unicodedata.normalize("NFKC", text)
    number = text.isascii() and text.isdigit()
    if field == "currency":
        return _currencies()[0].get(text.zfill(3), text) if number else text.upper().rstrip(".")
    if field == "country":
        return text.zfill(3) if number else text.upper()
    if field == "category":
        return text.zfill(4) if number else text
    return text.lower() if field == "channel" else text


def yes_or_no(field: str, text: str) -> bool | None:
    """Read a word as yes or no for this field, or return None if the word is not known."""
    return _YES_OR_NO.get(text.lower(), _FIELD_WORDS.get(field, {}).get(text.lower()))


@lru_cache(maxsize=1024)
def is_remote(channel: str) -> bool:
    """Tell whether a channel, in its normal form, says that the card was not present."""
    return bool(_REMOTE.search(re.sub(r"[\W_]+", " ", channel)))


def minor_digits(currency: str) -> int:
    """Return a currency's decimal places in ISO 4217, or 2 if it has none there."""
    return _currencies()[1].get(currency, 2)


@cache
def _currencies() -> tuple[dict[str, str], dict[str, int]]:
    from iso4217 import Currency

    codes = {f"{currency.number:03}": currency.code for currency in Currency}
    return codes, {it.code: it.exponent for it in Currency if it.exponent is not None}
