"""A mapping to paste, guessed from a sample."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from worker.check.guesses import Columns, best_path, guess_paths, words
from worker.events.cards import card_number_in
from worker.events.paths import TOP, Steps, path_of
from worker.settings.input import FIELDS, MAX_FEATURES

_DEEPEST = 8
_MOST_CODES = 12
_CODE = re.compile(r"[A-Za-z][A-Za-z_. -]{0,60}")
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


def propose(records: list[Any], *, tabular: bool) -> Proposal | None:
    """None if there are no records, or they are already as we expect them."""
    proposal = Proposal()
    records = [record for record in records if isinstance(record, dict | list)]
    events = _new_rows(records, proposal) or _events(records, proposal)
    columns = _columns(events)
    paths = guess_paths(columns)
    for name in (*FIELDS, "label") if tabular else FIELDS:
        if name in paths and paths[name] != (name,):
            proposal.settings[name] = paths[name][0] if tabular else path_of(paths[name])
        elif name not in paths and any(steps[0].lower() == name for steps in columns):
            proposal.settings[name] = ""
    if not proposal.settings and ("amount" in paths or any(it[0] == "features" for it in columns)):
        return None
    _add_clock(proposal, paths, columns)
    _add_approval(proposal, paths, columns)
    _add_numbers(proposal, paths, columns)
    if not tabular:
        proposal.hints += _filters(_columns(records), proposal.settings.get("events", ""))
    if columns and not paths and not proposal.settings:
        some = ", ".join(map(path_of, list(columns)[:20]))
        proposal.hints.append(f"Map these yourself, or write an input.function: {some}")
    return proposal if columns else None


def _leaves(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """The members of a list share its path."""
    if isinstance(value, list) and len(steps) < _DEEPEST:
        for member in value[:100]:
            yield from _leaves(member, steps) if isinstance(member, dict) else ()
    elif isinstance(value, dict) and len(steps) < _DEEPEST:
        for name, member in value.items():
            if name and not re.search(r'["\\\x00-\x1f]', name) and not card_number_in(name):
                yield from _leaves(member, (*steps, name))
    elif value not in (None, "") and not isinstance(value, dict | list):
        yield steps, value


def _columns(records: list[Any]) -> Columns:
    columns: Columns = defaultdict(list)
    for record in records:
        for steps, value in _leaves(record):
            columns[steps].append(value)
    return dict(columns)


def _new_rows(records: list[Any], proposal: Proposal) -> list[Any]:
    changes = [it.get("payload", it) for it in records if isinstance(it, dict)]
    rows = [it["after"] for it in changes if isinstance(it, dict) and {"op", "after"} <= it.keys()]
    if rows:
        proposal.settings["envelope"] = "debezium"
        scales = [
            value for steps, value in _leaves(records[0]) if steps[-2:] == ("parameters", "scale")
        ]
        if scales and str(scales[0]).isdecimal():
            proposal.settings["amount_scale"] = int(scales[0])
    return rows


def _events(records: list[Any], proposal: Proposal) -> list[Any]:
    """An event is the innermost object around the amount that has an id."""
    columns = _columns(records)
    amount = best_path("amount", columns) or ()
    for depth in range(len(amount) - 1, 0, -1):
        inside = {it[depth:]: v for it, v in columns.items() if it[:depth] == amount[:depth]}
        if best_path("id", {steps: values for steps, values in inside.items() if len(steps) == 1}):
            proposal.settings["events"] = path_of(amount[:depth])
            return _at(records, amount[:depth])
    if any(isinstance(record, list) for record in records):
        proposal.settings["events"] = TOP
    return records


def _at(values: list[Any], steps: Steps) -> list[Any]:
    for step in steps:
        values = [value.get(step) for value in values if isinstance(value, dict)]
    return values


def _add_clock(proposal: Proposal, paths: dict[str, Steps], columns: Columns) -> None:
    """A time of day needs the date beside it."""
    if "time" in paths and re.fullmatch(r"\d\d?:\d\d\D*[\d:.]*\D*", str(columns[paths["time"]][0])):
        dates = [steps for steps in columns if re.search("date|datum", words(steps))]
        if dates:
            proposal.settings["time"] = [path_of(dates[0]), path_of(paths["time"])]


def _add_approval(proposal: Proposal, paths: dict[str, Steps], columns: Columns) -> None:
    for steps, values in columns.items() if "approved" not in paths else ():
        refusals = [code for code in _codes(values) if _REFUSED.search(code)]
        if refusals and re.search("(status|state|result|outcome|decision)$", words(steps)):
            proposal.settings["approved"] = path_of(steps)
            proposal.settings["values"] = {"approved": dict.fromkeys(refusals, False) | {"*": True}}
            return


def _add_numbers(proposal: Proposal, paths: dict[str, Steps], columns: Columns) -> None:
    amounts = columns.get(paths.get("amount", ()), [])
    if amounts and all(type(amount) is int for amount in amounts):
        proposal.settings["amount_unit"] = "minor"
        proposal.remarks["amount_unit"] = "all are whole numbers; remove this unless they are cents"
    spare = {steps: values for steps, values in columns.items() if steps not in paths.values()}
    measured = [path_of(steps) for steps, values in spare.items() if any(map(_fractional, values))]
    if measured and "card" not in paths:
        proposal.settings["features"] = measured[:MAX_FEATURES]
    elif measured:
        proposal.hints.append(f"features = {_literal(measured[:MAX_FEATURES])}")
    if not amounts and not measured:
        proposal.hints.append("No amount was found. An event needs an amount or some features.")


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
        named = re.search(r"(^|event_|message_|transaction_)(type|kind)$", words(steps[-1:]))
        if named and steps[0] != "schema" and len(codes := _codes(values)) > 1:
            inside = events in ("", TOP) or path.startswith(f"{events}.")
            path = path.removeprefix(f"{events}.") if inside else f"{TOP}.{path}"
            yield f"keep = {_literal({path: codes})}  # list only those that are new purchases"
