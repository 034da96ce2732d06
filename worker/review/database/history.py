"""The record of who did what, and when. An entry is never changed, except to mark it undone."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, Row, insert, select

from worker.review.database.tables import actions

Record: TypeAlias = Row[*tuple[Any, ...]]
"""A row of any query."""

_MOST_SHOWN = 200
_RECENT_ACTIONS = 5000


class Kind(StrEnum):
    ASSIGN = "assign"
    """The detail is the new owner, or empty for none."""
    NOTE = "note"
    FRAUD = "fraud"
    GENUINE = "genuine"
    EVENT_FRAUD = "event_fraud"
    """The detail is the event's id."""
    EVENT_GENUINE = "event_genuine"
    REOPEN = "reopen"
    UNDO = "undo"


def record_action(
    db: Connection, kind: Kind, analyst: str | None, now: float, **columns: Any
) -> int:
    """Add an entry, and return its id."""
    entry = {"kind": kind.value, "analyst": analyst, "at": int(now), "undone": False}
    added = insert(actions).values({"detail": "", "before": {}} | entry | columns)
    return int(db.execute(added.returning(actions.c.id)).scalar_one())


def find_action(db: Connection, action_id: int) -> Record | None:
    return db.execute(select(actions).where(actions.c.id == action_id)).first()


def history_of(db: Connection, subject: ColumnElement[bool]) -> Sequence[Record]:
    """The latest entries about a case or a card, newest first."""
    entries = select(actions).where(subject).order_by(actions.c.id.desc())
    return db.execute(entries.limit(_MOST_SHOWN)).all()


def last_change(db: Connection, case_id: str) -> Record | None:
    """The latest entry that changed the case and still stands. Only that one can be undone."""
    changes = select(actions).where(
        actions.c.case_id == case_id,
        actions.c.kind.not_in([Kind.NOTE.value, Kind.UNDO.value]),
        ~actions.c.undone,
    )
    return db.execute(changes.order_by(actions.c.id.desc()).limit(1)).first()


def recent_analysts(db: Connection) -> list[str]:
    """The names of those who have worked here lately, to suggest for a handover."""
    recent = select(actions.c.analyst).order_by(actions.c.id.desc()).limit(_RECENT_ACTIONS)
    return sorted(filter(None, db.scalars(select(recent.subquery().c.analyst).distinct())))
