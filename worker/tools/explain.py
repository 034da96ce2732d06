"""Explain why an event was flagged, or why not, from its alert or else from a snapshot."""

import json
import re
import threading
import time
from collections.abc import Iterable, Iterator
from functools import cache, partial
from math import isnan
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from worker.detection.alerting.alerts import Alert
from worker.detection.explain import ScoredEvent, explain, look_up
from worker.detection.partition import PartitionState
from worker.detection.scoring.model import Model
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.mapping.hashing import field_key
from worker.kafka.topics import require_topics
from worker.settings import Settings
from worker.settings.fields import TABLES
from worker.store.models import Models
from worker.store.redis import connect
from worker.store.snapshots import SavedPartitions
from worker.times import iso_time
from worker.tools.read_alerts import read_alerts

_NEXT_VALUE = re.compile(r"\S")
_MOST_BYTES = 64 << 20
_ALERT_ID = re.compile(r"[0-9a-f]{24}")

Report = dict[str, Any]
"""Has `event`, `flagged`, `outcome` and `features`, and whichever scores and places are known."""


class Trace(NamedTuple):
    """What one partition's snapshot says. It knows nothing from `next_offset` on."""

    partition: int
    next_offset: int
    saved_at: float
    found: ScoredEvent | None


def explain_alerts(
    settings: Settings, alerts: Iterable[Alert], model: Model | None
) -> list[Report]:
    """Score each alert again with `model`, or else with the stored model that raised it."""
    own = cache(partial(_stored, settings))
    return [_of_alert(alert, model or own(alert.model)) for alert in alerts]


def explain_id(
    settings: Settings, asked_id: str, model: Model | None, partition: int | None
) -> list[Report]:
    """Explain the alert with this id or on this event, or else the event from a snapshot."""
    cards = CardNames(settings.input, may_number=True)
    wanted = cards.reference("id", asked_id)
    # One alert id in some hundred thousand passes for a card number itself.
    for candidate in {wanted, asked_id} if _ALERT_ID.fullmatch(asked_id) else {wanted}:
        if alert := find_alert(settings, candidate):
            return explain_alerts(settings, [alert], model)
    if cards.needs_its_event(asked_id):
        raise SetupError(
            "That id passes for a card number, and there is no card secret, so its event has "
            "another: give the id that the alert shows."
        )
    if model:
        raise SetupError(f"No alert has the id {wanted}, and --model is only for alerts.")
    return [_of_event(wanted, trace_event(settings, wanted, partition))]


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
    """Parse one alert, a JSON list of them, or several in a row, on single lines or indented."""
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
    """Find the first committed alert with this id, or on the event with this id."""
    quoted = msgspec.json.encode(wanted)
    for batch in read_alerts(
        settings, threading.Event(), from_start=True, follow=False, containing=quoted
    ):
        for alert in batch:
            if wanted in (alert["alert_id"], alert["event"].get("id")):
                return parse_alerts(json.dumps(alert), f"The record of {wanted}")[0]
    return None


def trace_event(settings: Settings, event_id: str, partition: int | None) -> list[Trace]:
    """Search one partition's snapshot, or each in turn until one has the event.

    The snapshot that has it comes last in the result.
    """
    topic, saved = settings.kafka.input_topic, SavedPartitions(connect(settings), settings)
    numbers = range(require_topics(settings, topic)[topic]) if partition is None else [partition]
    traces, key = [], field_key("id", event_id)
    for number in numbers:
        if (snapshot := saved.load(number)) is None:
            continue
        state = PartitionState.from_arrays(snapshot.arrays, settings, snapshot.partition_count)
        traces.append(Trace(number, snapshot.next_offset, snapshot.saved_at, look_up(state, key)))
        if traces[-1].found:
            break
    return traces


def _stored(settings: Settings, name: str | None) -> Model | None:
    if name is None:
        return None
    models = Models(connect(settings), settings)
    if name not in models.catalog().entries:
        raise SetupError(
            f"The deployment {settings.name} doesn't have the alert's model, {name[:40]}; it keeps "
            "only the last redis.keep_models. If you exported that model, give --model FILE."
        )
    return models.named(name)


def _of_alert(alert: Alert, model: Model | None) -> Report:
    report: Report = {"event": alert.event.get("id"), "flagged": True, "alert_id": alert.alert_id}
    report |= {f"{it}.{name}": text for it in TABLES for name, text in _object(alert, it).items()}
    rules = [reason.text for reason in alert.reasons if reason.code.startswith("rule:")]
    if model is None:
        outcome = "A rule flagged it during warm-up, so it has no scores."
        return report | {"outcome": outcome, "reasons": rules, "features": alert.features}
    risk, score, reasons = explain(model, alert.features, alert.event)
    # All seventeen digits of a score could pass for a card number, and be masked.
    scores = f"risk {_short(alert.risk)} and anomaly score {_short(alert.anomaly_score)}"
    if model.name != alert.model:
        outcome = f"This is another model's view. The alert has {scores}."
    else:
        report["reproduced"] = same = (risk, score) == (alert.risk, alert.anomaly_score)
        differ = f"The scores differ from the alert's {scores}: was it edited or rounded?"
        outcome = "It was flagged. Both scores are exactly the alert's." if same else differ
    return report | {
        "model": model.name,
        "risk": risk,
        "anomaly_score": score,
        "outcome": outcome,
        "reasons": rules + [reason.text for reason in reasons],
        "features": alert.features,
    }


def _object(alert: Alert, table: str) -> dict[str, str]:
    """The event's entities, codes or details. An alert from a file may hold anything there."""
    found = alert.event.get(table)
    return {name: str(text) for name, text in found.items()} if isinstance(found, dict) else {}


def _short(score: float | None) -> float | None:
    return score and round(score, 9)


def _of_event(event_id: str, traces: list[Trace]) -> Report:
    if not traces or (found := traces[-1].found) is None:
        raise SetupError(f"No alert or snapshot has the id {event_id}. {_why_not(traces)}")
    return {
        "event": event_id,
        "flagged": found.flagged,
        "time": iso_time(found.time),
        **({} if isnan(found.risk) else {"risk": found.risk, "threshold": found.threshold}),
        "partition": traces[-1].partition,
        "snapshot_next_offset": traces[-1].next_offset,
        "snapshot_age_s": _age_s(traces[-1]),
        "outcome": found.outcome,
        "features": found.features,
    }


def _why_not(traces: list[Trace]) -> str:
    if not traces:
        return "No snapshot is stored yet: the first comes within redis.snapshot_every."
    return (
        f"The oldest snapshot was saved {max(map(_age_s, traces))} s ago. The event is newer than "
        "its partition's, older than the last history.recent_events, or was skipped or rejected."
    )


def _age_s(trace: Trace) -> int:
    return max(0, round(time.time() - trace.saved_at))
