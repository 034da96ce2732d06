"""Read the alerts topic as an analyst's queue would: committed alerts only."""

import threading
from collections.abc import Iterator
from typing import Any

import msgspec
import structlog
from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, TopicPartition

from worker.kafka import consumer_config, new_client, require_topics
from worker.settings import Settings
from worker.stream.group import leave
from worker.stream.records import poll

log = structlog.get_logger()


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
    consumer.assign([TopicPartition(topic, number, start) for number in unfinished])
    try:
        while unfinished and not stop.is_set():
            messages, errors = poll(consumer, 0.2)
            ended = (it for it in errors if it.error() == KafkaError._PARTITION_EOF)
            unfinished -= {it.partition() for it in ended}
            wanted = (it for it in messages if containing in (it.value() or b""))
            if alerts := list(filter(None, map(_alert, wanted))):
                yield alerts
    finally:
        leave(consumer)


def _alert(message: Any) -> dict[str, Any] | None:
    try:
        alert: dict[str, Any] = msgspec.json.decode(message.value() or b"")
        msgspec.convert(alert, _Shown)
    except (ValueError, RecursionError):
        log.warning("not_an_alert", partition=message.partition(), offset=message.offset())
        return None
    return alert
