"""A mapping to paste, guessed from a sample."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from worker.check.guesses import Columns, guess_paths, words
from worker.check.structure import columns_of, declared_scale, unwrapped
from worker.events.numbers import looks_encoded
from worker.events.paths import TOP, Steps, path_of
from worker.settings.input import FIELDS, MAX_FEATURES

Origin = Literal["topic", "lines", "table"]

_MOST_CODES = 12
_CODE = re.compile(r"[A-Za-z][A-Za-z_. -]{0,60}")
_NEGATIVE = re.compile(r"^\D{0,4}[-−(]|\d-$")
_CLOCK = re.compile(r"\d\d?:\d\d\D*[\d:.]*\D*")
_KIND_OF_EVENT = re.compile(r"(^|event_|message_|transaction_)(type|kind)$|^event_code$")
_REFUSED = re.compile(r"declin|denied|refus|reject|fail", re.IGNORECASE)


@dataclass
class Proposal:
    settings: dict[str, Any] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    """On a setting that was a guess between two readings."""
    hints: list[str] = field(default_factory=list)
    """Lines that only the user can decide on."""

    def toml(self) -> str:
        lines = ["[input]"]
        for name, value in self.settings.items():
            remark = f"  # {self.remarks[name]}" if name in self.remarks else ""
            lines.append(f"{name} = {_literal(value)}{remark}")
        return "\n".join([*lines, *(f"# {hint}" for hint in self.hints)])


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{_literal(key)} = {_literal(inner)}" for key, inner in value.items())
        return "{ " + ", ".join(members) + " }"
    return json.dumps(value, ensure_ascii=False)


def propose(records: list[Any], origin: Origin) -> Proposal | None:
    """None if there are no records, or they are already as we expect them."""
    records = [record for record in records if isinstance(record, dict | list)]
    events, settings = unwrapped(records)
    proposal, columns = Proposal(settings), columns_of(events)
    paths = guess_paths(columns)
    _add_paths(proposal, paths, columns, origin)
    if not proposal.settings and ("amount" in paths or any(it[0] == "features" for it in columns)):
        return None
    _add_clock(proposal, paths, columns)
    _add_approval(proposal, paths, columns)
    if amount := paths.get("amount"):
        schema = records[0].get("schema") if isinstance(records[0], dict) else None
        _add_amount(proposal, columns[amount], declared_scale(schema, amount[-1]))
        if words(amount) == "debit" and len(columns[amount]) < len(records):
            proposal.settings["skip"] = {path_of(amount): ""}
    _add_features(proposal, paths, columns)
    if origin != "table":
        proposal.hints += _filters(columns_of(records), proposal.settings.get("events", ""))
    if columns and not paths and not proposal.settings:
        some = ", ".join(map(path_of, list(columns)[:20]))
        proposal.hints.append(f"Map these yourself, or write an input.function: {some}")
    return proposal if columns else None


def _add_paths(
    proposal: Proposal, paths: dict[str, Steps], columns: Columns, origin: Origin
) -> None:
    for name in FIELDS if origin == "topic" else (*FIELDS, "label"):
        if name in paths and paths[name] != (name,):
            proposal.settings[name] = paths[name][0] if origin == "table" else path_of(paths[name])
        elif name not in paths and any(steps[0].lower() == name for steps in columns):
            proposal.settings[name] = ""


def _add_clock(proposal: Proposal, paths: dict[str, Steps], columns: Columns) -> None:
    """A time of day needs the date beside it."""
    clocks = [steps for steps, values in columns.items() if _CLOCK.fullmatch(str(values[0]))]
    dates = [steps for steps in columns if re.search("date|datum|tag$", words(steps))]
    time = paths.get("time")
    if time in clocks and dates:
        proposal.settings["time"] = [path_of(dates[0]), path_of(time)]
    elif time in dates and clocks and ":" not in str(columns[time][0]):
        proposal.settings["time"] = [path_of(time), path_of(clocks[0])]


def _add_approval(proposal: Proposal, paths: dict[str, Steps], columns: Columns) -> None:
    for steps, values in columns.items() if "approved" not in paths else ():
        refusals = [code for code in _codes(values) if _REFUSED.search(code)]
        if refusals and re.search("(status|state|result|outcome|decision)$", words(steps)):
            proposal.settings["approved"] = path_of(steps)
            proposal.settings["values"] = {"approved": dict.fromkeys(refusals, False) | {"*": True}}
            return


def _add_amount(proposal: Proposal, amounts: list[Any], scale: int | None) -> None:
    if any(map(looks_encoded, amounts)):
        proposal.settings["amount_scale"] = 2 if scale is None else scale
        if scale is None:
            proposal.remarks["amount_scale"] = "a guess: give the column's decimal places"
    elif all(type(amount) is int for amount in amounts):
        proposal.settings["amount_unit"] = "minor"
        proposal.remarks["amount_unit"] = "all are whole numbers; remove this unless they are cents"
    if 2 * sum(bool(_NEGATIVE.search(str(amount))) for amount in amounts) > len(amounts):
        proposal.settings["purchases"] = "negative"


def _add_features(proposal: Proposal, paths: dict[str, Steps], columns: Columns) -> None:
    spare = {steps: values for steps, values in columns.items() if steps not in paths.values()}
    measured = [path_of(steps) for steps, values in spare.items() if any(map(_fractional, values))]
    if measured and "card" not in paths:
        proposal.settings["features"] = measured[:MAX_FEATURES]
    elif measured:
        proposal.hints.append(f"features = {_literal(measured[:MAX_FEATURES])}")
    if "amount" not in paths and not measured:
        proposal.hints.append("No amount was found. An event needs an amount or some features.")
    elif "card" not in paths:
        proposal.hints.append("No card was found. With one, events are judged by its history.")


def _fractional(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(r"-?\d*\.\d+(e-?\d+)?", value.strip(), re.IGNORECASE))
    return isinstance(value, float) and not value.is_integer()


def _codes(values: list[Any]) -> list[str]:
    codes = sorted(set(map(str, values)))
    return codes if len(codes) <= _MOST_CODES and all(map(_CODE.fullmatch, codes)) else []


def _filters(columns: Columns, events: str) -> Iterator[str]:
    for steps, values in columns.items():
        path = path_of(steps)
        named = _KIND_OF_EVENT.search(words(steps[-1:]))
        if named and steps[0] != "schema" and len(codes := _codes(values)) > 1:
            inside = events in ("", TOP) or path.startswith(f"{events}.")
            path = path.removeprefix(f"{events}.") if inside else f"{TOP}.{path}"
            yield f"keep = {_literal({path: codes})}  # list only those that are new purchases"
