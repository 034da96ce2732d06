"""Finds the paths in sample records, and the wrappers around their events."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from worker.card_numbers import card_number_in
from worker.check.guesses import Columns, best_path
from worker.events.extract.paths import TOP, Steps, list_steps, path_of
from worker.settings.input import InputSettings

_DEEPEST = 8


def unwrapped(records: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Find the events or lists of events in the records, and the settings that lead to them."""
    if rows := _new_rows(records):
        return rows, {"envelope": "debezium"}
    steps: Steps = ()
    way = iter(_event_path(records))
    # A path can end at a list of events, but not go through it.
    while not (listed := any(isinstance(it, list) for it in records)) and (step := next(way, "")):
        records = [record.get(step) for record in records if isinstance(record, dict)]
        steps += (step,)
    return records, {"events": path_of(steps) or TOP} if steps or listed else {}


def events_in(records: list[Any], settings: InputSettings) -> list[Any]:
    """Take the events or lists of events from where the settings say that they are."""
    for step in list_steps(settings):
        records = [record.get(step) for record in records if isinstance(record, dict)]
    return _new_rows(records) if settings.envelope else records


def _new_rows(records: list[Any]) -> list[Any]:
    changes = [it.get("payload", it) for it in records if isinstance(it, dict)]
    return [it["after"] for it in changes if isinstance(it, dict) and {"op", "after"} <= it.keys()]


def _leaves(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """Yield each scalar with its path. The members of a list share the list's path."""
    if isinstance(value, list) and len(steps) < _DEEPEST:
        for member in value[:100]:
            yield from _leaves(member, steps) if isinstance(member, dict) else ()
    elif isinstance(value, dict) and value.keys() == {"scale", "value"}:
        yield steps, value  # A decimal that states its own scale.
    elif isinstance(value, dict) and len(steps) < _DEEPEST:
        for name, member in value.items():
            if name and not re.search(r'["\\\x00-\x1f]', name) and not card_number_in(name):
                yield from _leaves(member, (*steps, name))
    elif value not in (None, "") and not isinstance(value, dict | list):
        yield steps, value


def columns_of(records: list[Any]) -> Columns:
    columns: Columns = defaultdict(list)
    for record in records:
        for steps, value in _leaves(record):
            columns[steps].append(value)
    return dict(columns)


def _event_path(records: list[Any]) -> Steps:
    """Find the event: the innermost object with the amount and an id, or Connect's payload."""
    columns = columns_of(records)
    amount = best_path("amount", columns) or ()
    for depth in range(len(amount) - 1, 0, -1):
        inside = {it[depth:]: v for it, v in columns.items() if it[:depth] == amount[:depth]}
        if best_path("id", {steps: values for steps, values in inside.items() if len(steps) == 1}):
            return amount[:depth]
    wrapped = any(isinstance(it, dict) and it.keys() == {"schema", "payload"} for it in records)
    return ("payload",) if wrapped else ()
