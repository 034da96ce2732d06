"""Guesses entities, codes and details from a sample, and reviews those that are declared."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from worker.check.guesses import ANY, SELLER, Columns, codes_in, words
from worker.events.batch import EventBatch
from worker.events.extract.paths import Steps
from worker.settings.fields import TABLES
from worker.settings.input import DECLARED_NAME, MAX_DECLARED, RESERVED_NAMES, InputSettings

_ID = "(_?(id|token|uuid|hash|fingerprint))?"
_RESULT = "(_(check|result|response|match|status|code|verification|outcome|indicator))"
_BUYERS = f"(?!.*{SELLER}){ANY}"
_SECURITY_CODE = "(cvv|cvc|cv|csc|security_code)_?2?"
_MOST_CODES = 100
_FEW_VALUES = 12
_ENOUGH_EVENTS = 200

# For each table, the names to propose, and the pattern of a whole path in lower-case words.
_PATTERNS = {
    "entities": {
        "device": f"{_BUYERS}device(_?info)?{_ID}",
        "ip": f"{_BUYERS}(ip(v[46])?(_?addr(ess)?)?|remote_addr)",
        "email": f"{_BUYERS}e_?mail(_?address)?{_ID}",
        "phone": f"{_BUYERS}(phone|telephone|msisdn)(_?number)?{_ID}",
        "account": f"(account|customer|cardholder|user|shopper)({_ID}|_reference)",
        "terminal": f"{ANY}terminal{_ID}",
    },
    "codes": {
        "cvv": f"{ANY}{_SECURITY_CODE}{_RESULT}*",
        "avs": f"{ANY}(avs{_RESULT}*|address(_line1|_postal_code)?{_RESULT}+)",
        "expiry": f"{ANY}expiry_(check|result|match)",
        "three_ds": f"{ANY}(three_?d_?s(ecure)?|3_?ds(ecure)?|eci){_RESULT}*",
        "entry_mode": f"{ANY}entry_mode",
        "response": f"{ANY}(response|decline)_(code|reason)",
        "wallet": f"{ANY}wallet(_type|_provider)?",
        "network": "(card_)?(network|brand|scheme)",
        "funding": f"{ANY}(funding|card_type)",
        "device_type": f"{ANY}device_?type",
        "email_domain": f"{ANY}e_?mail_?domain",
    },
    "details": {
        "merchant_name": f"{ANY}{SELLER}(_data|_info)?_?name",
        "merchant_city": f"{ANY}{SELLER}_{ANY}city",
        "description": f"{ANY}(description|descriptor)",
    },
}


def _is_security_code(name: str, values: list[Any]) -> bool:
    """Tell whether a column holds the card's own CVV, and not the result of checking it."""
    digits = sum(bool(re.fullmatch(r"\d{3,4}", str(it))) for it in values)
    return bool(re.search(rf"(^|_){_SECURITY_CODE}(_|$)", name)) and 2 * digits > len(values)


def _suits_an_entity(name: str, values: list[Any]) -> bool:
    # A column called "customer" may hold people's names.
    named = not re.search("device|phone", name) and any(" " in str(it).strip() for it in values)
    return not named and not any(isinstance(it, bool | dict) for it in values)


def _suits_a_code(name: str, values: list[Any]) -> bool:
    return len(set(map(str, values))) <= _MOST_CODES and not _is_security_code(name, values)


_SUITS: dict[str, Callable[[str, list[Any]], bool]] = {
    "entities": _suits_an_entity,
    "codes": _suits_a_code,
    "details": lambda _, values: all(isinstance(it, str) for it in values),
}


def guess_declared(columns: Columns) -> dict[str, dict[str, Steps]]:
    """Guess the three tables from columns that nothing else uses, leaving out an empty table."""
    left, taken = dict(columns), set(RESERVED_NAMES)
    tables: dict[str, dict[str, Steps]] = {}
    for table in TABLES:
        for name, steps in _candidates(table, dict(left)):
            has_room = len(tables.get(table, ())) < MAX_DECLARED[table]
            if has_room and name not in taken and steps in left:
                tables.setdefault(table, {})[name] = steps
                taken.add(name)
                del left[steps]
    return tables


def _candidates(table: str, columns: Columns) -> Iterator[tuple[str, Steps]]:
    """Yield the members of an object named as the table is, then the paths with known names."""
    fullest_first = sorted(columns, key=lambda steps: -len(columns[steps]))
    named = {it: words(it) for it in fullest_first if _SUITS[table](words(it), columns[it])}
    for steps in named:
        if steps[:-1] == (table,) and DECLARED_NAME.fullmatch(steps[-1]):
            yield steps[-1], steps
    for name, pattern in _PATTERNS[table].items():
        fitting = (it for it, spelled in named.items() if re.fullmatch(pattern, spelled))
        yield from ((name, it) for it in fitting if it[0] == table or it[0] not in TABLES)


def other_codes(columns: Columns) -> list[Steps]:
    """List the columns of a few repeated words, whose meaning only the user knows."""
    counts = ((steps, len(codes_in(it)), len(it)) for steps, it in columns.items())
    return [steps for steps, different, count in counts if 1 < different <= count / 10]


def exposed_codes(events: EventBatch, settings: InputSettings) -> Iterator[str]:
    """Describe each declared field that would put the card's CVV in alerts."""
    for field in events.declared:
        name = words((field, *settings.parts(field)))
        if _is_security_code(name, list(filter(None, events.texts(field)))):
            yield f"input.{field} looks like the CVV itself, which alerts would show: remove it."


def misplaced(events: EventBatch, settings: InputSettings) -> Iterator[str]:
    """Describe each entity or code whose values suggest another table, or a placeholder."""
    for field in settings.declared("entities", "codes"):
        counts = Counter(filter(None, events.texts(field)))
        if (total := counts.total()) < _ENOUGH_EVENTS:
            continue
        ((commonest, most),) = counts.most_common(1)
        if field.startswith("codes."):
            if len(counts) > max(_MOST_CODES, total / 4):
                yield f"{field} has {len(counts):,} values: it may suit entities or details better."
        elif len(counts) <= _FEW_VALUES:
            yield f"{field} has few values, {len(counts)} in all: it may suit codes better."
        elif 2 * most > total:
            yield (
                f"{most / total:.0%} of {field} is {commonest[:40]}: if that is a default or your "
                "own proxy, it says nothing of who paid."
            )
