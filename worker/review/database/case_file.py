"""Read what the pages of a case and of a card show."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from worker.review.database.events import Event, events_around
from worker.review.database.history import Record
from worker.review.database.labels import Label, labels_of
from worker.review.database.tables import alerts, cases

PAGE_CARDS = 50
_MOST_ALERTS = 50
_MOST_CASES = 20
_BY_RISK = func.coalesce(alerts.c.risk, 0).desc(), alerts.c.time, alerts.c.id


class Line(NamedTuple):
    """An event, with all that is known of it."""

    event: Event
    alert: Record | None
    label: Label | None


class CardEvents(NamedTuple):
    lines: list[Line]
    """Oldest first."""
    more_before: bool
    more_after: bool


def find_case(db: Connection, case_id: str) -> Record | None:
    return db.execute(select(cases).where(cases.c.id == case_id)).first()


def case_cards(db: Connection, case_id: str, page: int) -> list[tuple[Line, int]]:
    """A page of a case's cards, riskiest first: each one's riskiest alert, and how many it has."""
    counted = select(alerts.c.card_key, func.count()).where(alerts.c.case_id == case_id)
    ranked = counted.group_by(alerts.c.card_key).order_by(
        func.max(func.coalesce(alerts.c.risk, 0)).desc(), func.min(alerts.c.time), alerts.c.card_key
    )
    counts = db.execute(ranked.offset((page - 1) * PAGE_CARDS).limit(PAGE_CARDS)).all()
    riskiest = [_riskiest(db, case_id, card_key, 1)[0] for card_key, _ in counts]
    return list(zip(_flagged_lines(db, riskiest), (count for _, count in counts), strict=True))


def case_alerts(db: Connection, case_id: str, card_key: int) -> list[Line]:
    """One card's riskiest alerts in a case, riskiest first."""
    return _flagged_lines(db, _riskiest(db, case_id, card_key, _MOST_ALERTS))


def card_events(
    db: Connection, card_key: int, time: float, before: int, after: int, also: Sequence[Line] = ()
) -> CardEvents:
    """A card's events around a time. Those in `also` are listed even if they have expired."""
    window = events_around(db, card_key, time, before, after)
    keys = [event.key for event in window.events]
    flagged = db.execute(select(alerts).where(alerts.c.event_key.in_(keys)))
    alert_of, label_of = {row.event_key: row for row in flagged}, labels_of(db, keys)
    lines = {it.key: Line(it, alert_of.get(it.key), label_of.get(it.key)) for it in window.events}
    lines |= {line.event.key: line for line in also}
    ordered = sorted(lines.values(), key=lambda line: line.event.time)
    return CardEvents(ordered, window.more_before, window.more_after)


def card_cases(db: Connection, card_key: int) -> Sequence[Record]:
    """The latest cases in which the card has an alert."""
    if not card_key:
        return []
    its = select(alerts.c.case_id).where(alerts.c.card_key == card_key)
    latest = select(cases).where(cases.c.id.in_(its)).order_by(cases.c.opened_at.desc(), cases.c.id)
    return db.execute(latest.limit(_MOST_CASES)).all()


def card_name(db: Connection, card_key: int) -> str | None:
    """The name of a card that has a stored event or an alert."""
    if not card_key:
        return None
    flagged = select(alerts.c.event).where(alerts.c.card_key == card_key).limit(1)
    fields: dict[str, Any] | None = db.scalar(flagged)
    if fields is None and (latest := events_around(db, card_key, 2.0**62, 1, 0).events):
        fields = latest[0].fields
    return fields.get("card") if fields else None


def _riskiest(db: Connection, case_id: str, card_key: int, most: int) -> Sequence[Record]:
    its = select(alerts).where(alerts.c.case_id == case_id, alerts.c.card_key == card_key)
    return db.execute(its.order_by(*_BY_RISK).limit(most)).all()


def _flagged_lines(db: Connection, flagged: Sequence[Record]) -> list[Line]:
    label_of = labels_of(db, [row.event_key for row in flagged])
    return [
        Line(Event(it.event_key, it.card_key, it.time, it.event), it, label_of.get(it.event_key))
        for it in flagged
    ]
