"""Proposes `[input]` settings from a sample, ready to paste."""

import json
import re
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from worker.check.declared import guess_declared, other_codes
from worker.check.guesses import (
    Columns,
    best_path,
    codes_in,
    guess_paths,
    is_clock,
    is_money,
    words,
)
from worker.check.structure import columns_of, unwrapped
from worker.events.extract.paths import TOP, Steps, path_of
from worker.events.mapping.numbers import looks_encoded
from worker.events.plausibility import likelier_reading
from worker.settings.fields import FIELDS
from worker.settings.input import MAX_FEATURES

Origin = Literal["topic", "lines", "table"]

_NEGATIVE = re.compile(r"^\D{0,4}[-−(]|\d-$")
_KIND_OF_EVENT = re.compile(r"(^|event_|message_|transaction_)(type|kind)$|^event_code$")
_NEW_PURCHASE = re.compile(
    r"(.*authori[sz]ation|.*payment|charge)[._]created|authori[sz]ation", re.I
)
_REFUSED = re.compile(r"declin|denied|refus|reject|fail", re.IGNORECASE)


@dataclass
class Proposal:
    settings: dict[str, Any] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    """A comment for each setting that was a guess between two readings."""
    hints: list[str] = field(default_factory=list)
    """Commented-out lines, for choices that only the user can make."""

    def toml(self) -> str:
        lines = ["[input]"]
        for name, value in self.settings.items():
            remark = f"  # {self.remarks[name]}" if name in self.remarks else ""
            lines.append(f"{name} = {literal(value)}{remark}")
        return "\n".join([*lines, *(f"# {hint}" for hint in self.hints)])


def literal(value: Any) -> str:
    """Write a value as TOML."""
    if isinstance(value, dict):
        members = (f"{literal(key)} = {literal(inner)}" for key, inner in value.items())
        return "{ " + ", ".join(members) + " }"
    return json.dumps(value, ensure_ascii=False)


def propose(records: list[Any], origin: Origin) -> Proposal | None:
    """Guess the settings. Return None if there are no records, or the defaults already fit them."""
    records = [record for record in records if isinstance(record, dict | list)]
    events, settings = unwrapped(records)
    proposal, columns = Proposal(settings), columns_of(events)
    paths = guess_paths(columns)
    _add_paths(proposal, paths, columns, origin)
    described = any(isinstance(it, dict) and "schema" in it for it in records)
    _add_time(proposal, paths, columns, described=described)
    is_ours = proposal.settings.keys() <= {"time_unit", "time_format"}
    if is_ours and ("amount" in paths or any(it[0] == "features" for it in columns)):
        return None
    _add_owner(proposal, paths, columns)
    _add_approval(proposal, paths, columns)
    if amount := paths.get("amount"):
        _add_amount(proposal, words(amount), columns[amount], described=described)
    declared = _add_declared(proposal, paths, columns, origin)
    _add_features(proposal, paths, {it: v for it, v in columns.items() if it not in declared})
    if origin != "table":
        _add_filters(proposal, columns_of(records))
    if columns and not paths and not proposal.settings:
        some = ", ".join(map(path_of, list(columns)[:20]))
        proposal.hints.append(f"Map these yourself, or write an input.function: {some}")
    return proposal if columns else None


def _add_paths(
    proposal: Proposal, paths: dict[str, Steps], columns: Columns, origin: Origin
) -> None:
    for name in FIELDS if origin == "topic" else (*FIELDS, "label"):
        if name in paths and paths[name] != (name,):
            proposal.settings[name] = _path(paths[name], origin)
        elif name not in paths and any(steps[0].lower() == name for steps in columns):
            proposal.settings[name] = ""


def _add_time(
    proposal: Proposal, paths: dict[str, Steps], columns: Columns, *, described: bool
) -> None:
    """Join a time of day to its date, or propose a unit or a format for a numeric time."""
    named = {words(steps): steps for steps in columns}
    clocks = [steps for steps, values in columns.items() if is_clock(values)]
    if (own := paths.get("time")) and own not in clocks and words(own).endswith("time"):
        clocks += [own] * (len(str(columns[own][-1])) <= len("235959"))
    dated = best_path("time", {steps: it for steps, it in columns.items() if steps not in clocks})
    date = [dated] if dated else [named[it] for it in ("year", "month", "day") if it in named]
    if dated and ":" in str(columns[dated][0]).removesuffix(" 00:00:00"):
        clocks = []
    if len(parts := [*date, *clocks[:1]]) > 1 and len(date) in (1, 3):
        proposal.settings["time"] = list(map(path_of, parts))
    elif (only := dated or own) and not described:
        proposal.settings |= {"time": path_of(only)} if only != own else {}
        for name, value in likelier_reading(columns[only], time.time()).items():
            proposal.settings[name] = value
            proposal.remarks[name] = "a guess: compare the times below with the raw values"


def _add_owner(proposal: Proposal, paths: dict[str, Steps], columns: Columns) -> None:
    """Join the card to its owner where cards are numbered 0, 1, 2 within each owner."""
    card = paths.get("card")
    owner = best_path("card", {steps: it for steps, it in columns.items() if steps != card})
    if card and owner and all(len(str(it)) == 1 for it in columns[card]):
        proposal.settings["card"] = [path_of(owner), path_of(card)]


def _add_approval(proposal: Proposal, paths: dict[str, Steps], columns: Columns) -> None:
    for steps, values in columns.items() if "approved" not in paths else ():
        refusals = [code for code in codes_in(values) if _REFUSED.search(code)]
        if refusals and re.search("(status|state|result|outcome|decision)$", words(steps)):
            proposal.settings["approved"] = path_of(steps)
            proposal.settings["values"] = {"approved": dict.fromkeys(refusals, False) | {"*": True}}
            return


def _add_amount(proposal: Proposal, name: str, amounts: list[Any], *, described: bool) -> None:
    """Propose the amount's scale, unit and sign.

    A record that is `described` by a Kafka Connect schema states its own decimal places.
    """
    if any(map(looks_encoded, amounts)) and not described:
        proposal.settings["amount_scale"] = 2
        proposal.remarks["amount_scale"] = "a guess: give the column's decimal places"
    elif name.endswith(("cents", "minor")) or all(type(amount) is int for amount in amounts):
        proposal.settings["amount_unit"] = "minor"
        proposal.remarks["amount_unit"] = "all are whole numbers; remove this unless they are cents"
        if proposal.settings.get("events") == "data.object":
            proposal.settings["minor_digits"] = {"ISK": 2, "UGX": 2, "MGA": 0}
            proposal.remarks["minor_digits"] = "as Stripe has them; remove this for others"
    if 2 * sum(bool(_NEGATIVE.search(str(amount))) for amount in amounts) > len(amounts):
        proposal.settings["purchases"] = "negative"


def _add_declared(
    proposal: Proposal, paths: dict[str, Steps], columns: Columns, origin: Origin
) -> set[Steps]:
    """Propose entities, codes and details, and return their paths."""
    approval = proposal.settings.get("approved")
    spare = {
        steps: values
        for steps, values in columns.items()
        if steps not in paths.values() and path_of(steps) != approval
    }
    tables = guess_declared(spare)
    for table, named in tables.items():
        proposal.settings[table] = {name: _path(it, origin) for name, it in named.items()}
    used = {steps for named in tables.values() for steps in named.values()}
    if others := [_path(it, origin) for it in other_codes(spare) if it not in used]:
        some = ", ".join(others[:20])
        proposal.hints.append(f"These could be codes, if known when a payment is made: {some}")
    return used


def _path(steps: Steps, origin: Origin) -> str:
    return steps[0] if origin == "table" else path_of(steps)


def _add_features(proposal: Proposal, paths: dict[str, Steps], columns: Columns) -> None:
    spare = {steps: values for steps, values in columns.items() if steps not in paths.values()}
    numbers = {steps: values for steps, values in spare.items() if any(map(_fractional, values))}
    money = [it for it in numbers if "amount" in paths and is_money(words(it), numbers[it])]
    measured = [path_of(steps) for steps in numbers if steps not in money]
    if measured and "card" not in paths:
        proposal.settings["features"] = measured[:MAX_FEATURES]
    elif measured:
        proposal.hints.append(f"features = {literal(measured[:MAX_FEATURES])}")
    if "amount" not in paths and not measured:
        proposal.hints.append("No amount was found. An event needs an amount or some features.")
    elif "card" not in paths:
        proposal.hints.append("No card was found. With one, events are judged by its history.")


def _fractional(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(r"-?\d*\.\d+(e-?\d+)?", value.strip(), re.IGNORECASE))
    return isinstance(value, float) and not value.is_integer()


def _add_filters(proposal: Proposal, columns: Columns) -> None:
    events = proposal.settings.get("events", "")
    for steps, values in columns.items():
        path = path_of(steps)
        named = _KIND_OF_EVENT.search(words(steps[-1:]))
        if named and steps[0] != "schema" and len(codes := codes_in(values)) > 1:
            inside = events in ("", TOP) or path.startswith(f"{events}.")
            path = path.removeprefix(f"{events}.") if inside else f"{TOP}.{path}"
            remark = f"list those that are new purchases or refunds, of {', '.join(codes)}"
            if (
                new := list(filter(_NEW_PURCHASE.fullmatch, codes))
            ) and "keep" not in proposal.settings:
                refunds = [code for code in codes if "refund" in code.lower()]
                proposal.settings["keep"], proposal.remarks["keep"] = {path: new + refunds}, remark
            else:
                proposal.hints.append(f"keep = {literal({path: codes})}  # {remark}")
