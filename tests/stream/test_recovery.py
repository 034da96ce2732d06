import pytest
from confluent_kafka import KafkaError, Producer, TopicPartition
from hypothesis import given
from hypothesis import strategies as st

from tests.stream.rig import anonymous, until
from tests.stream.traffic import traffic, trained_model
from worker.kafka.clients import producer_config
from worker.kafka.transactions import Outcome
from worker.store.coordination import forget
from worker.stream.recovery import make_plan
from worker.stream.worker import Worker

OFFSETS = st.integers(0, 1000)


@given(st.none() | OFFSETS, OFFSETS, OFFSETS, OFFSETS)
def test_a_plan_emits_from_the_committed_offset_and_replays_nothing_twice(saved, ahead, first, cap):
    committed = (saved or 0) + ahead
    plan = make_plan(saved, committed, first, cap)
    assert plan.emit_from == max(committed, first)
    assert first <= plan.replay_from <= plan.emit_from <= plan.replay_from + cap
    assert plan.replay_from >= (saved or 0)
    if plan.keeps_snapshot:
        assert plan.replay_from == max(saved, first)


@pytest.fixture
def begun(rig):
    """Two runs, which have left snapshots at 3,000 and 6,000."""
    rig.pin(trained_model())
    for start in (0, 3000):
        rig.send(traffic(30_000)[start : start + 3000])
        rig.run()
    return rig


def test_a_damaged_snapshot_gives_way_to_the_previous_one(begun, logs):
    blobs = f"{begun.name}:{{input:{begun.input}:0}}:state"
    newest = begun.redis.get(blobs).split(b'"id":"')[1][:16].decode()
    begun.redis.setrange(f"{blobs}:{newest}:0", 5000, b"damage")
    begun.send(traffic(30_000)[6000:12_000])
    assert begun.run()["replayed"] == 3000
    assert logs("snapshot_damaged")[0]["next_offset"] == 6000
    assert anonymous(begun.alerts()) == begun.expected_alerts()


def test_without_a_snapshot_history_is_rebuilt_and_no_alert_repeats(begun):
    forget(begun.redis, begun.settings, everything=False)
    begun.send(traffic(30_000)[6000:12_000])
    counts = begun.run()
    assert (counts["replayed"], counts["records"]) == (6000, 6000)
    assert anonymous(begun.alerts()) == begun.expected_alerts()


def test_a_replay_past_the_cap_is_cut_short_loudly(begun, logs):
    forget(begun.redis, begun.settings, everything=False)
    assert begun.run({"kafka.max_replay": 1000})["replayed"] == 1000
    assert logs("history_incomplete")[0]["to"] == 5000


def test_offsets_moved_back_stop_the_worker_until_a_reset(begun):
    consumer = begun.consumer()
    consumer.commit(offsets=[TopicPartition(begun.input, 0, 1000)], asynchronous=False)
    assert "fraud-worker reset" in begun.thread().await_failure()
    forget(begun.redis, begun.settings, everything=False)
    assert begun.run()["records"] == 5000


def test_expired_offsets_resume_from_the_snapshot(begun, kafka):
    admin = kafka.admin()
    admin.delete_consumer_groups([begun.name])[begun.name].result()
    begun.send(traffic(30_000)[6000:6100])
    assert begun.run()["records"] == 100


def test_a_recreated_topic_is_not_mistaken_for_the_old_one(begun, kafka):
    admin = kafka.admin()
    admin.delete_topics([begun.input])[begun.input].result()
    until(lambda: begun.input not in admin.list_topics(timeout=30).topics)
    kafka.create_topic(begun.input)
    producer = Producer(producer_config(begun.settings))
    for key, value in traffic(30_000)[:7000]:
        producer.produce(begun.input, value, key)
    producer.flush()
    assert "recreated" in begun.thread().await_failure()


def test_an_offset_that_has_aged_out_is_reported_and_passed(begun, kafka, logs):
    begun.send(traffic(30_000)[6000:7000])
    admin = kafka.admin()
    for deletion in admin.delete_records([TopicPartition(begun.input, 0, 6400)]).values():
        deletion.result()
    assert begun.run()["records"] == 600
    assert logs("records_aged_out")[0]["never_scored"] == 400


def test_aborted_input_is_not_scored_and_markers_leave_no_lag(rig):
    producer = Producer(producer_config(rig.settings, transactional_id=rig.name))
    producer.init_transactions()
    for start, end in [(0, producer.abort_transaction), (100, producer.commit_transaction)]:
        producer.begin_transaction()
        for key, value in traffic(2000)[start : start + 100]:
            producer.produce(rig.input, value, key)
        producer.flush()
        end()
    until(lambda: rig.ends() == [202])
    assert rig.run()["records"] == 100
    assert rig.committed() == [202]


@pytest.mark.parametrize("reloading", [False, True])
def test_records_that_age_out_under_a_running_worker_are_reported_and_passed(
    rig, kafka, logs, monkeypatch, reloading
):
    handle_errors = Worker._handle_errors

    def after_a_failed_commit(self, errors):
        if any(it.error().code() == KafkaError._AUTO_OFFSET_RESET for it in errors):
            self._checkpoint()  # So that the group has an offset to measure the gap from.
            self._recover(Outcome.IN_DOUBT)
        handle_errors(self, errors)

    if reloading:
        monkeypatch.setattr(Worker, "_handle_errors", after_a_failed_commit)
    worker = rig.thread().await_ready()
    # An open transaction keeps the worker from reading what comes after it.
    producer = Producer(producer_config(rig.settings, transactional_id=rig.name))
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(rig.input, b"{}")
    producer.flush()
    rig.send(traffic(2000)[:1000])
    admin = kafka.admin()
    for deletion in admin.delete_records([TopicPartition(rig.input, 0, 401)]).values():
        deletion.result()
    producer.abort_transaction()
    rig.drain()
    assert worker.stop()["records"] == 600
    assert logs("records_aged_out")[0]["never_scored"] == 401
    assert worker.status.aborts == reloading
