import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from confluent_kafka import Consumer

from tests.stream.rig import until
from tests.stream.traffic import changed, traffic
from worker.errors import SetupError
from worker.kafka.transactions import Outcome, Transactions
from worker.tools.rekey import run_rekey


def test_failed_commits_neither_lose_nor_repeat_a_record(rig, kafka, monkeypatch):
    source = kafka.create_topic(f"{rig.name}-source", 2)
    values = [value for _, value in traffic(30_000)]
    rig.send([(None, value) for value in values], source)
    commit = Transactions.commit
    faults = [(False, Outcome.ABORTED), (True, Outcome.IN_DOUBT), (False, Outcome.IN_DOUBT)]

    def faulty(*arguments):
        commits, outcome = faults.pop(0) if faults else (True, None)
        real = commit(*arguments) if commits else None
        return outcome or real

    monkeypatch.setattr(Transactions, "commit", faulty)
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_rekey, rig.settings, source, stop)
        try:
            until(lambda: running.done() or rig.ends()[0] > len(values))
        finally:
            stop.set()
        running.result()
    assert not faults
    assert Counter(copy.value() for copy in rig.read(rig.input)) == Counter(values)


@contextmanager
def rekeying(rig, source):
    """Run rekey on a thread. Gives a function that waits for so many committed copies."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_rekey, rig.settings, source, stop)

        def copies(count):
            def read():
                found = rig.read(rig.input, rig.partitions)
                return (running.done() or len(found) >= count) and [found]

            return until(read, "the copies", 60)[0]

        try:
            yield copies
        finally:
            stop.set()
        running.result()


def numbered(count, **fields):
    return [changed(record, **fields)[1] for record in traffic(2000)[:count]]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_partition_lost_and_regained_within_one_poll_is_copied_once(
    make_rig, kafka, monkeypatch, protocol
):
    client = {"group.protocol": protocol, "max.poll.interval.ms": 2000}
    client |= {"session.timeout.ms": 2000} if protocol == "classic" else {}
    rig = make_rig(1, {f"kafka.client.{name}": value for name, value in client.items()})
    source, values = kafka.create_topic(f"{rig.name}-source"), numbered(600)
    rig.send([(None, value) for value in values[:500]], source)
    stalled = threading.Event()

    class Stalling(Consumer):
        def consume(self, *arguments):
            messages = super().consume(*arguments)
            if messages and not stalled.is_set():
                time.sleep(3)
                until(lambda: self.poll(0) is None and not self.assignment(), "the loss")
                messages += [until(lambda: self.poll(0.1), "the partition's return")]
                messages += super().consume(1000, 0.5)
                stalled.set()
            return messages

    monkeypatch.setattr("worker.kafka.clients.Consumer", Stalling)
    with rekeying(rig, source) as copies:
        assert stalled.wait(60)
        rig.send([(None, value) for value in values[500:]], source)
        assert [copy.value() for copy in copies(600)] == values


def test_only_the_records_whose_timestamps_are_refused_get_new_ones(rig, kafka, logs):
    source = kafka.create_topic(f"{rig.name}-source", message_timestamp_after_max_ms=10**12)
    now_ms, values = int(time.time() * 1000), numbered(300)
    minutes = [-5] * 100 + [120] + [30] * 99 + list(range(180, 280))
    for value, ahead in zip(values, minutes, strict=True):
        rig.send([(None, value)], source, timestamp=now_ms + ahead * 60_000)
    with rekeying(rig, source) as copies:
        found = copies(300)
    assert [copy.value() for copy in found] == values
    kept = [
        it.timestamp()[1] == now_ms + at * 60_000 for it, at in zip(found, minutes, strict=True)
    ]
    assert kept == [ahead < 60 for ahead in minutes]
    assert logs("rekey_stopped")[0]["restamped"] == 101


@pytest.mark.parametrize("has_dead_letters", [True, False])
def test_a_record_that_is_too_large_is_named_and_the_rest_are_copied(
    make_rig, kafka, logs, has_dead_letters
):
    target = kafka.create_topic(f"small-{uuid.uuid4().hex}", max_message_bytes=20_000)
    rig = make_rig(1, {"kafka.input_topic": target})
    if not has_dead_letters:
        absent = rig.settings.kafka.model_copy(update={"dead_letter_topic": "absent"})
        rig.settings = rig.settings.model_copy(update={"kafka": absent})
    source, values = kafka.create_topic(f"{rig.name}-source"), numbered(400)
    large = numbered(1, merchant="m" * 30_000)
    rig.send([(None, value) for value in [*values[:7], *large, *values[7:]]], source)
    with rekeying(rig, source) as copies:
        assert [copy.value() for copy in copies(400)] == values
    assert [line["sources"] for line in logs("outputs_amended")] == [[(0, 7)]]
    letters = [(letter["source"], letter["cause"]) for letter in rig.dead_letters()]
    assert (
        letters
        == [({"topic": source, "partition": 0, "offset": 7}, "too_large")] * has_dead_letters
    )
    counts = logs("rekey_stopped")[0]
    assert (counts["keyed"], counts["too_large"]) == (400, 1)


def test_a_target_that_is_too_small_for_most_records_stops_rekey(make_rig, kafka):
    target = kafka.create_topic(f"tiny-{uuid.uuid4().hex}", max_message_bytes=80)
    rig = make_rig(1, {"kafka.input_topic": target})
    source = kafka.create_topic(f"{rig.name}-source")
    rig.send([(None, value) for value in numbered(400)], source)
    with pytest.raises(SetupError, match=r"max\.message\.bytes"), rekeying(rig, source) as copies:
        copies(1)


def test_a_stray_record_of_several_cards_goes_with_its_first(make_rig, kafka, logs):
    rig = make_rig(2, {"input.events": "all"})
    source = kafka.create_topic(f"{rig.name}-source")
    first, second = numbered(1, card="a")[0], numbered(1, card="b")[0]
    lists = [first + b"," + second, second]
    rig.send([(None, b'{"all": [%s]}' % events) for events in lists], source)
    with rekeying(rig, source) as copies:
        assert sorted(copy.key() for copy in copies(2)) == [b"a", b"b"]
    assert logs("several_cards_in_a_record")[0]["sources"] == [(0, 0)]


@pytest.mark.parametrize(("retention_ms", "warnings"), [(86_400_000, 1), (-1, 0)])
def test_records_older_than_the_targets_retention_are_warned_of(
    make_rig, kafka, logs, retention_ms, warnings
):
    target = kafka.create_topic(f"kept-{uuid.uuid4().hex}", retention_ms=retention_ms)
    rig = make_rig(1, {"kafka.input_topic": target})
    source = kafka.create_topic(f"{rig.name}-source")
    rig.send([(None, numbered(1)[0])], source, timestamp=int(time.time() - 2 * 86_400) * 1000)
    with rekeying(rig, source) as copies:
        copies(1)
    assert [it["retention_ms"] for it in logs("records_past_retention")] == [
        retention_ms
    ] * warnings
