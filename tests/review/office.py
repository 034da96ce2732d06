"""The review page's database and application, fed without Kafka."""

import hashlib
import json
import re
import time
from contextlib import contextmanager
from functools import cached_property

import numpy as np
from confluent_kafka import Message
from sqlalchemy import select

from worker.kafka.polling import Records
from worker.review.database import tables
from worker.review.database.desk import Desk
from worker.review.health import Health
from worker.review.topics.intake import Intake
from worker.review.web.app import create_app
from worker.settings import Settings
from worker.times import iso_time

START = 1_780_000_000
HOLD_S = 10


def digest(name):
    return hashlib.blake2b(name.encode(), digest_size=12).hexdigest()


def event(name, hour=0, **fields):
    usual = {"card": "tok_a", "amount": 20.0, "currency": "EUR", "merchant": "Corner Shop"}
    return {"id": name, "time": iso_time(START + 3600 * hour), **usual, **fields}


def alert(case, flagged, risk=3.0, *, opens=False, code="amount_vs_card", text="It is large"):
    """An alert on the event `flagged`, in the case whose id is `digest(case)`."""
    ids = {"alert_id": digest(f"alert {flagged['id']}"), "case_id": digest(case)}
    reasons = [{"code": code, "text": text}]
    return ids | {"opens_case": opens, "risk": risk, "event": flagged, "reasons": reasons}


class Office:
    def __init__(self, database, **settings):
        self.database, self.settings, self.health = database, Settings(**settings), Health()
        self._intake = Intake(self.settings)

    @cached_property
    def app(self):
        return create_app(self.settings, self.database, self.health)

    def client(self, analyst="ana"):
        client = self.app.test_client()
        client.environ_base["HTTP_ORIGIN"] = "http://localhost"
        client.set_cookie("review_analyst", analyst)
        return client

    def take_in(self, kind, documents, at=None):
        """Store "events", "alerts" or "labels" as records of their topic, and return the counts."""
        values = [it if isinstance(it, bytes) else json.dumps(it).encode() for it in documents]
        stamp = (1, int(1000 * (at or time.time())))
        messages = [
            Message("topic", 0, n, value=it, timestamp=stamp) for n, it in enumerate(values)
        ]
        offsets = np.arange(len(messages))
        store = getattr(self._intake, kind)(Records(messages, offsets * 0, offsets))
        with self.database.writing() as db:
            return store(db)

    def raise_alerts(self, *alerts, at=None):
        self.take_in("events", [it["event"] for it in alerts])
        return self.take_in("alerts", alerts, at)

    @contextmanager
    def desk(self, analyst="ana", now=START):
        with self.database.writing() as db:
            yield Desk(db, analyst, now, HOLD_S)

    def decide(self, name, fraud, analyst="ana", now=START):
        case = self.case(name)
        with self.desk(analyst, now) as desk:
            return desk.decide(case.id, case.version, case.alerts, fraud=fraud)

    def rows(self, table):
        with self.database.reading() as db:
            return db.execute(select(table).order_by(*table.primary_key)).all()

    def case(self, name):
        return next(case for case in self.rows(tables.cases) if case.id == digest(name))

    def label(self, event_id):
        """True, False, or None if the event has no label."""
        key = tables.signed_key(event_id)
        return next((it.fraud for it in self.rows(tables.labels) if it.event_key == key), None)

    def verdicts(self):
        return [(it.record["id"], it.record["fraud"]) for it in self.rows(tables.verdicts)]

    def listed(self, names, query="", analyst="ana"):
        """Which of the named cases the queue lists, in its order."""
        page = self.client(analyst).get(f"/?{query}")
        assert page.status_code == 200
        by_id = {digest(name): name for name in names}
        return [by_id[it] for it in re.findall(r'data-row="(\w+)"', page.text)]
