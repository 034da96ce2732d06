import sys
from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_BEGINNING, Message, Producer, TopicPartition

from tests.stream.traffic import changed, traffic
from worker.backtest.sources.span import Span
from worker.backtest.sources.topic import TopicSpan
from worker.kafka.clients import producer_config
from worker.kafka.polling import BATCH_BYTES, BATCH_SIZE, poll, shows_backlog


def send_compressible(rig, count):
    """Records of nearly 1 MB, each about 250 bytes on the broker."""
    producer = Producer(producer_config(rig.settings, compression_type="zstd"))
    for number, record in enumerate(traffic(6000)[:count]):
        key, value = changed(record, padding="")
        producer.produce(rig.input, value[:-2] + b"x" * 990_000 + value[-2:], key)
        if number % 50 == 0:
            producer.flush()
    assert producer.flush(60) == 0


def test_a_poll_is_bounded_in_bytes_and_misses_nothing(rig):
    send_compressible(rig, 100)
    consumer, offsets = rig.consumer(), []
    consumer.assign([TopicPartition(rig.input, 0, OFFSET_BEGINNING)])
    while len(offsets) < 100:
        messages, _ = poll(consumer, 60)
        assert 0 < sum(map(len, messages)) <= BATCH_BYTES
        offsets += [message.offset() for message in messages]
    assert offsets == list(range(100))


def test_a_poll_of_wide_records_shows_a_backlog_though_they_are_fewer_than_a_batch():
    narrow, wide = (Message("topic", 0, 0, value=bytes(size)) for size in (200, 2000))
    polls = [[], [wide], [narrow] * 4000, [wide] * 4000, [narrow] * BATCH_SIZE]
    assert [shows_backlog(it, []) for it in polls] == [False, False, False, True, True]


def test_a_backtests_batches_are_bounded_in_bytes_too(rig):
    send_compressible(rig, 100)
    decoder = SimpleNamespace(read=lambda values, places, _: (values, places.offset.tolist()))
    with TopicSpan(rig.settings, rig.input, 1, Span()) as topic:
        batches = list(topic.read(0, decoder))
    assert all(sum(map(len, values)) < BATCH_BYTES + 10**6 for values, _ in batches)
    assert [offset for _, offsets in batches for offset in offsets] == list(range(100))


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_a_backlog_that_unpacks_to_gigabytes_is_scored_in_under_one(rig):
    count = 1200
    rig.send(traffic(6000)[-1:])
    rig.run()  # Compiling, which takes memory of its own, is then done.
    send_compressible(rig, count)
    worker = rig.start()
    rig.drain()
    assert worker.peak_bytes() < 10**9
    counts = worker.stop()
    assert (counts["records"], counts["rejected"]) == (count, 0)
