"""Find where a partition's log diverges from the one that we read, as after an unclean election."""

import time

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from worker.kafka.clients import consumer_config
from worker.settings import Settings

_TIMEOUT_S = 5.0
_LEAST_BYTES = 1000


def surviving_offset(settings: Settings, place: TopicPartition) -> int:
    """Return the place's offset, or a lower one if the log was truncated below it.

    Only a seek makes librdkafka ask the leader where an epoch ends. If that is below the offset,
    it goes on from there, and so the first thing that it reads gives the answer. Raises
    `KafkaException`.
    """
    properties = consumer_config(
        settings,
        log_level=0,
        auto_offset_reset="latest",
        isolation_level="read_uncommitted",
        enable_partition_eof=True,
        queued_min_messages=1,
        message_max_bytes=_LEAST_BYTES,
        fetch_max_bytes=_LEAST_BYTES,
    )
    # This consumer joins no group, so it must not carry the worker's static member id.
    properties.pop("group.instance.id", None)
    consumer = Consumer(properties)
    try:
        return min(place.offset, _first_offset_read(consumer, place))
    finally:
        consumer.close()


def _first_offset_read(consumer: Consumer, place: TopicPartition) -> int:
    deadline, sought = time.monotonic() + _TIMEOUT_S, False
    consumer.assign([TopicPartition(place.topic, place.partition, place.offset)])
    while time.monotonic() < deadline:
        message = consumer.poll(0.05)
        if message is None:
            continue
        if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if sought:
            return message.offset() or 0
        # A seek is refused until the partition is being fetched, which this message proves.
        consumer.seek(place)
        sought = True
    cause = "its leader doesn't say whether the log was truncated"
    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, cause))
