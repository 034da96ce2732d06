"""Read the alerts topic as an analyst's queue would: committed alerts only."""

import threading
from collections.abc import Iterator
from typing import Any

import msgspec
import structlog

from worker.kafka.topic_reader import read_topic
from worker.settings import Settings

log = structlog.get_logger()


class _RequiredFields(msgspec.Struct):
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
    """Yield batches of alerts until `stop`. Without `follow`, it ends at the end of the topic.

    Records that lack the bytes of `containing` are passed over unparsed.
    """
    topic = settings.kafka.alerts_topic
    for messages in read_topic(settings, topic, stop, from_start=from_start, follow=follow):
        wanted = (it for it in messages if containing in (it.value() or b""))
        if alerts := list(filter(None, map(_alert, wanted))):
            yield alerts


def _alert(message: Any) -> dict[str, Any] | None:
    try:
        alert: dict[str, Any] = msgspec.json.decode(message.value() or b"")
        msgspec.convert(alert, _RequiredFields)
    except (ValueError, RecursionError):
        log.warning("not_an_alert", partition=message.partition(), offset=message.offset())
        return None
    return alert
