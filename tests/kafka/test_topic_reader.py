import threading
import time
import uuid

import pytest
from confluent_kafka import Producer, TopicPartition

from worker.errors import SetupError
from worker.kafka.topic_reader import TopicReader, read_latest, read_topic
from worker.settings import Settings


@pytest.fixture
def settings(kafka):
    return Settings(kafka={"bootstrap_servers": kafka.bootstrap_servers})


@pytest.fixture
def topic(kafka):
    """Partition 0 holds 0 to 9, committed, and then two aborted records. Partition 1 is empty."""
    name = kafka.create_topic(f"reader-{uuid.uuid4().hex}", 2)
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers, "transactional.id": name})
    producer.init_transactions(30)
    for values, end in [
        (range(10), producer.commit_transaction),
        ([98, 99], producer.abort_transaction),
    ]:
        producer.begin_transaction()
        for value in values:
            producer.produce(name, str(value), partition=0)
        producer.flush(30)
        end(30)
    return name


def numbers(records):
    return [int(record.value()) for record in records]


def test_a_whole_topic_gives_its_committed_records_and_ends(settings, topic):
    batches = read_topic(settings, topic, threading.Event(), from_start=True, follow=False)
    assert [number for batch in batches for number in numbers(batch)] == list(range(10))


def test_the_latest_records_are_counted_in_offsets_markers_included(settings, topic):
    with TopicReader(settings, topic) as reader:
        deadline = time.monotonic() + 30
        while reader.offsets(0).stop < 14:  # A marker is written after its transaction returns.
            assert time.monotonic() < deadline
        assert numbers(read_latest(reader, 2, each=7, wait_s=60)) == [7, 8, 9]
        assert reader.finished


def test_following_from_the_end_gives_only_new_records(kafka, settings, topic):
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    batches = read_topic(settings, topic, threading.Event(), from_start=False, follow=True)
    deadline = time.monotonic() + 60
    while not (batch := next(batches)):
        assert time.monotonic() < deadline
        producer.produce(topic, "10", partition=0)
        producer.flush(30)
    batches.close()
    assert set(numbers(batch)) == {10}


def test_only_a_strict_reader_fails_when_its_records_have_expired(kafka, settings, topic):
    def read(*, strict):
        with TopicReader(settings, topic, strict=strict) as reader:
            reader.unread[0], records = range(10), []
            reader.fetch(0)
            while not reader.finished:
                records += reader.poll_records()
            return numbers(records)

    admin = kafka.admin()
    for deleted in admin.delete_records([TopicPartition(topic, 0, 8)]).values():
        deleted.result(30)
    assert read(strict=False) == [8, 9]
    with pytest.raises(SetupError, match="expired"):
        read(strict=True)
