"""Turn labels on alerts and cases into labels on their events, which is what workers join."""

import re
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from worker.errors import SetupError
from worker.settings import Settings
from worker.stream.feedback_format import LabelRecord
from worker.tools.read_alerts import read_alerts

_WHOLE_ID = re.compile(r"[0-9a-f]{24}")
_SHORT_CASE_ID = re.compile(r"[0-9a-f]{8}\*?")
"""As the table of `alerts` shows it."""


class AmbiguousId(SetupError):
    """The start of a case's id fits more than one case."""


def possible_names(labels: Sequence[LabelRecord]) -> set[str]:
    """Return the ids that look like an alert's or a case's. An event's own id may look the same.

    A short id counts only alone: among many events' ids, some would start a case's by chance.
    """
    ids = set(map(_id_of, labels))
    if len(labels) == 1 and _SHORT_CASE_ID.fullmatch(min(ids)):
        return ids
    return set(filter(_WHOLE_ID.fullmatch, ids))


def flagged_events(settings: Settings, names: set[str]) -> dict[str, list[str]]:
    """Search the alerts topic, and return the events' ids for each name of an alert or a case."""
    events: defaultdict[str, list[str]] = defaultdict(list)
    cases: defaultdict[str, set[str]] = defaultdict(set)
    own_ids = set()
    for alert in _alerts_with(settings, names):
        case, event = alert["case_id"], str(alert["event"].get("id"))
        own_ids |= names & {event}
        for name in names & {alert["alert_id"], case, case[:8], f"{case[:8]}*"}:
            events[name].append(event)
            cases[name].add(case)
    for name in events.keys() - own_ids:
        if len(cases[name]) > 1:
            raise AmbiguousId(
                f"{name} begins several cases: give {' or '.join(sorted(cases[name]))}."
            )
    return {name: ids for name, ids in events.items() if name not in own_ids}


def on_events(
    labels: Sequence[LabelRecord], events: Mapping[str, Collection[str]]
) -> list[LabelRecord]:
    """Replace each label on an alert or a case with one on each of its events.

    A label on one event overrules its case's, wherever it stands in the list.
    """
    spread = [(label, events.get(_id_of(label), [str(label.id)])) for label in labels]
    singled_out = {event for _, ids in spread if len(ids) == 1 for event in ids}
    relabelled = []
    for label, ids in spread:
        if len(ids) == 1:
            relabelled.append(replace(label, id=min(ids)))
        else:  # One card and one merchant needn't fit all of a case's events.
            bare = replace(label, card=None, merchant=None)
            relabelled += [replace(bare, id=event) for event in ids if event not in singled_out]
    return relabelled


def _alerts_with(settings: Settings, names: set[str]) -> Iterator[dict[str, Any]]:
    only = min(names).rstrip("*").encode() if len(names) == 1 else b""
    stop = threading.Event()
    for batch in read_alerts(settings, stop, from_start=True, follow=False, containing=only):
        yield from batch


def _id_of(label: LabelRecord) -> str:
    return str(label.id).strip()
