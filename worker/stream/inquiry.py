"""Find what the deployment made of one event: its alert, or else its trace in a snapshot."""

import json
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from worker.detection.alerts import Alert
from worker.detection.explanation import Recollection, recall
from worker.detection.partition import PartitionState
from worker.errors import SetupError
from worker.events.keys import field_key
from worker.kafka import require_topics
from worker.settings import Settings
from worker.store.connection import connect
from worker.store.partitions import SavedPartitions
from worker.stream.queue import read_alerts

_NEXT_VALUE = re.compile(r"\S")
_MOST_BYTES = 64 << 20


class Trace(NamedTuple):
    """What one partition's snapshot says. It knows nothing from `next_offset` on."""

    partition: int
    next_offset: int
    saved_at: float
    found: Recollection | None


def alerts_in_file(path: Path) -> list[Alert]:
    try:
        with path.open("rb") as file:
            return alerts_in(file, str(path))
    except OSError as error:
        raise SetupError(f"Can't read {path}: {error.strerror}.") from None


def alerts_in(file: BinaryIO, origin: str) -> list[Alert]:
    if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
        raise SetupError(f"{origin} is over {_MOST_BYTES >> 20} MiB: give fewer alerts at a time.")
    return parse_alerts(data.decode(json.detect_encoding(data), "replace"), origin)


def parse_alerts(text: str, origin: str) -> list[Alert]:
    """One alert, a JSON list of them, or one after another; on single lines or indented."""
    try:
        alerts = [msgspec.convert(it, Alert) for it in _json_values(text)]
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{origin} is not alerts as the worker wrote them: {error}.") from None
    if not alerts:
        raise SetupError(f"{origin} holds no alert.")
    return alerts


def _json_values(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while start := _NEXT_VALUE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield from value if isinstance(value, list) else [value]


def find_alert(settings: Settings, wanted: str) -> Alert | None:
    """The first committed alert with this id, or on the event with this id."""
    quoted = msgspec.json.encode(wanted)
    for batch in read_alerts(
        settings, threading.Event(), from_start=True, follow=False, containing=quoted
    ):
        for alert in batch:
            if wanted in (alert["alert_id"], alert["event"].get("id")):
                return parse_alerts(json.dumps(alert), f"The record of {wanted}")[0]
    return None


def trace_event(settings: Settings, event_id: str, partition: int | None) -> list[Trace]:
    """Open one partition's snapshot, or each in turn until one remembers the event.

    That one comes last.
    """
    topic, saved = settings.kafka.input_topic, SavedPartitions(connect(settings), settings)
    numbers = range(require_topics(settings, topic)[topic]) if partition is None else [partition]
    traces, key = [], field_key("id", event_id)
    for number in numbers:
        if (snapshot := saved.load(number)) is None:
            continue
        state = PartitionState.from_arrays(snapshot.arrays, settings, snapshot.partition_count)
        traces.append(Trace(number, snapshot.next_offset, snapshot.saved_at, recall(state, key)))
        if traces[-1].found:
            break
    return traces
