"""Store every input event, and find a card's events again.

Both indexes begin with `block`, which numbers the events in runs by arrival. So a batch changes
only the newest block's few index pages, however large the table is. A search looks in each block.
"""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, func, select

from worker.detection.alerting.alerts import event_objects
from worker.events.batch import EventBatch
from worker.review.database.tables import alerts, events

BLOCK_EVENTS = 2**17
ID_CUT = "id_is_cut"
"""Marks the event of an alert that lost part of its id to fit its topic. No label could find it."""
_STORED = events.c.event_key, events.c.card_key, events.c.time, events.c.event


class Event(NamedTuple):
    key: int
    card_key: int
    time: float
    fields: dict[str, Any]
    """As an alert's `event` has them."""


class Window(NamedTuple):
    """Some of a card's events, oldest first."""

    events: list[Event]
    more_before: bool
    more_after: bool


def event_rows(batch: EventBatch, now: float) -> list[tuple[Any, ...]]:
    """Prepare a batch for `add_events`, which is the slower half and needs no transaction."""
    keys = (column.view(np.int64).tolist() for column in (batch.id, batch.card))
    texts = map(bytes.decode, map(msgspec.json.encode, event_objects(batch)))
    return list(zip(*keys, batch.time.tolist(), repeat(int(now)), texts))


def add_events(db: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
    if not rows:
        return
    first = (db.scalar(select(func.max(events.c.number))) or 0) + 1
    numbered = [(number, number // BLOCK_EVENTS, *row) for number, row in enumerate(rows, first)]
    table = f"events ({', '.join(events.c.keys())})"
    if db.dialect.name == "sqlite":
        db.exec_driver_sql(
            f"INSERT INTO {table} VALUES ({', '.join('?' * len(events.c))})", numbered
        )
        return
    cursor: Any = db.connection.cursor()
    with cursor, cursor.copy(f"COPY {table} FROM STDIN") as copy:
        for row in numbered:
            copy.write_row(row)


def events_around(db: Connection, card_key: int, time: float, before: int, after: int) -> Window:
    """Read a card's last `before` events that are earlier than `time`, and its next `after`."""
    if not card_key:
        return Window([], False, False)
    of_card = select(events.c.number).where(in_any_block(db), events.c.card_key == card_key)
    earlier = of_card.where(events.c.time < time).order_by(events.c.time.desc())
    later = of_card.where(events.c.time >= time).order_by(events.c.time)
    old, new = db.scalars(earlier.limit(before + 1)).all(), db.scalars(later.limit(after + 1)).all()
    wanted = select(*_STORED).where(events.c.number.in_([*old[:before], *new[:after]]))
    # Of the events that repeat an id, the worker scores only the first.
    firsts = {row.event_key: row for row in db.execute(wanted.order_by(events.c.number.desc()))}
    found = sorted(map(_event, reversed(firsts.values())), key=lambda event: event.time)
    return Window(found, len(old) > before, len(new) > after)


def find_event(db: Connection, key: int) -> Event | None:
    """Find an event by its key. A flagged one is found for as long as its case is kept."""
    flagged = select(alerts.c.event_key, alerts.c.card_key, alerts.c.time, alerts.c.event)
    if row := db.execute(flagged.where(alerts.c.event_key == key).limit(1)).first():
        return Event(*row)
    numbers = select(events.c.number).where(in_any_block(db), events.c.event_key == key)
    first = min(db.scalars(numbers), default=None)
    row = db.execute(select(*_STORED).where(events.c.number == first)).first() if first else None
    return _event(row) if row else None


def in_any_block(db: Connection) -> ColumnElement[bool]:
    first, last = (db.scalar(select(end(events.c.number))) or 0 for end in (func.min, func.max))
    return events.c.block.in_(range(first // BLOCK_EVENTS, last // BLOCK_EVENTS + 1))


def _event(row: Row[*tuple[Any, ...]]) -> Event:
    return Event(row.event_key, row.card_key, row.time, msgspec.json.decode(row.event))
