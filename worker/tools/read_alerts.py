"""Read the alerts topic as an analyst's queue would: committed alerts only."""

import threading
import time
from collections.abc import Iterator
from typing import Any

import msgspec
import structlog
from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from worker.kafka.clients import consumer_config, leave, new_client, require_topics
from worker.kafka.polling import poll
from worker.settings import Settings

log = structlog.get_logger()

_LOOK_EVERY_S = 5.0


class _Shown(msgspec.Struct):
    """What a record must have to be an alert."""

    alert_id: str
    case_id: str
    opens_case: bool
    risk: float | None
    event: dict[str, Any]
    reasons: list[dict[str, Any]]


def read_alerts(
    settings: Settings,
    stop: threading.Event,
    *,
    from_start: bool,
    follow: bool,
    containing: bytes = b"",
) -> Iterator[list[dict[str, Any]]]:
    """Alerts as they come, until `stop`. Without `follow`, it ends at the end of the topic.

    Records that lack the bytes of `containing` are passed over unparsed.
    """
    topic = settings.kafka.alerts_topic
    unfinished = set(range(require_topics(settings, topic)[topic]))
    consumer = new_client(Consumer, consumer_config(settings, enable_partition_eof=not follow))
    start = OFFSET_BEGINNING if from_start else OFFSET_END
    consumer.incremental_assign([TopicPartition(topic, number, start) for number in unfinished])
    look_at = time.monotonic() + _LOOK_EVERY_S
    try:
        while unfinished and not stop.is_set():
            if follow and time.monotonic() >= look_at:
                _take_new_partitions(consumer, topic)
                look_at = time.monotonic() + _LOOK_EVERY_S
            messages, errors = poll(consumer, 0.2)
            ended = (it for it in errors if it.error() == KafkaError._PARTITION_EOF)
            unfinished -= {it.partition() for it in ended}
            wanted = (it for it in messages if containing in (it.value() or b""))
            if alerts := list(filter(None, map(_alert, wanted))):
                yield alerts
    finally:
        leave(consumer)


def _take_new_partitions(consumer: Consumer, topic: str) -> None:
    """Read partitions that were added to the topic, from their start."""
    try:
        numbers = set(consumer.list_topics(topic, 1).topics[topic].partitions)
    except KafkaException:
        return
    if new := numbers - {place.partition for place in consumer.assignment()}:
        consumer.incremental_assign([TopicPartition(topic, it, OFFSET_BEGINNING) for it in new])


def _alert(message: Any) -> dict[str, Any] | None:
    try:
        alert: dict[str, Any] = msgspec.json.decode(message.value() or b"")
        msgspec.convert(alert, _Shown)
    except (ValueError, RecursionError):
        log.warning("not_an_alert", partition=message.partition(), offset=message.offset())
        return None
    return alert
