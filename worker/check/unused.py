"""Finds columns that the mapping ignores though they matter, and settings that have no effect."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from worker.arrays import Floats
from worker.check.guesses import CREDIT, Columns, codes_in, is_clock, is_money, words
from worker.check.proposal import literal
from worker.check.samples import Reading, Sample
from worker.errors import SetupError
from worker.events.extract.msgpack import FLOAT, INTEGER
from worker.events.extract.paths import alternatives, path_of, steps_of
from worker.settings.fields import FIELDS, TABLES
from worker.settings.input import InputSettings

_ZONE, _MARK, _AMOUNT = "a zone", "a debit or credit mark", "an amount"
_NAME_PATTERNS = {
    _ZONE: r"(^|_)(time_?zone|tz|utc_offset)(_|$)|^zone$",
    "a currency": r"(^|_)(currency|ccy|curr?)(_code)?$",
    "a label": r"fraud(?!_?score)|charge_?back|(^|_)(cbk|disputed?|labels?|class|target)$",
    "a part of the time": r"^(year|month|day|hour|minute)$",
}
_ZONE_VALUE = re.compile(
    r"(Africa|America|Asia|Australia|Europe|Pacific|Etc|US)/[\w/+-]+|UTC|GMT|(UTC|GMT)?[+-]\d\d:\d\d"
)
_ZONE_IN_TITLE = re.compile(r"[ (]([A-Z]{1,2}[SDE]T|(UTC|GMT)[+-][\d:]+)\)?$")
_WALL_CLOCK = re.compile(r"(^|[ T])\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?$", re.IGNORECASE)
_REFUND = re.compile(r"(?i)(.*[ _])?(refund|return|reversal)|credit( voucher)?|cr|crdt|haben|abono")
_SIDES = (("d", "c"), ("s", "h"), ("af", "bij"), ("out", "in"), ("-", "+"))
_MARK_NAME = re.compile(
    r"(^|_)(d[br]?_?cr?|d[ée]bit_?(or_)?cr[a-zé]*|cr?_?d[br]|credit_debit|sign|direction)(_|$)"
    r"|^(is_)?(refund|reversal)(_flag)?$"
)
_NO_MARK = re.compile(r"card_?([a-z]*$|\d)|(?<!re)fund|product|method|account|tender|country")
_NEVER_IDLE = {
    *FIELDS,
    *TABLES,
    "label",
    "features",
    "format",
    "registry",
    "registry_url",
    "tokens",
}


@dataclass(frozen=True, slots=True)
class Finding:
    text: str
    is_problem: bool = False
    remedy: dict[str, Any] = field(default_factory=dict)
    """Settings that put it right, where the sample shows which."""
    stops: bool = False
    """Whether wrong amounts would be scored, so that `backtest` and `send` refuse the file."""


def unused_columns(sample: Sample, settings: InputSettings, columns: Columns) -> Iterator[Finding]:
    """Report each ignored column that looks like a zone, an amount, a refund mark or the like.

    It is a problem, and not only a note, where the sample shows that events are misread.
    """
    spare = {path_of(steps): it for steps, it in unmapped(columns, settings).items()}
    kinds = {path: kind for path, it in spare.items() if (kind := _kind(_key(path), it))}
    amounts, beside = _beside_the_amounts(sample, settings, list(kinds))
    named: dict[str, list[str]] = defaultdict(list)
    for path, kind in kinds.items():
        problem = None
        if kind == _ZONE:
            problem = _unused_zone(path, spare[path], settings, columns)
        elif kind in (_AMOUNT, _MARK) and path in beside:
            check = _unused_amount if kind == _AMOUNT else _unused_mark
            problem = check(path, beside[path], amounts, settings)
        yield from [problem] if problem else ()
        named[kind] += [] if problem else [path]
    for kind, paths in named.items():
        if paths:
            yield Finding(f"Not used, though it looks like {kind}: {', '.join(paths)}.")
    for path in filter(_ZONE_IN_TITLE.search, settings.parts("time")):
        if "time_zone" not in settings.model_fields_set:
            yield Finding(f"{path} seems to name a zone, and is read as UTC: set input.time_zone.")


def unmapped(columns: Columns, settings: InputSettings) -> Columns:
    """Leave out the columns that the settings read."""
    used = {_key(it) for path in (*settings.paths(), settings.label) for it in alternatives(path)}
    return {steps: it for steps, it in columns.items() if words(steps) not in used}


def _key(path: str) -> str:
    return words(steps_of(path))


def _kind(name: str, values: list[Any]) -> str:
    if all(_ZONE_VALUE.fullmatch(str(it)) for it in values):
        return _ZONE
    # A card's funding is also called debit or credit, and CR is Costa Rica.
    codes = {it.lower() for it in codes_in(values)}
    is_tender = "credit" in codes and codes & {"prepaid", "cash"}
    if _credits(values) and not (is_tender or _NO_MARK.search(name)):
        return _MARK
    if _MARK_NAME.search(name) and len(set(map(str, values))) <= 2 and "." not in str(values[0]):
        return _MARK
    named = next((kind for kind, pattern in _NAME_PATTERNS.items() if re.search(pattern, name)), "")
    if named or is_money(name, values):
        return named or _AMOUNT
    return "a part of the time" if is_clock(values) else ""


def _credits(values: list[Any]) -> list[str]:
    """Pick the codes that mean money going back to the card."""
    codes = codes_in(values)
    for debit, credit in _SIDES:
        if {it.lower() for it in codes} == {debit, credit}:
            return [it for it in codes if it.lower() == credit]
    return list(filter(_REFUND.fullmatch, codes))


def _beside_the_amounts(
    sample: Sample, settings: InputSettings, paths: list[str]
) -> tuple[Floats, dict[str, list[str]]]:
    """Return each event's amount, NaN where it has none, and its text at each of the paths."""
    # A `skip` condition with no values skips nothing, but makes the reader fetch its path.
    skip = dict.fromkeys(paths, ()) | settings.skip
    if not paths or not (reading := _read(sample, settings, skip=skip, time="")):
        return np.empty(0), {}
    raw, events = reading.raw, reading.decoded.events
    bare = [
        row for row, it in raw.dropped.by_row.items() if getattr(it, "cause", "") == "no_amount"
    ]
    rows = np.append(events.text_row, bare).astype(np.int64)
    found = {it: raw.table[it].take(rows).tolist() for it in paths if it in raw.table}
    texts = {path: [str(it or "") for it in values] for path, values in found.items()}
    return np.append(events.amount, np.full(len(bare), np.nan)), texts


def _unused_zone(
    path: str, zones: list[Any], settings: InputSettings, columns: Columns
) -> Finding | None:
    parts = settings.parts("time")
    times = (it for steps, it in columns.items() if words(steps) in map(_key, parts))
    if not any(_WALL_CLOCK.search(str(it[0])) for it in times):
        return None
    names = set(map(str, zones))
    if names == {settings.time_zone}:
        return None
    text = f"The times are read as {settings.time_zone}, though {path} looks like their zone"
    if all(map(_ZONE_VALUE.fullmatch, names)):
        return _with_remedy(text, "time", [*parts, path])
    if "time_zone" in settings.model_fields_set and len(names) <= 2:  # Summer's and winter's.
        return None
    return Finding(f'{text}: set input.time_zone, with a name such as "Europe/Paris".', True)


def _unused_amount(
    path: str, texts: list[str], amounts: Floats, settings: InputSettings
) -> Finding | None:
    filled = np.array([bool(re.search("[1-9]", it)) for it in texts], np.bool_)
    if not filled.any() or (priced := np.abs(amounts) > 0)[filled].any():
        return None
    stops = bool((amounts[filled] == 0).any())  # A row without an amount is rejected, and counted.
    text = f"The amount is zero or absent wherever {path} has a value"
    if re.fullmatch(CREDIT, _key(path)) and priced.any() and not settings.refund_amount:
        return _with_remedy(f"{text}, and that looks like refunds", "refund_amount", path, stops)
    advice = "set input.amount or input.refund_amount to it, or leave those out with input.skip"
    return Finding(f"{text}: {advice}.", True, stops=stops)


def _unused_mark(
    path: str, texts: list[str], amounts: Floats, settings: InputSettings
) -> Finding | None:
    if "refunds" in settings.model_fields_set or len(set(texts)) < 2:
        return None
    marked = np.isin(texts, codes := _credits(texts))
    is_signed = (amounts[~marked] < 0).any() and not (amounts[marked] < 0).any()
    if is_signed or (codes and not (amounts[marked] > 0).any()):
        return None
    if not 0 < marked.mean() <= 0.5:  # To a merchant, a sale is a credit.
        advice = "give their value in input.refunds, or set that to {} if it doesn't"
        return Finding(f"{path} seems to mark refunds: {advice}.", True)
    text = f"Events whose {path} is {' or '.join(codes)} are read as purchases"
    text += ". If they are, set input.refunds to {}. If they are refunds"
    return _with_remedy(text, "refunds", {path: codes}, stops=True)


def _with_remedy(text: str, name: str, value: Any, stops: bool = False) -> Finding:
    return Finding(f"{text}: set input.{name} = {literal(value)}.", True, {name: value}, stops)


def idle_settings(sample: Sample, settings: InputSettings) -> Iterator[Finding]:
    """Report the settings that can be removed without changing how the sample is read."""
    if not (reading := _read(sample, settings)):
        return
    idle = [
        name
        for name, change in _omissions(settings)
        if (other := _read(sample, settings, **change)) and _outcome(other) == _outcome(reading)
    ]
    times = [reading.raw.table.get(it) for it in settings.parts("time")]
    epochs = any(it is not None and it.met and it.holds_only(INTEGER, FLOAT) for it in times)
    if epochs and "time_zone" in idle and "time_is_local" not in settings.model_fields_set:
        idle.remove("time_zone")
        yield Finding(
            "input.time_zone has no effect on times that are numbers: set input.time_is_local = "
            "true if they were taken from a local clock, as Debezium's can be, or else to false.",
            True,
        )
    if idle:
        yield Finding(f"Without effect on the sample: {', '.join(f'input.{it}' for it in idle)}.")


def _omissions(settings: InputSettings) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each setting or table entry that affects events, and the change that removes it."""
    for name in sorted(settings.model_fields_set - _NEVER_IDLE):
        value, default = getattr(settings, name), InputSettings.model_fields[name].default
        if isinstance(value, dict) and name != "minor_digits":
            for key in value:
                yield f"{name}.{key}", {name: {k: it for k, it in value.items() if k != key}}
        elif value != default and not name.startswith("card_secret"):
            yield name, {name: default}


def _outcome(reading: Reading) -> tuple[object, ...]:
    events = reading.decoded.events
    columns = [getattr(events, name) for name in (*FIELDS, "features", "quiet")]
    labels = [] if reading.labels is None else [reading.labels]
    return reading.decoded.rejected, [it.tobytes() for it in columns + labels]


def _read(sample: Sample, settings: InputSettings, **change: Any) -> Reading | None:
    """Read the sample with changed settings. Return None if they can't read it."""
    try:
        return sample.read(settings.model_copy(update=change))
    except SetupError:
        return None
