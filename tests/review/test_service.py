"""The background jobs, on real Kafka and each kind of database."""

import json
import socket
import time

import pytest

from tests.review.office import alert, event
from tests.stream.rig import until
from worker.errors import SetupError
from worker.review.database import tables
from worker.review.service import running_review
from worker.settings import load_settings


def send_events(rig, numbers):
    events = (event(f"e{number}", card=f"tok_{number % 7}") for number in numbers)
    rig.send((it["card"].encode(), json.dumps(it).encode()) for it in events)


def test_each_record_is_stored_once_over_a_restart_and_by_two_processes(
    make_rig, office, database_url
):
    rig = make_rig(2, {"review.database": database_url, "review.port": 0})
    rig.kafka.create_topic(rig.feedback_topic)
    send_events(rig, range(500))
    with running_review(rig.settings):
        until(lambda: len(office.rows(tables.events)) == 500)
    with running_review(rig.settings) as one, running_review(rig.settings) as other:
        until(lambda: all(rig.input in it.health.behind for it in (one, other)))
        send_events(rig, range(500, 1000))
        until(lambda: len(office.rows(tables.events)) >= 1000)
    stored = [json.loads(row.event)["id"] for row in office.rows(tables.events)]
    assert sorted(stored) == sorted(f"e{number}" for number in range(1000))
    assert rig.committed() == [0, 0]


def test_verdicts_wait_for_their_topic_and_for_their_time(make_rig, office, database_url):
    rig = make_rig(1, {"review.database": database_url, "review.port": 0})
    office.raise_alerts(alert("due", event("a")), alert("held", event("b")))
    office.decide("held", fraud=True, now=time.time() + 3600)
    office.decide("due", fraud=True)
    with running_review(rig.settings) as review:
        assert "has no topic" in until(lambda: review.health.faults.get("verdicts"))
        rig.kafka.create_topic(rig.feedback_topic)
        until(lambda: review.health.counts["verdicts_sent"] and not review.health.faults)
    (record,) = (json.loads(it.value()) for it in rig.read(rig.feedback_topic))
    assert record.items() >= {"id": "a", "fraud": True, "card": "tok_a"}.items()
    assert [it.sent for it in office.rows(tables.verdicts)] == [False, True]


def test_a_port_in_use_gets_one_line_and_makes_no_database(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        review = {"port": taken.getsockname()[1], "database": f"sqlite:///{tmp_path}/review.db"}
        with pytest.raises(SetupError, match=r"in use.*review\.port"):
            running_review(load_settings(None, {"review": review})).__enter__()
    assert list(tmp_path.iterdir()) == []
