"""A leader that lacks the log's tail takes over, and the log grows back past our offset."""

import os

import pytest
from confluent_kafka import Producer

from tests.servers import KafkaServer
from tests.stream.rig import until
from tests.stream.traffic import FLAG_ALL, traffic, trained_model
from worker.detection.detector import Detector
from worker.kafka.clients import producer_config
from worker.store import snapshots

RECORDS = traffic(2000)


@pytest.fixture(scope="module")
def own_kafka():
    with KafkaServer() as server:
        yield server


def segment(rig):
    return rig.kafka.folder / "data" / f"{rig.input}-0" / f"{0:020}.log"


def scored_offsets(rig):
    return [alert["source"]["offset"] for alert in rig.alerts()]


def send_in_a_transaction(rig, records):
    producer = Producer(producer_config(rig.settings, transactional_id=rig.name, log_level=0))
    producer.init_transactions()
    producer.begin_transaction()
    for key, value in records:
        producer.produce(rig.input, value, key)
    producer.commit_transaction()


def test_records_that_regrow_are_scored_and_a_whole_log_is_left_alone(
    make_rig, own_kafka, logs, monkeypatch
):
    """Five deployments share one restart of the broker, which is a new leader epoch."""
    names = ("stopped", "no epoch in snapshot", "transactional", "running", "whole")
    rigs = {name: make_rig(1, FLAG_ALL, kafka=own_kafka) for name in names}
    sizes = {}
    for name, rig in rigs.items():
        rig.pin(trained_model())
        rig.send(RECORDS[:300])
        sizes[name] = segment(rig).stat().st_size
        if name == "transactional":
            send_in_a_transaction(rig, RECORDS[300:500])
            until(lambda: rig.ends() == [501])  # noqa: B023
        else:
            rig.send(RECORDS[300:500])
        with monkeypatch.context() as patch:
            if name == "no epoch in snapshot":
                patch.setattr("worker.stream.snapshots.Snapshot", without_epoch)
            rig.run()
    running = rigs["running"].thread().await_ready()
    own_kafka.kill()
    for name in set(names) - {"whole"}:
        os.truncate(segment(rigs[name]), sizes[name])
    own_kafka.start()
    for name, rig in rigs.items():
        rig.send_anew(RECORDS[500:900])
        worker = running if name == "running" else rig.thread().await_ready()
        rig.drain()
        assert worker.stop()["records"] == 400, name
        assert worker.status.truncations == (name != "whole"), name
        again = range(500, 900) if name == "whole" else range(300, 700)
        assert scored_offsets(rig) == sorted([*range(500), *again]), name
        counts = rig.run()
        assert (counts["records"], counts["replayed"]) == (0, 0), name
    found = [(line["first_offset"], line["lost"]) for line in logs("log_truncated")]
    assert sorted(found) == [(300, 200)] * 3 + [(300, 201)]


def without_epoch(*fields):
    return snapshots.Snapshot(*fields[:4])


@pytest.mark.parametrize(
    ("stored_epoch", "epoch", "replaces"),
    [(3, 4, True), (None, 4, True), (4, 4, False), (4, 3, False), (4, None, False)],
)
def test_only_a_later_leaders_snapshot_replaces_one_at_a_higher_offset(
    rig, stored_epoch, epoch, replaces
):
    saved, detector = snapshots.SavedPartitions(rig.redis, rig.settings), Detector(rig.settings)
    detector.adopt(0)
    for offset, its_epoch in [(500, stored_epoch), (310, epoch)]:
        snapshot = snapshots.Snapshot(detector.snapshot(0), offset, "id", 1, its_epoch)
        saved.save(0, snapshot, detector.training_data(0))
    assert saved.load(0).next_offset == (310 if replaces else 500)
