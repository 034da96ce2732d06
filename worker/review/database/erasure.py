"""Erase forgotten cards, and keep the markers that hold their past out of the database."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from worker.review.database.events import in_any_block
from worker.review.database.filing import recount_case
from worker.review.database.history import Kind
from worker.review.database.tables import (
    actions,
    alerts,
    cases,
    events,
    labels,
    markers,
    signed,
    verdicts,
)

_KEYS_A_QUERY = 5000
_IN_NOTES = "[forgotten]"


def forgotten_at(db: Connection, card_keys: Iterable[int]) -> dict[int, float]:
    """Return when each of these cards was forgotten, for those that were."""
    if db.scalar(select(markers.c.at).limit(1)) is None:
        return {}
    queries = (select(markers).where(markers.c.card_key.in_(it)) for it in _in_parts(card_keys))
    return {row.card_key: row.at for query in queries for row in db.execute(query)}


def forget_cards(
    db: Connection, times: Mapping[int, float], now: float, names: Iterable[str] = ()
) -> Counter[str]:
    """Store the markers that are new, erase their cards, and count what was deleted.

    `times` are by a batch's keys. Notes are searched for the cards' stored names, and for those
    `names` that have a digit. Any other may be a word, such as the header of a file of cards.
    """
    by_key, deleted = {signed(it): times[it] for it in times}, Counter[str]()
    words = {name for name in names if re.search(r"\d", name)}
    known = forgotten_at(db, by_key)
    for card_key, at in by_key.items():
        if at > known.get(card_key, 0):
            db.execute(delete(markers).where(markers.c.card_key == card_key))
            db.execute(insert(markers).values(card_key=card_key, at=at))
            deleted.update(_erase(db, card_key, at, now, words))
    deleted["notes"] = sum(_strike_from_notes(db, word) for word in words)
    return deleted


def _erase(db: Connection, card_key: int, at: float, now: float, names: set[str]) -> dict[str, int]:
    """Delete a card's rows, and add its name to `names`.

    A marker may be read late, so what has surely happened since it was made stays.
    """

    def is_past(table: Any) -> ColumnElement[bool]:
        is_since = (table.c.time > at) & (table.c.time <= now)
        return (table.c.card_key == card_key) & ~is_since  # type: ignore[no-any-return]

    old_events = delete(events).where(in_any_block(db), is_past(events))
    stored = db.execute(old_events.returning(events.c.event_key, events.c.event)).all()
    old_alerts = delete(alerts).where(is_past(alerts))
    raised = db.execute(old_alerts.returning(alerts.c.event_key, alerts.c.event, alerts.c.case_id))
    flagged = raised.all()
    names.update(msgspec.json.decode(row.event)["card"] for row in stored[:1])
    names.update(row.event["card"] for row in flagged[:1])
    # An analyst's mark on an event outlasts the event.
    marks = (actions.c.card_key == card_key) & (actions.c.at <= at)
    marked = select(verdicts.c.event_key).join(actions, actions.c.id == verdicts.c.action_id)
    event_keys = {*db.scalars(marked.where(marks)), *(it.event_key for it in (*stored, *flagged))}
    counts = {"events": len(stored), "alerts": len(flagged)}
    counts["labels"] = _erase_labels(db, card_key, event_keys)
    db.execute(delete(actions).where(marks))
    counts["cases"] = sum(_close_up(db, it) for it in {row.case_id for row in flagged})
    return counts


def _erase_labels(db: Connection, card_key: int, event_keys: set[int]) -> int:
    """Delete these events' labels, their verdicts whether sent or not, and analysts' marks."""
    count = 0
    for part in _in_parts(event_keys):
        given = delete(verdicts).where(verdicts.c.event_key.in_(part))
        for ids in _in_parts(db.scalars(given.returning(verdicts.c.action_id)).all()):
            db.execute(delete(actions).where(actions.c.id.in_(ids), actions.c.card_key == card_key))
        count += db.execute(delete(labels).where(labels.c.event_key.in_(part))).rowcount
    return count


def _close_up(db: Connection, case_id: str) -> bool:
    """Sum up a case again after it lost alerts. With none left, delete it and return True."""
    if recount_case(db, case_id):
        return False
    its_actions = select(actions.c.id).where(actions.c.case_id == case_id)
    db.execute(delete(verdicts).where(verdicts.c.action_id.in_(its_actions)))
    db.execute(delete(actions).where(actions.c.case_id == case_id))
    db.execute(delete(cases).where(cases.c.id == case_id))
    return True


def _strike_from_notes(db: Connection, name: str) -> int:
    """Replace a card's name in the notes of other cases, and return how many had it."""
    word, count = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.IGNORECASE), 0
    notes = select(actions.c.id, actions.c.detail).where(
        actions.c.kind == Kind.NOTE.value, actions.c.detail.icontains(name, autoescape=True)
    )
    for action_id, text in db.execute(notes).all():
        if (struck := word.sub(_IN_NOTES, text)) != text:
            db.execute(update(actions).where(actions.c.id == action_id).values(detail=struck))
            count += 1
    return count


def _in_parts(keys: Iterable[int]) -> Iterator[list[int]]:
    distinct = list(set(keys))
    return (distinct[at : at + _KEYS_A_QUERY] for at in range(0, len(distinct), _KEYS_A_QUERY))
