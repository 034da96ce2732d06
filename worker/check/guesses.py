"""Guesses which path of a record holds each input field, from its name and its values."""

import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

from worker.events.extract.paths import Steps
from worker.settings.fields import FIELDS

Columns = dict[Steps, list[Any]]
"""The values at each path, without the absent ones."""

_PAYMENT = "(transaction|trans|txn|tx|authori[sz]ation|auth|payment|psp)"
_NUMBER = "(id|token|num|number|no|ref|reference|uuid|hash|fingerprint)"
SELLER = "(merchant|card_acceptor|acceptor|store|shop|seller|vendor|supplier|payee)"
ANY = "(.+_)?"
_WRITTEN_NUMBER = r"\d|^[\w+/]{2}[\w+/=]{2}$|=$"  # Or a decimal in base64.
_DEBIT = f"{ANY}(debits?|withdrawals?|(paid|money)_out|outflow|soll)(_.+)?"
CREDIT = f"{ANY}(credits?|deposits?|refunds?|(paid|money)_in|inflow|haben)(_.+)?"
_UNRELATED = "birth|dob|expir|score|risk"
_SUM = "amount|amt|value|total|price|sum|gross|net|betrag|umsatz|bedrag|montant|import[eo]|valor"
_EXTRA = re.compile(r"(^|_)(net|fees?|tax|vat|tip|shipping|discounts?|refunded|balance|limit)(_|$)")
_CENTS = re.compile(r"\D{0,5}\d+([,. ]\d{3})*[.,]\d\d\D{0,5}")
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}([ T].*)?")
_CLOCK = re.compile(r"\d\d?:\d\d\D*[\d:.]*\D*")
_CODE = re.compile(r"[A-Za-z][A-Za-z_. -]{0,60}|[+-]")
_ZEROS = {"0", "0.0", "0.00", "0,00"}
_MOST_CODES = 12

# Each field's names, best first, as patterns for a whole path in lower-case words.
_PATTERNS: dict[str, tuple[str, ...]] = {
    "amount": (
        "amount|amount_value",
        f"{ANY}(billing|billed|cardholder|requested)_{ANY}(amount|amt)(_value)?",
        "(amount|total)_(paid|collected|charged)",
        f"{ANY}(amount|amt)(_(value|minor|cents|units|micros|[a-z]{{3}}))?",
        f"{ANY}({_SUM})(_[a-z]{{3}})?",
        _DEBIT,
        f"{ANY}({_SUM})_.+",
    ),
    "id": ("id", f"{ANY}{_PAYMENT}_?{_NUMBER}", "token|uuid|reference|ref|(event|order)_id"),
    "time": (
        "time",
        f"{ANY}{_PAYMENT}_?(date_?time|time|timestamp|date_trans_time)(_utc)?",
        "(authori[sz]ed|occurred|event)_(at|on|time|timestamp|date)",
        "timestamp|date_?time|ts|ts_.s|created|(created|creation|processed)_(at|on|time|date)",
        f"{ANY}{_PAYMENT}_?date|date|datum|buchungstag",
        f"{ANY}(timestamp|datetime|time|date|at|ts)",
        f"(?!.*({_UNRELATED})){ANY}(timestamp|datetime|date|datum|fecha)_.+",
    ),
    "card": (
        "card",
        f"{ANY}(card|cc|payment_instrument)_?{_NUMBER}",
        f"{ANY}(pan(_token|_hash)?|kartennummer)",
        f"{ANY}(card|source|instrument)_fingerprint|additional_data_alias",
        f"(account|customer|cardholder|user|client)(_?{_NUMBER})?",
    ),
    "currency": (
        "(amount_)?(currency|ccy)(_code)?",
        f"{ANY}(currency|ccy|curr?|w(ae|ä)hrung)(_code)?",
    ),
    "merchant": (
        "merchant",
        f"{ANY}{SELLER}(_data|_info)?_?(id|mid|network_id|merchant_id|token|number)|mid",
        f"{ANY}{SELLER}(_data|_info)?(_?name)?",
        f"{ANY}terminal(_?id)?|merchant_account(_code)?",
        "description|descriptor",
    ),
    "category": (f"{ANY}(mcc(_code)?|category_code)", "category", f"{ANY}category"),
    "country": ("country", f"{ANY}{SELLER}_{ANY}country(_code)?(_alpha.)?", "country_code"),
    "channel": (
        "channel",
        f"{ANY}(channel|authori[sz]ation_method|processing_type|shopper_interaction)",
        f"{ANY}(entry_mode(_pan)?|use_chip)",
    ),
    "approved": ("approved", "(is|was)_(approved|authori[sz]ed)|authori[sz]ed|success"),
    "bin": ("bin", f"{ANY}(bin|iin|first_?(6|six))"),
    "lat": ("lat", f"{ANY}(merch|{SELLER})_{ANY}lat(itude)?", "(location_)?lat(itude)?"),
    "lon": ("lon", f"{ANY}(merch|{SELLER})_{ANY}(lng|long?|longitude)", "lng|long|longitude"),
    "label": ("label", f"{ANY}(is_?)?fraud(ulent|_flag|_label)?", "class|target"),
}
# A field with no patterns above is found by its own name, alone or at the end of a path.
_PATTERNS |= {name: (name, f"{ANY}{name}") for name in FIELDS if name not in _PATTERNS}


def words(steps: Steps) -> str:
    """Spell a path as lower-case words joined by "_": cardAcceptor.MCC is card_acceptor_mcc."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", "_".join(steps))
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def _has_digits(values: list[Any]) -> bool:
    def fits(value: Any) -> bool:
        if isinstance(value, int | float | Decimal | date | bytes):
            return not isinstance(value, bool)
        return bool(re.search(_WRITTEN_NUMBER, str(value)))

    return 2 * sum(map(fits, values)) > len(values)


def is_money(name: str, values: list[Any]) -> bool:
    """Tell whether a column is named or written like an amount, and holds more than zeros."""
    texts = list(map(str, values))
    named = re.fullmatch(f"{ANY}({_SUM})(_.+)?|{_DEBIT}|{CREDIT}", name) and _has_digits(values)
    written = isinstance(values[0], str) and all(map(_CENTS.fullmatch, texts))
    return bool(named or written) and any(re.search("[1-9]", it) for it in texts)


def _mostly(form: re.Pattern[str], values: list[Any]) -> bool:
    return 2 * sum(bool(form.fullmatch(str(value))) for value in values) > len(values)


def is_clock(values: list[Any]) -> bool:
    return _mostly(_CLOCK, values)


def codes_in(values: list[Any]) -> list[str]:
    """List a column's distinct values if they are a few words, and otherwise nothing."""
    codes = sorted({str(value).strip() for value in values} - {""})
    return codes if len(codes) <= _MOST_CODES and all(map(_CODE.fullmatch, codes)) else []


def _mostly_different(values: list[Any]) -> bool:
    return 2 * len(set(map(str, values))) >= len(values)


def _two_valued(values: list[Any]) -> bool:
    return len({str(value).strip().lower() for value in values}) <= 2


_VALUE_TESTS: dict[str, Callable[[list[Any]], bool]] = {
    "amount": _has_digits,
    "time": _has_digits,
    "card": lambda values: not _CENTS.fullmatch(str(values[0])),
    "id": _mostly_different,
    "label": _two_valued,
}


def best_path(field: str, columns: Columns) -> Steps | None:
    """Pick a field's likeliest path: one that most records fill, then by name, then shallowest."""
    fullest = max(map(len, columns.values()), default=0)
    suits = _VALUE_TESTS.get(field, bool)
    ranked = [
        (
            _is_extra(field, steps, values),
            2 * len(values) < fullest,
            rank,
            len(steps),
            order,
            steps,
        )
        for order, (steps, values) in enumerate(columns.items())
        for rank, pattern in enumerate(_PATTERNS[field])
        if re.fullmatch(pattern, words(steps)) and suits(values)
    ]
    return min(ranked)[-1] if ranked else None


def _is_extra(field: str, steps: Steps, values: list[Any]) -> bool:
    """Tell whether a candidate for the amount is all zeros, a fee or tax, or a credit column."""
    name = words(steps)
    aside = _EXTRA.search(name) or re.fullmatch(CREDIT, name) or set(map(str, values)) <= _ZEROS
    return field == "amount" and bool(aside)


def _is_other_currency(currency: Steps, amount: Steps, columns: Columns) -> bool:
    """Tell whether this is another amount's currency, as Original Currency beside Billed Amount."""
    owner = re.fullmatch(r"(.+_)(currency|ccy|curr?)(_code)?", words(currency))
    if not owner or words(amount).startswith(owner[1]):
        return False
    return any(re.match(f"{owner[1]}{ANY}({_SUM})", words(steps)) for steps in columns)


def guess_paths(columns: Columns) -> dict[str, Steps]:
    """Guess a path for each field, using none twice. A wrapper around all paths is ignored."""
    if len(tops := {steps[:1] for steps in columns}) == 1 and min(map(len, columns)) > 1:
        inner = guess_paths({steps[1:]: values for steps, values in columns.items()})
        return {field: (*min(tops), *steps) for field, steps in inner.items()}
    left, paths = dict(columns), {}
    for field in _PATTERNS:
        if (steps := best_path(field, left)) is not None:
            paths[field] = steps
            del left[steps]
        if field == "amount" and steps:
            left = {it: v for it, v in left.items() if not _is_other_currency(it, steps, columns)}
    # If only one column is written like an amount or a date, take it, whatever its name.
    for field, form in (("amount", _CENTS), ("time", _DATE)):
        fits = [it for it, values in left.items() if _mostly(form, values)]
        if field not in paths and len(fits) == 1 and not re.search(_UNRELATED, words(fits[0])):
            paths[field] = fits[0]
    return paths
