"""Choose the columns of a table of events, from whichever fields those events have."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from worker.review.database.case_file import Line
from worker.settings.fields import FIELDS

_SHOWN_APART = ("id", "time", "card", "amount", "currency")
_LEAST_EVENTS_TO_SHARE = 4


class Columns(NamedTuple):
    names: list[str]
    shared: dict[str, Any]
    """Fields that all the events have alike, which are shown once."""


def other_fields(event: dict[str, Any]) -> dict[str, Any]:
    """An event's fields that have no fixed place on the page. An object gives one for each key."""
    flat: dict[str, Any] = {}
    for name, value in event.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        elif name not in _SHOWN_APART:
            flat[name] = value
    return flat


def event_columns(lines: Sequence[Line]) -> Columns:
    events = [other_fields(line.event.fields) for line in lines]
    present = dict.fromkeys(name for event in events for name in event)
    names = [name for name in FIELDS if name in present]
    names += [name for name in present if name not in FIELDS]
    shared = {
        name: events[0][name]
        for name in names
        if len(events) >= _LEAST_EVENTS_TO_SHARE
        and all(name in event and event[name] == events[0].get(name) for event in events)
    }
    return Columns([name for name in names if name not in shared], shared)
