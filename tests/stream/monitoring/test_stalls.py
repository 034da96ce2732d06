import json
from contextlib import suppress

import pytest
from confluent_kafka import KafkaException, Producer, TopicPartition

from tests.events.registry import Registry
from tests.servers import KafkaServer, RedisServer
from tests.stream.rig import anonymous, until
from tests.stream.traffic import FLAG_ALL, traffic, trained_model
from worker.kafka.clients import producer_config
from worker.kafka.lag import Backlog
from worker.stream.input_topic import InputTopic
from worker.stream.monitoring.stalls import STALL_S, OwnerReport, Stalls
from worker.stream.monitoring.status import Status

BEHIND = Backlog(first=0, stable=500, end=500, committed=100)
LEVEL = Backlog(first=0, stable=100, end=100, committed=100)


def after_standing_still(backlog, report, **facts):
    status = Status(**{"joined": True, "ready": True} | facts)
    stalls, reports = Stalls(status), {0: report} if report else {}
    for now in (0, STALL_S - 1):
        stalls.update({0: backlog}, reports, now)
        assert not status.stalls
    stalls.update({0: backlog}, reports, STALL_S)
    return status


@pytest.mark.parametrize(
    ("backlog", "report", "facts", "lag", "cause"),
    [
        (BEHIND, OwnerReport(100), {}, 400, "none is fetched"),
        (BEHIND, OwnerReport(None, "Not restored."), {}, 400, "Not restored."),
        (LEVEL, OwnerReport(None, "Not restored."), {}, 0, "Not restored."),
        (BEHIND, OwnerReport(100), {"commit_fault": "Commits fail."}, 400, "Commits fail."),
        (Backlog(fault="It has no leader."), OwnerReport(100), {}, None, "no leader"),
        (Backlog(0, 100, 500, 100), OwnerReport(100), {}, 400, "still open at offset 100"),
        (Backlog(300, 500, 500, -1001), OwnerReport(None), {}, 200, "none is fetched"),
    ],
)
def test_a_partition_that_stands_still_shows_in_every_way(logs, backlog, report, facts, lag, cause):
    status = after_standing_still(backlog, report, **facts)
    assert (status.lag.get(0), status.stalled_s[0]) == (lag, STALL_S)
    assert cause in status.unready_reasons()[-1]
    (line,) = logs("partitions_stalled")
    assert cause in line["cause"]


@pytest.mark.parametrize(("joined", "cause"), [(True, "not assigned"), (False, "not in its")])
def test_a_partition_that_nobody_moves_shows_without_making_us_unready(logs, joined, cause):
    status = after_standing_still(BEHIND, None, joined=joined)
    assert (status.lag, status.stalled_s, status.stalls) == ({0: 400}, {0: STALL_S}, {})
    assert cause in logs("partitions_stalled")[0]["cause"]


@pytest.mark.parametrize(
    ("backlog", "report"),
    [(LEVEL, OwnerReport(100)), (LEVEL, None), (Backlog(fault="Cut off."), None)],
)
def test_a_quiet_partition_is_not_stalled(logs, backlog, report):
    assert not any(after_standing_still(backlog, report).stalled_s.values())
    assert not logs("partitions_stalled")


def test_a_backlog_that_is_being_worked_off_is_no_stall_and_a_commit_ends_one(logs):
    status = Status(joined=True)
    stalls, seen = Stalls(status), []
    for step, committed in enumerate([100, 101, 102, 102, 103]):
        stalls.update({0: BEHIND}, {0: OwnerReport(committed)}, step * STALL_S)
        seen.append(bool(status.stalls))
    assert seen == [False, False, False, True, False]
    assert logs("stall_ended")[0]["partitions"] == [0]


@pytest.fixture
def shown(monkeypatch, logs):
    """Waits until partition 0's lag, the log and the reasons for being unready all tell of it."""
    monkeypatch.setattr("worker.stream.monitoring.stalls.STALL_S", 0.5)
    monkeypatch.setattr("worker.stream.monitoring.stalls._LOOK_EVERY_S", 0.2)
    monkeypatch.setattr("worker.stream.monitoring.stalls._LOG_EVERY_S", 0.2)

    def wait(worker, lag, cause):
        status = worker.status
        until(lambda: status.lag.get(0) == lag and status.stalled_s[0] > 0, "the lag", 60)
        until(lambda: any(cause in it for it in status.unready_reasons()), f"unready: {cause}", 60)
        until(lambda: any(cause in it["cause"] for it in logs("partitions_stalled")), cause, 60)

    return wait


def recovers(rig, worker, records):
    rig.drain()
    until(lambda: not worker.status.unready_reasons() and worker.status.lag == {0: 0})
    assert worker.stop()["records"] == records


def open_transaction(rig):
    producer = Producer(producer_config(rig.settings, transactional_id=rig.name))
    producer.init_transactions()
    producer.begin_transaction()
    return producer


def test_a_partition_that_waits_for_redis_shows(make_rig, shown):
    with RedisServer() as redis:
        rig = make_rig(redis=redis)
        first, second = rig.thread().await_ready(), rig.thread().await_ready()
        redis.kill()
        first.stop()
        rig.send(traffic(2000)[:100])
        shown(second, 100, "waiting to be restored: Redis failed")
        assert "Redis doesn't answer." in second.status.unready_reasons()
        redis.start()
        recovers(rig, second, 100)


def test_a_transaction_that_hangs_on_the_groups_offset_shows(rig, shown):
    rig.send(traffic(2000)[:100])
    producer, membership = open_transaction(rig), rig.consumer().consumer_group_metadata()
    producer.send_offsets_to_transaction([TopicPartition(rig.input, 0, 50)], membership)
    worker = rig.thread()
    shown(worker, 100, "a transaction on it is still open")
    producer.abort_transaction()
    recovers(rig, worker, 100)


def test_a_transaction_that_hangs_on_the_input_shows(rig, shown):
    worker, producer = rig.thread().await_ready(), open_transaction(rig)
    producer.produce(rig.input, b"{}")
    producer.flush()
    rig.send(traffic(2000)[:100])
    shown(worker, 101, "A transaction on the input is still open at offset 0")
    producer.abort_transaction()
    recovers(rig, worker, 100)


def test_a_lone_broker_that_cannot_hold_transactions_leaves_the_worker_unready(make_rig, shown):
    with KafkaServer({"transaction.state.log.replication.factor": 3}) as kafka:
        rig = make_rig(kafka=kafka)
        rig.send(traffic(2000)[:100])
        worker, reasons = rig.thread(), []
        until(lambda: reasons.append(worker.status.unready_reasons()) or worker.status.started)
        shown(worker, 100, "transaction.state.log.replication.factor")
        assert all(reasons)
        worker.stop()


def test_without_its_registry_the_worker_pauses_and_stays_in_its_group(make_rig, shown, logs):
    with Registry() as registry:
        known, new = (registry.add(number, json.dumps({}), "JSON") for number in (1, 2))
        overrides = FLAG_ALL | {
            "input.format": "json-schema",
            "input.registry_url": registry.url,
            "kafka.client.session.timeout.ms": 3000,
            "kafka.client.max.poll.interval.ms": 3000,
        }
        rig, records = make_rig(1, overrides), traffic(2000)
        rig.pin(trained_model())
        worker = rig.thread().await_ready()
        rig.send((key, known + value) for key, value in records[:100])
        rig.drain()
        registry.status = 503
        rig.send((key, new + value) for key, value in records[100:200])
        until(lambda: worker.status.registry_fault)
        rig.send((key, known + value) for key, value in records[200:300])
        shown(worker, 200, "Schema Registry")
        until(lambda: len(logs("registry_unavailable")) > 4, "more than a poll interval")
        assert worker.status.loop_age_s() < 3
        registry.status = None
        recovers(rig, worker, 300)
        assert not logs("partitions_lost")
        assert [alert["source"]["offset"] for alert in rig.alerts()] == list(range(300))
        assert anonymous(rig.alerts()) == rig.expected_alerts()


def test_a_partition_whose_leader_has_left_is_asked_of_the_new_one(make_rig, cluster):
    rig = make_rig(kafka=cluster)
    rig.send(traffic(2000)[:100])
    topic = InputTopic(rig.settings)
    assert until(lambda: extent_or_none(topic), "the first answer").end == 100
    cluster.leader(rig.input).stop()
    cluster.await_recovery()
    assert until(lambda: extent_or_none(topic), "the new leader's answer", 30).end == 100
    assert topic.backlogs()[0].end == 100


def extent_or_none(topic):
    with suppress(KafkaException):
        topic.recent_identity(0)
        return topic.offsets(0)
