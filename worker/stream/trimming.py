"""Alerts as outputs, and shorter forms of an output for a topic that can't take it whole."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from worker.detection.alerting.alerts import Alert
from worker.kafka.outputs import Output

_LONGEST_TEXT = 128
_ESSENTIAL_FIELDS = ("id", "time", "card", "amount", "currency")


def alert_output(alert: Alert, topic: str) -> Output:
    """Encode the alert as JSON, keyed by its card."""
    return Output(
        topic,
        alert.event.get("card"),
        msgspec.json.encode(alert),
        source=(alert.source.partition, alert.source.offset),
        fallbacks=partial(_shorter_alerts, alert, topic),
    )


def shortened(output: Output, document: dict[str, Any]) -> Iterator[Output]:
    """Yield the output with `document` as its value, marked as trimmed, with long texts cut."""
    fields = {name: it if name == "source" else _cut(it) for name, it in document.items()}
    value = msgspec.json.encode(fields | {"trimmed": True})
    yield output._replace(key=_cut(output.key), value=value)


def _shorter_alerts(alert: Alert, topic: str) -> Iterator[Output]:
    """Yield ever shorter forms. The last has no text from the event, so its size is bounded."""
    output, whole = alert_output(alert, topic), msgspec.json.decode(msgspec.json.encode(alert))
    yield from shortened(output, whole)
    event = {name: it for name, it in whole["event"].items() if name in _ESSENTIAL_FIELDS}
    bare = {"event": event, "reasons": whole["reasons"][:1], "features": {}}
    yield from shortened(output, whole | bare)
    no_texts = {"event": {"id": "…", "time": event.get("time")}, "reasons": [], "features": {}}
    yield from shortened(output._replace(key=alert.case_id), whole | no_texts)


def _cut(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _cut(it) for name, it in value.items()}
    if isinstance(value, list):
        return list(map(_cut, value))
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return value[:_LONGEST_TEXT] + "…"
    return value
