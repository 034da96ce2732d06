import time
import uuid
import zlib
from contextlib import closing
from itertools import takewhile

import polars as pl
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.backtest.history import backtest, backtest_source, epoch_s, traffic
from tests.stream.rig import Rig
from worker.backtest.sources.accounting import Accounting, no_progress
from worker.backtest.sources.events import TopicSource
from worker.backtest.sources.labels import labels_from_topic
from worker.backtest.sources.span import Bound, Span
from worker.errors import SetupError
from worker.settings import Settings


@pytest.fixture(scope="module")
def settings(kafka):
    return Settings(kafka={"bootstrap_servers": kafka.bootstrap_servers})


def new_topic(kafka, partitions=1, **config):
    return kafka.create_topic(f"backtest-{uuid.uuid4().hex}", partitions, retention_ms=-1, **config)


def produce(producer, topic, rows, partitions=1):
    values = rows.write_ndjson().encode().splitlines()
    for value, card, second in zip(values, rows["card"], epoch_s(rows), strict=True):
        partition = zlib.crc32(card.encode()) % partitions
        producer.produce(topic, value, card, partition=partition, timestamp=second * 1000)
    assert producer.flush(30) == 0


def filled(kafka, rows, partitions=1):
    topic = new_topic(kafka, partitions)
    produce(Producer({"bootstrap.servers": kafka.bootstrap_servers}), topic, rows, partitions)
    return topic


@pytest.fixture(scope="module")
def single(kafka):
    return filled(kafka, traffic())


@pytest.fixture(scope="module")
def triple(kafka):
    return filled(kafka, traffic(), partitions=3)


def replay(folder, topic, settings, start=None, stop=None, **plan):
    span = Span(Bound.parse(start, "--from"), Bound.parse(stop, "--to"))
    return backtest_source(folder, TopicSource(topic, settings, span), settings, **plan)


def test_a_one_partition_topic_gives_the_files_outputs(tmp_path, settings, single, plain):
    assert replay(tmp_path, single, settings).outputs == plain.outputs


def test_partitions_are_merged_by_time_and_no_group_is_made(tmp_path, kafka, settings, triple):
    result = replay(tmp_path, triple, settings)
    assert len(result.scores) == len(traffic())
    assert result.scores["time"].is_sorted()
    assert {alert["source"]["partition"] for alert in result.alerts} == {0, 1, 2}
    admin = kafka.admin()
    groups = {group.group_id for group in admin.list_consumer_groups().result().valid}
    assert f"{settings.name}-backtest" not in groups


def test_partitions_that_are_fetched_too_far_ahead_lose_and_repeat_nothing(
    tmp_path, settings, triple, monkeypatch
):
    usual = replay(tmp_path / "usual", triple, settings)
    monkeypatch.setattr("worker.backtest.sources.topic._LARGEST_BATCH", 50)
    monkeypatch.setattr("worker.kafka.polling.BATCH_SIZE", 70)
    source = TopicSource(triple, settings, Span(), chunk_rows=200)
    assert backtest_source(tmp_path / "small", source, settings).outputs == usual.outputs


def test_from_and_to_choose_records_by_offset(tmp_path, settings, single):
    result = replay(tmp_path, single, settings, "0=100", "250")
    assert result.scores["id"].equals(traffic()["id"][100:250])


def test_from_and_to_choose_events_by_time(tmp_path, settings, triple):
    result = replay(tmp_path, triple, settings, "2025-01-09", "2025-01-10")
    day = traffic().filter(pl.col("time").str.starts_with("2025-01-09"))
    assert sorted(result.scores["id"]) == sorted(day["id"])


@pytest.mark.parametrize("start", ["2099-01-01", "999999"])
def test_it_ends_from_after_the_last_event(tmp_path, settings, triple, start):
    assert replay(tmp_path, triple, settings, start).metrics["records"]["read"] == 0


def test_it_ends_on_an_empty_topic(tmp_path, kafka, settings):
    assert replay(tmp_path, new_topic(kafka, 2), settings).scores.is_empty()


def test_it_reads_committed_records_alone_and_ends_at_an_open_transaction(
    tmp_path, kafka, settings
):
    topic = new_topic(kafka)
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers, "transactional.id": topic})
    producer.init_transactions(30)
    endings = (producer.commit_transaction, producer.abort_transaction, lambda _: None)
    for rows, end in zip(traffic()[:30].iter_slices(10), endings, strict=True):
        producer.begin_transaction()
        produce(producer, topic, rows)
        end(30)
    assert replay(tmp_path, topic, settings).scores["id"].equals(traffic()["id"][:10])
    producer.abort_transaction(30)


def offsets_on(kafka, topic):
    properties = {"group.id": topic, "enable.partition.eof": True, "enable.auto.commit": False}
    with closing(Consumer({"bootstrap.servers": kafka.bootstrap_servers, **properties})) as reader:
        reader.assign([TopicPartition(topic, 0, 0)])
        records = takewhile(lambda it: not it.error(), iter(lambda: reader.poll(30), None))
        return [record.offset() for record in records]


def test_it_ends_on_a_compacted_topic_even_in_a_gap(tmp_path, kafka, settings):
    topic = new_topic(kafka, cleanup_policy="compact", segment_ms=1000, min_cleanable_dirty_ratio=0)
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    rows = traffic()[:7].with_columns(card=pl.Series(list("abccccd")))
    produce(producer, topic, rows[:6])
    produce(producer, topic, rows[6:])  # Its later time starts a segment, and frees the first.
    deadline = time.monotonic() + 60
    while (offsets := offsets_on(kafka, topic)) != [0, 1, 5, 6]:
        assert time.monotonic() < deadline, f"Kafka has left the offsets {offsets}"
        time.sleep(0.1)
    for start, stop, kept in [(None, None, offsets), (None, "4", [0, 1]), ("3", None, [5, 6])]:
        assert replay(tmp_path, topic, settings, start, stop).scores["id"].equals(rows["id"][kept])


def test_it_ends_at_a_tombstone_and_lists_a_record_that_is_cut_off(tmp_path, kafka, settings):
    topic = new_topic(kafka)
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    produce(producer, topic, traffic()[:10])
    producer.produce(topic, b'{"amount": ', "cut off")
    producer.produce(topic, None, "deleted")
    producer.flush(30)
    result = replay(tmp_path, topic, settings)
    assert result.metrics["records"]["read"] == 12
    assert len(result.scores) == 10
    places = pl.read_csv(result.folder / "rejected.csv")["place"].to_list()
    assert places == [f"{topic}, partition 0, offset 10"]


def test_a_partition_that_the_topic_lacks_is_refused(tmp_path, settings, single):
    with pytest.raises(SetupError, match="no partition 4"):
        replay(tmp_path, single, settings, "4=0")


def test_labels_can_come_from_a_feedback_topic(tmp_path, kafka, settings, plain):
    frauds = traffic().filter(label=1).select("id", "card", "time", fraud=True)
    table = labels_from_topic(filled(kafka, frauds, partitions=2), settings)
    result = backtest(tmp_path, traffic().drop("label"), labels=table)
    assert result.metrics["average_precision"] == plain.metrics["average_precision"]


def test_with_a_pinned_model_run_raises_the_same_alerts(tmp_path, kafka, redis_server, plain):
    with Rig(kafka, redis_server, tmp_path, partitions=3) as rig:
        rig.pin(plain.model)
        records = zip(traffic()["card"], traffic().write_ndjson().splitlines(), strict=True)
        # Records of one millisecond on different partitions have no order that a worker could know.
        producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
        for stamp, (card, value) in enumerate(records, int(1000 * (time.time() - 60))):
            producer.produce(rig.input, value, card, timestamp=stamp)
        assert producer.flush(30) == 0
        rig.run()
        live = {alert["alert_id"]: alert for alert in rig.alerts()}
        replayed = replay(tmp_path, rig.input, rig.settings, pinned=plain.model).alerts
    assert replayed
    assert {alert["alert_id"]: alert for alert in replayed} == live


def test_a_users_function_stays_on_the_thread_that_loaded_it(kafka, single, tmp_path):
    path = tmp_path / "lookup.py"
    path.write_text(
        "import json, threading\n"
        "loader = threading.get_ident()\n"
        "def decode(record):\n"
        "    assert threading.get_ident() == loader\n"
        "    return json.loads(record.value)\n"
    )
    servers = {"bootstrap_servers": kafka.bootstrap_servers}
    settings = Settings(kafka=servers, input={"function": f"{path}:decode"})
    chunks = TopicSource(single, settings, Span()).chunks(
        Accounting(tmp_path, no_progress), sort=False
    )
    assert sum(map(len, chunks)) == len(traffic())
