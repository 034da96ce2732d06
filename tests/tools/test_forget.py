"""A forgotten card is in no stored value but its marker, whatever is replayed or restored."""

import json
import time
from contextlib import closing

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.review.office import Office
from tests.servers import RedisServer
from tests.stream.rig import until
from tests.stream.traffic import traffic, trained_model
from worker.cli import app
from worker.detection.partition import PartitionState
from worker.detection.state.markers import Markers
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.mapping.hashing import key_of
from worker.native.hash_table import paired
from worker.review.database import tables
from worker.review.database.connection import Database
from worker.review.service import running_review
from worker.store.coordination import forget as reset
from worker.store.coordination import label_blobs
from worker.store.erasure import MarkerStore
from worker.store.snapshots import SavedPartitions
from worker.times import iso_time

NUMBER = "4111111111111111"
CURRENCIES = ("USD", "EUR", None)


class Deployment:
    """Two partitions of ordinary traffic, and a card that has alerts, cases and labels."""

    def __init__(self, rig):
        self.rig, self.name = rig, CardNames(rig.settings.input, may_number=False).name(NUMBER)
        self.start = np.datetime64(json.loads(traffic(1500)[-1][1])["time"][:19]).astype(float)
        rig.pin(trained_model())
        rig.send(traffic(1500))
        self.pay(*(f"old{number}" for number in range(5)))
        # A wrong clock must not let an old event back in.
        self.pay("misdated", at=time.time() + 10**7)

    def pay(self, *ids, at=None):
        for number, event_id in enumerate(ids):
            event = {"id": event_id, "card": NUMBER, "amount": 777, "merchant": "m"}
            event |= {"time": iso_time(at or self.start), "currency": CURRENCIES[number % 3]}
            self.rig.send([(b"the card", json.dumps(event))])

    def label(self, event_id, **fields):
        label = {"id": event_id, "fraud": True, **fields}
        self.rig.send([(b"k", json.dumps(label))], self.rig.feedback_topic)

    def forget(self, *arguments, stdin=None):
        done = CliRunner().invoke(app, self.rig.arguments("forget", *arguments), input=stdin)
        if done.exception:
            raise done.exception
        assert NUMBER not in done.output
        assert self.name not in done.output
        return done.output

    def backup(self):
        return {key: self.rig.redis.dump(key) for key in self.rig.redis.keys("*}*")}

    def restore(self, backup):
        with self.rig.redis.pipeline() as together:
            together.flushall()
            for key, dump in backup.items():
                together.restore(key, 0, dump) if dump else None
            together.execute()

    def traces(self):
        """The kinds of Redis value that hold the card's name or a key made from it."""
        card = np.array([key_of(self.name)], np.uint64)
        scopes = [np.array([key_of(it) if it else 0], np.uint64) for it in CURRENCIES]
        keys = [card, *(paired(card, scope, np.uint64(0)) for scope in scopes)]
        needles = [NUMBER.encode(), self.name.encode(), *(key.tobytes() for key in keys)]
        redis, found = self.rig.redis, set()
        for key in redis.scan_iter():
            # Values are not compressed. Each of these is one chunk, or has its records aligned.
            is_hash = redis.type(key) == b"hash"
            value = b"".join(redis.hvals(key)) if is_hash else redis.get(key) or b""
            if any(needle in value for needle in needles):
                found |= {it for it in KINDS if it.encode() in key} or {key}
        return found

    def rows(self):
        """The review page's tables that hold the card's name or key, or its events' keys."""
        keys = map(tables.signed_key, (self.name, "old0", "old1", "misdated"))
        needles = [self.name, *map(str, keys)]
        with closing(Database(self.rig.settings.review.database.get_secret_value())) as database:
            texts = {it.name: Office(database).rows(it) for it in tables.metadata.sorted_tables}
        texts = {name: repr(list(map(tuple, rows))) for name, rows in texts.items()}
        return {name for name, text in texts.items() if any(it in text for it in needles)}


KINDS = ("state", "sample", "evidence", "labels", "sightings", "markers")


@pytest.fixture
def live(make_rig, tmp_path):
    overrides = {
        "input.card_secret": "a secret of enough bytes",
        "review.database": f"sqlite:///{tmp_path}/review.db",
        "review.port": 0,
    }
    (tmp_path / "rules.toml").write_text('alerts.rules = [{name = "big", when = {amount = 777}}]')
    with RedisServer(persistent=False) as redis:
        rig = make_rig(2, overrides, redis=redis, config=tmp_path / "rules.toml")
        yield Deployment(rig)
        for process in rig.processes:
            process.kill()


def test_a_card_stays_forgotten_through_a_kill_a_replay_and_restored_backups(live, kafka, tmp_path):
    rig = live.rig
    kafka.create_topic(rig.feedback_topic)
    live.label("old0")
    live.label("expired", card=NUMBER, source="chargeback")
    worker = rig.start(overrides={"redis.snapshot_every": "1s"})
    with running_review(rig.settings) as review:
        until(lambda: live.traces() >= {"state", "sample", "evidence", "labels"})
        until(lambda: live.rows() == {"events", "alerts", "cases", "labels"})
        rig.drain()
        until(lambda: review.health.counts["events"] == 1506)
    backup, database = live.backup(), (tmp_path / "review.db").read_bytes()

    said = live.forget(stdin="4111 1111 1111 1111\n")
    assert "the snapshots know 1." in said
    assert "2 partitions, of which running workers saved 2." in said
    worker.kill()
    assert (live.traces(), live.rows()) == ({"markers"}, {"markers"})

    live.restore(backup)
    (tmp_path / "review.db").write_bytes(database)
    assert "markers" not in live.traces() | live.rows()
    live.label("old1", card=NUMBER, source="chargeback")
    restarted = rig.thread().await_ready()
    with running_review(rig.settings):
        until(lambda: live.traces() == {"markers"} and live.rows() <= {"markers", "labels"})
    live.restore(backup)
    until(lambda: live.traces() == {"markers"}, "a running worker to erase it again", 30)
    restarted.stop()

    reset(rig.redis, rig.settings, everything=True)
    assert len(MarkerStore(rig.redis, rig.settings).read()) == 1
    rig.redis.flushall()
    (tmp_path / "review.db").unlink()
    assert rig.run()["replayed"] == 1506
    with running_review(rig.settings) as review:
        counts = review.health.counts
        until(lambda: counts["records"] == 1506 and counts["markers"] and counts["alerts"])
    assert live.traces() == {"markers"}
    assert live.rows() <= {"markers", "labels"}  # The late chargeback, which has no card there.
    assert len(label_blobs(rig.redis, rig.settings).manifest().entries) == 1


def test_without_workers_the_command_erases_and_later_events_are_a_new_cards(live, tmp_path):
    rig, saved = live.rig, SavedPartitions(live.rig.redis, live.rig.settings)

    def others():
        loaded = (saved.load(partition).arrays for partition in (0, 1))
        states = [PartitionState.from_arrays(it, rig.settings, 2) for it in loaded]
        metas = [it.sample.view(0).rows.meta for it in states]
        return [it.compress(it["card"] != key_of(live.name)).tobytes() for it in metas]

    rig.run()
    (tmp_path / "cards.txt").write_text(NUMBER)
    CliRunner().invoke(app, rig.arguments("lists", "load", "stolen", str(tmp_path / "cards.txt")))
    before = others()
    live.pay("waiting")
    said = live.forget(live.name, "--wait", "0")
    assert "of which running workers saved 0." in said
    assert "the marker is only in Redis" in said
    assert "Erased from the list stolen" in said
    assert (live.traces(), others()) == ({"markers"}, before)
    assert not (tmp_path / "review.db").exists()

    live.pay("late")
    live.pay("new", at=time.time() + 1)
    counts = rig.run()
    assert (counts["records"], counts["scored"], counts["skipped"]) == (3, 2, 1)
    live.pay("next", at=time.time() + 2)
    rig.run()
    alerts = {it["event"]["id"]: it for it in rig.alerts()}
    assert "waiting" not in alerts
    assert "card" not in alerts["late"]["event"]
    assert alerts["new"]["event"]["card"] == live.name
    assert ["card_gap_s" in alerts[it]["features"] for it in ("new", "next")] == [False, True]


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [("\n", "No card"), ("t\n" * 10_001, "at most"), (NUMBER, "full card numbers")],
    ids=["none", "too many", "a number without a secret"],
)
def test_cards_that_cannot_be_named_are_refused_and_nothing_is_stored(rig, lines, complaint):
    done = CliRunner().invoke(app, rig.arguments("forget"), input=lines)
    assert isinstance(done.exception, SetupError)
    assert complaint in str(done.exception)
    assert not len(MarkerStore(rig.redis, rig.settings).read())


def test_markers_merge_in_any_order_to_each_cards_latest(rig):
    store = MarkerStore(rig.redis, rig.settings)
    assert store.add(Markers({1: 5.0, 2: 6.0}))
    assert MarkerStore(rig.redis, rig.settings).add(Markers({1: 7.0, 2: 3.0}))
    assert not store.add(Markers({1: 5.0}))
    assert store.read().by_card == {1: 7.0, 2: 6.0}
