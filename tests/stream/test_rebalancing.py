import threading

import pytest
from confluent_kafka.admin import NewPartitions

from tests.stream.rig import until
from tests.stream.traffic import WITNESSED, traffic, trained_model
from worker.kafka.transactions import Outcome, Transactions
from worker.stream.processor import Processor

QUICK_SESSION = {"kafka.client.session.timeout.ms": 2000}


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_state_follows_partitions_from_one_worker_to_another_and_back(make_rig, logs, protocol):
    rig = make_rig(4, WITNESSED | {"kafka.client.group.protocol": protocol})
    rig.pin(trained_model())
    records = traffic(30_000)
    first = rig.thread().await_ready()
    second = rig.thread()
    sent = 0
    while not second.status.counts["records"]:  # The join lands among batches in flight.
        rig.send(records[sent : min(sent + 100, 20_000)])
        sent = min(sent + 100, 20_000)
        assert sent < 20_000, "the second worker got no partition"
        threading.Event().wait(0.05)
    moved = second.stop()
    rig.send(records[sent:])
    rig.drain()
    stayed = first.stop()
    assert logs("partitions_revoked")
    assert moved["records"] + stayed["records"] == len(records)
    assert moved["replayed"] == stayed["replayed"] == 0
    rig.assert_undisturbed()


def test_a_stall_past_the_poll_interval_commits_nothing_stale(make_rig, logs, monkeypatch):
    rig = make_rig(2, WITNESSED | QUICK_SESSION | {"kafka.client.max.poll.interval.ms": 3000})
    rig.pin(trained_model())
    stalled, wake, score = threading.Event(), threading.Event(), Processor.score

    def stall_once(self, records, outbox):
        score(self, records, outbox)
        if outbox.outputs and not stalled.is_set():
            stalled.set()
            wake.wait(120)

    monkeypatch.setattr(Processor, "score", stall_once)
    rig.send(traffic(30_000)[:20_000])
    sleeper = rig.thread()
    assert stalled.wait(120)
    committed = sleeper.status.counts["records"]
    rig.run()
    wake.set()
    until(lambda: logs("partitions_lost") and sleeper.status.ready)
    assert sleeper.status.aborts > 0
    assert sleeper.status.counts["records"] == committed
    rig.send(traffic(30_000)[20_000:])
    rig.drain()
    rig.assert_undisturbed()


@pytest.mark.parametrize("fault", ["aborted", "in doubt but committed", "in doubt and lost"])
def test_a_failed_commit_neither_loses_nor_repeats_an_alert(make_rig, monkeypatch, fault):
    """Of three partitions, one has no committed offset when the fault strikes."""
    rig = make_rig(3, WITNESSED)
    rig.pin(trained_model())
    records = traffic(30_000)[:9000]
    for partition in (0, 1):
        rig.send(records[partition:3000:3], partition=partition)
    commit, armed = Transactions.commit, threading.Event()

    def faulty(self, outputs, offsets, membership):
        if not armed.is_set():
            return commit(self, outputs, [it for it in offsets if it.partition != 2], membership)
        if not outputs or worker.status.aborts:
            return commit(self, outputs, offsets, membership)
        if fault == "in doubt but committed":
            assert commit(self, outputs, offsets, membership) is Outcome.COMMITTED
        return Outcome.ABORTED if fault == "aborted" else Outcome.IN_DOUBT

    monkeypatch.setattr(Transactions, "commit", faulty)
    worker = rig.thread({"kafka.check_keying": False})
    rig.drain()
    armed.set()
    for partition in (2, 0, 1):
        rig.send(records[3000 + partition :: 3], partition=partition)
    rig.drain()
    assert worker.status.aborts == 1
    rig.flags["kafka.check_keying"] = False
    rig.assert_undisturbed()


def test_a_static_member_takes_its_partitions_back_and_fences_its_twin(make_rig):
    rig = make_rig(2, {"kafka.client.group.instance.id": "worker-0"})
    old = rig.thread().await_ready()
    rig.thread().await_ready()
    assert "fenced" in old.await_failure().lower()
    rig.send(traffic(2000))
    rig.drain()


def test_added_partitions_are_announced_and_read_from_their_start(make_rig, kafka, logs):
    rig = make_rig(2, {"kafka.start_from": "latest"})
    worker = rig.thread().await_ready()
    rig.send(traffic(30_000)[:10_000])
    admin = kafka.admin()
    admin.create_partitions([NewPartitions(rig.input, 4)])[rig.input].result()
    rig.partitions = 4
    until(lambda: rig.partitions_seen() == 4)
    rig.send(traffic(30_000)[10_000:20_000])
    rig.drain(30)
    assert min(rig.ends()) > 0
    assert worker.stop()["records"] == 20_000
    assert logs("partition_count_changed")[0]["now"] == 4


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_worker_that_gets_no_partition_is_ready_and_stands_by(make_rig, protocol):
    rig = make_rig(1, {"kafka.client.group.protocol": protocol})
    first = rig.thread().await_ready()
    second = rig.thread().await_ready()
    first.stop()
    rig.send(traffic(2000)[:10])
    rig.drain()
    assert second.stop()["records"] == 10
