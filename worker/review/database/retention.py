"""Delete what has been kept for long enough, a little at a time."""

from sqlalchemy import Connection, Select, delete, func, select

from worker.review.database.tables import actions, alerts, cases, events, labels, verdicts
from worker.settings.review import ReviewSettings

_EVENTS_A_STEP = 10_000
_ROWS_A_STEP = 500


def expire_some(db: Connection, settings: ReviewSettings, now: float) -> int:
    """Delete one step's worth, and return the number of rows. Call it until that is 0.

    An open case is never deleted, and neither is a verdict that has not been sent.
    """
    first = db.scalar(select(func.min(events.c.number))) or 0
    old_events = delete(events).where(
        events.c.number < first + _EVENTS_A_STEP,
        events.c.stored_at < int(now - settings.keep_events),
    )
    cutoff = int(now - settings.keep_cases)
    steps = _expire_cases(db, cutoff), _expire_marks(db, cutoff), _expire_labels(db, cutoff)
    return db.execute(old_events).rowcount + sum(steps)


def _with_unsent_verdicts() -> Select[int]:
    return select(verdicts.c.action_id).where(~verdicts.c.sent)


def _expire_cases(db: Connection, cutoff: int) -> int:
    waiting = select(actions.c.case_id).where(
        actions.c.id.in_(_with_unsent_verdicts()), actions.c.case_id.is_not(None)
    )
    old = select(cases.c.id).where(cases.c.decided_at < cutoff, cases.c.id.not_in(waiting))
    if not (ids := db.scalars(old.limit(_ROWS_A_STEP)).all()):
        return 0
    their_actions = select(actions.c.id).where(actions.c.case_id.in_(ids))
    db.execute(delete(verdicts).where(verdicts.c.action_id.in_(their_actions)))
    db.execute(delete(actions).where(actions.c.case_id.in_(ids)))
    db.execute(delete(alerts).where(alerts.c.case_id.in_(ids)))
    return db.execute(delete(cases).where(cases.c.id.in_(ids))).rowcount


def _expire_marks(db: Connection, cutoff: int) -> int:
    """Delete the history of verdicts that were given outside any case."""
    old = select(actions.c.id).where(
        actions.c.case_id.is_(None),
        actions.c.at < cutoff,
        actions.c.id.not_in(_with_unsent_verdicts()),
    )
    ids = db.scalars(old.limit(_ROWS_A_STEP)).all()
    db.execute(delete(verdicts).where(verdicts.c.action_id.in_(ids)))
    return db.execute(delete(actions).where(actions.c.id.in_(ids))).rowcount


def _expire_labels(db: Connection, cutoff: int) -> int:
    in_a_case = select(alerts.c.id).where(alerts.c.event_key == labels.c.event_key).exists()
    old = select(labels.c.event_key).where(labels.c.stored_at < cutoff, ~in_a_case)
    keys = db.scalars(old.limit(_ROWS_A_STEP)).all()
    return db.execute(delete(labels).where(labels.c.event_key.in_(keys))).rowcount
