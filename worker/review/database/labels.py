"""Events' current labels, and the verdicts that wait to go to the feedback topic."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, delete, insert, select

from worker.review.database.events import Event
from worker.review.database.history import Record
from worker.review.database.tables import labels, verdicts
from worker.stream.feedback_format import LabelRecord

_KEYS_A_QUERY = 5000


class Origin(StrEnum):
    CASE = "case"
    """The decision on the event's case. Only such a label gives way to a later decision."""
    EVENT = "event"
    """An analyst marked this one event."""
    FEEDBACK = "feedback"
    """A verdict that reached the feedback topic from elsewhere."""
    CHARGEBACK = "chargeback"


class Label(NamedTuple):
    event_key: int
    fraud: bool
    origin: str
    known_ms: int
    stored_at: int
    analyst: str | None = None
    action_id: int | None = None


class Verdict(NamedTuple):
    """A new label, with the feedback record that tells the workers of it."""

    label: Label
    record: LabelRecord
    replaced: Label | None


def labels_of(db: Connection, event_keys: Sequence[int]) -> dict[int, Label]:
    found: dict[int, Label] = {}
    for first in range(0, len(event_keys), _KEYS_A_QUERY):
        wanted = labels.c.event_key.in_(event_keys[first : first + _KEYS_A_QUERY])
        found |= {row.event_key: Label(*row) for row in db.execute(select(labels).where(wanted))}
    return found


def put_labels(db: Connection, new: Sequence[Label]) -> None:
    """Set the labels of distinct events."""
    drop_labels(db, [label.event_key for label in new])
    if new:
        db.execute(insert(labels), [label._asdict() for label in new])


def drop_labels(db: Connection, event_keys: Sequence[int]) -> None:
    for first in range(0, len(event_keys), _KEYS_A_QUERY):
        wanted = labels.c.event_key.in_(event_keys[first : first + _KEYS_A_QUERY])
        db.execute(delete(labels).where(wanted))


def add_feedback(db: Connection, arrived: Sequence[Label]) -> None:
    """Take in labels from the feedback topic, where this page's own verdicts also come back.

    As in a worker, a label that disagrees wins unless it was known earlier. One that agrees adds
    something only if it is a chargeback.
    """
    current, changed = labels_of(db, [label.event_key for label in arrived]), {}
    for label in arrived:
        old = current.get(label.event_key)
        corrects = old and old.fraud != label.fraud and label.known_ms >= old.known_ms
        confirms = old and old.fraud == label.fraud and label.origin == Origin.CHARGEBACK
        if old is None or corrects or confirms:
            current[label.event_key] = changed[label.event_key] = label
    put_labels(db, list(changed.values()))


def verdict_on(event: Event, label: Label, replaced: Label | None) -> Verdict:
    fields = event.fields
    names: dict[str, Any] = {"card": fields.get("card"), "merchant": fields.get("merchant")}
    return dated(Verdict(label, LabelRecord(fields["id"], label.fraud, **names), replaced))


def dated(verdict: Verdict) -> Verdict:
    """Date a verdict after the label that it replaces, or the workers would ignore it."""
    label, record, replaced = verdict
    known_ms = max(label.known_ms, replaced.known_ms + 1 if replaced else 0)
    known_at = datetime.fromtimestamp(known_ms / 1000, UTC)
    record = msgspec.structs.replace(record, fraud=label.fraud, known_at=known_at)
    return Verdict(label._replace(known_ms=known_ms), record, replaced)


def give_verdicts(db: Connection, given: Iterable[Verdict], action_id: int, due_at: float) -> None:
    """Set the labels, and queue their records to be sent at `due_at`."""
    by_event = {verdict.label.event_key: verdict for verdict in given}
    put_labels(db, [verdict.label for verdict in by_event.values()])
    shared = {"action_id": action_id, "due_at": due_at, "sent": False}
    rows = [
        shared | {"event_key": key, "record": it.record, "replaced": _plain(it.replaced)}
        for key, it in by_event.items()
    ]
    if rows:
        db.execute(insert(verdicts), rows)


def verdicts_of(db: Connection, action_id: int) -> Sequence[Record]:
    return db.execute(select(verdicts).where(verdicts.c.action_id == action_id)).all()


def _plain(label: Label | None) -> dict[str, Any]:
    return label._asdict() if label else {}
