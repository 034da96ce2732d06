"""Send verdicts from the database to the feedback topic.

A verdict is marked as sent only once Kafka has it. After a crash it may go twice, which a worker
counts as a repeat.
"""

import threading
import time
from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, func, select, update

from worker.kafka.producer import Sender
from worker.kafka.topics import require_topics
from worker.review.database.connection import Database
from worker.review.database.history import Record
from worker.review.database.tables import verdicts
from worker.review.health import Health
from worker.settings import Settings
from worker.stream.feedback_format import LabelRecord

JOB = "verdicts"
_LOOK_EVERY_S = 0.25
_BATCH_VERDICTS = 2000
_UNSENT = ~verdicts.c.sent


def send_verdicts(
    settings: Settings, database: Database, health: Health, stop: threading.Event
) -> None:
    """Send each verdict when it is due, until `stop`. Raises `SetupError` if Kafka fails."""
    require_topics(settings, settings.kafka.feedback_topic)
    sender = Sender(settings, settings.kafka.feedback_topic)
    while not stop.is_set():
        if due := _take_due(database):
            sender.send(msgspec.convert(row.record, LabelRecord).record() for row in due)
        sender.finish()
        if due:
            sent = update(verdicts).where(verdicts.c.id.in_([row.id for row in due]))
            with database.writing() as db:
                db.execute(sent.values(sent=True))
            health.counts["verdicts_sent"] += len(due)
        health.report(JOB, None)
        stop.wait(0 if due else _LOOK_EVERY_S)


def count_unsent(db: Connection) -> int:
    return db.scalar(select(func.count()).where(_UNSENT)) or 0


def _take_due(database: Database) -> Sequence[Record]:
    due = select(verdicts.c.id, verdicts.c.record).where(_UNSENT, verdicts.c.due_at <= time.time())
    with database.reading() as db:
        if db.execute(due.limit(1)).first() is None:
            return []
    # An undo that began before they were due may still be deleting them, so wait for its end.
    with database.writing() as db:
        return db.execute(due.order_by(verdicts.c.id).limit(_BATCH_VERDICTS)).all()
