"""What an analyst can do: assign a case, add a note, give verdicts, and undo."""

import re
from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import Connection, delete, select, update

from worker.card_numbers import redacted, stars
from worker.review.database.events import ID_CUT, Event, find_event
from worker.review.database.history import Kind, Record, find_action, last_change, record_action
from worker.review.database.labels import (
    Label,
    Origin,
    Verdict,
    dated,
    drop_labels,
    give_verdicts,
    labels_of,
    put_labels,
    verdict_on,
    verdicts_of,
)
from worker.review.database.tables import FRAUD, GENUINE, OPEN, actions, alerts, cases, verdicts
from worker.stream.feedback_format import LabelRecord

_SIXTEEN_DIGITS = re.compile(r"(?<![\w-])\d{4}([ -]?)\d{4}\1\d{4}\1\d{4}(?![\w-])")


class Conflict(Exception):
    """Change nothing, and show the analyst this message with the present state."""


@dataclass(frozen=True)
class Desk:
    """One analyst's changes, in one writing transaction. Each returns the id of its action.

    `version` is the case's as the analyst saw it.
    """

    db: Connection
    analyst: str
    now: float
    send_after_s: float

    def assign(self, case_id: str, version: int, owner: str | None) -> int:
        case = self._unchanged(case_id, version)
        return self._change(case, Kind.ASSIGN, owner or "", owner=owner)

    def note(self, case_id: str, text: str) -> int:
        return self._change(self._case(case_id), Kind.NOTE, without_card_numbers(text))

    def reopen(self, case_id: str, version: int) -> int:
        """Put a closed case back in the queue. Its verdicts stand until it is decided again."""
        case = self._unchanged(case_id, version)
        return self._change(
            case, Kind.REOPEN, status=OPEN, decided_at=None, decided_by=None, late_alerts=0
        )

    def decide(self, case_id: str, version: int, seen: int, *, fraud: bool) -> int:
        """Close a case, with a verdict on the first `seen` alerts: those that the analyst saw.

        An event that has a label of its own keeps it.
        """
        case, status = self._unchanged(case_id, version), FRAUD if fraud else GENUINE
        decision = {"status": status, "decided_at": int(self.now), "decided_by": self.analyst}
        changes: dict[str, Any] = {} if case.status == status else decision
        changes |= {"owner": case.owner or self.analyst, "late_alerts": max(case.alerts - seen, 0)}
        action_id = self._change(case, Kind(status), **changes)
        flagged = select(alerts.c.event_key, alerts.c.card_key, alerts.c.time, alerts.c.event)
        flagged = flagged.where(alerts.c.case_id == case_id, alerts.c.number <= seen)
        events = [Event(*row) for row in self.db.execute(flagged.order_by(alerts.c.number))]
        events = [event for event in events if ID_CUT not in event.fields]
        old = labels_of(self.db, [event.key for event in events])
        given = [
            verdict_on(event, self._label(event, fraud, Origin.CASE, action_id), label)
            for event in events
            if (label := old.get(event.key)) is None
            or (label.origin == Origin.CASE and label.fraud != fraud)
        ]
        give_verdicts(self.db, given, action_id, self.now + self.send_after_s)
        return action_id

    def mark(self, event_key: int, was: bool | None, case_id: str | None, *, fraud: bool) -> int:
        """Give a verdict on one event, flagged or not. `was` is its label as the analyst saw it."""
        if (event := find_event(self.db, event_key)) is None:
            raise Conflict("That event is no longer kept.")
        if ID_CUT in event.fields:
            raise Conflict("That alert lacks its event's whole id, so it can take no verdict.")
        old = labels_of(self.db, [event_key]).get(event_key)
        if (old.fraud if old else None) != was:
            raise Conflict("That event's verdict changed while you were looking. Look again.")
        own_case = self.db.scalar(select(alerts.c.case_id).where(alerts.c.event_key == event_key))
        case = self._case(case_id) if (case_id := own_case or case_id) else None
        kind = Kind.EVENT_FRAUD if fraud else Kind.EVENT_GENUINE
        action_id = self._change(case, kind, event.fields["id"], card_key=event.card_key)
        verdict = verdict_on(event, self._label(event, fraud, Origin.EVENT, action_id), old)
        give_verdicts(self.db, [verdict], action_id, self.now + self.send_after_s)
        return action_id

    def undo(self, action_id: int) -> int:
        """Take back the analyst's own action, if nothing has been done on top of it."""
        action = find_action(self.db, action_id)
        if action is None or not can_undo(self.db, action, self.analyst):
            raise Conflict("That can't be undone: something else has been done since.")
        case = self._case(action.case_id) if action.case_id else None
        before = dict(action.before)
        if case and before.get("status", case.status) != OPEN and "alerts" in before:
            before["late_alerts"] += max(case.alerts - before["alerts"], 0)
        before.pop("alerts", None)
        self.db.execute(update(actions).where(actions.c.id == action_id).values(undone=True))
        undo_id = self._change(case, Kind.UNDO, card_key=action.card_key, **before)
        if standing := self._withdraw(action_id, undo_id):
            told = update(actions).where(actions.c.id == undo_id)
            self.db.execute(told.values(detail=str(standing)))
        return undo_id

    def _withdraw(self, action_id: int, undo_id: int) -> int:
        """Put back the labels that an action replaced, and return how many verdicts must stand.

        The feedback topic can correct a verdict but not erase it. So a first verdict that is past
        its holding time stands, until the next decision replaces it.
        """
        given = verdicts_of(self.db, action_id)
        current = labels_of(self.db, [row.event_key for row in given])
        ours = [(it, now) for it in given if (now := current.get(it.event_key))]
        ours = [(row, label) for row, label in ours if label.action_id == action_id]
        if given and given[0].due_at > self.now:
            self.db.execute(delete(verdicts).where(verdicts.c.action_id == action_id))
            drop_labels(self.db, [row.event_key for row, _ in ours])
            put_labels(self.db, [Label(**row.replaced) for row, _ in ours if row.replaced])
            return 0
        corrections = [self._correction(row, label) for row, label in ours if row.replaced]
        give_verdicts(self.db, corrections, undo_id, self.now + self.send_after_s)
        standing = [label._replace(origin=Origin.CASE) for row, label in ours if not row.replaced]
        put_labels(self.db, standing)
        return len(standing)

    def _correction(self, row: Record, current: Label) -> Verdict:
        restored = Label(**row.replaced)._replace(known_ms=int(self.now * 1000))
        return dated(Verdict(restored, msgspec.convert(row.record, LabelRecord), current))

    def _label(self, event: Event, fraud: bool, origin: Origin, action_id: int) -> Label:
        now = self.now
        return Label(event.key, fraud, origin, int(now * 1000), int(now), self.analyst, action_id)

    def _case(self, case_id: str) -> Record:
        if (case := self.db.execute(select(cases).where(cases.c.id == case_id)).first()) is None:
            raise Conflict("That case is no longer kept.")
        return case

    def _unchanged(self, case_id: str, version: int) -> Record:
        if (case := self._case(case_id)).version != version:
            raise Conflict("Nothing was saved: the case changed while you were looking at it.")
        return case

    def _change(
        self,
        case: Record | None,
        kind: Kind,
        detail: str = "",
        card_key: int | None = None,
        **values: Any,
    ) -> int:
        """Record an action, and set the case's columns to `values`."""
        entry: dict[str, Any] = {"detail": detail, "card_key": card_key}
        if case is not None:
            # Alerts that come before an undo must be added to the `late_alerts` that it restores.
            kept = [*values, "alerts"] if "late_alerts" in values else values
            entry |= {"case_id": case.id, "before": {name: getattr(case, name) for name in kept}}
            changed = update(cases).where(cases.c.id == case.id)
            self.db.execute(changed.values(version=case.version + 1, **values))
        return record_action(self.db, kind, self.analyst, self.now, **entry)


def without_card_numbers(note: str) -> str:
    """Mask card numbers, and any other sixteen digits: a mistyped number is nearly the number."""
    return _SIXTEEN_DIGITS.sub(lambda found: stars(found[0]), redacted(note))


def can_undo(db: Connection, action: Record, analyst: str) -> bool:
    if action.analyst != analyst or action.undone or action.kind in (Kind.NOTE, Kind.UNDO):
        return False
    if action.case_id and getattr(last_change(db, action.case_id), "id", None) != action.id:
        return False
    if action.kind not in (Kind.EVENT_FRAUD, Kind.EVENT_GENUINE):
        return True
    marked = labels_of(db, [row.event_key for row in verdicts_of(db, action.id)])
    return any(label.action_id == action.id for label in marked.values())
