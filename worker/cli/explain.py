"""`fraud-worker model explain`."""

import json
import sys
import time
from datetime import UTC, datetime
from functools import cache, partial
from os.path import isfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from worker.cli.display import console, printable, table
from worker.cli.options import ConfigOption, KafkaOption, RedisOption, SetOption, settings_from
from worker.errors import SetupError

if TYPE_CHECKING:
    from worker.detection.alerts import Alert
    from worker.detection.model import Model
    from worker.settings import Settings
    from worker.stream.inquiry import Trace

Report = dict[str, Any]

_LARGEST = 64 * 2**20


def explain(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="ID|FILE", help="An alert's or event's id, or alerts as JSON; - is stdin."
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="Judge an alert by this model, not by its own."),
    ] = None,
    partition: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Open only this partition's snapshot.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Say why an event was flagged, or why not.

    An alert's scores are worked out again from its features and its model. The exit status is 1
    if they come out differently.
    """
    settings = settings_from(config, sets, kafka=kafka, redis=redis)
    from worker.store.models import open_model

    chosen = open_model(settings, model) if model else None
    own = cache(partial(_stored, settings))
    reports = [
        _of_alert(alert, chosen or own(alert.model)) for alert in _alerts(settings, subject)
    ] or [_of_event(settings, _shown_id(settings, subject), partition)]
    for report in reports:
        print(json.dumps(report)) if as_json else _show(report)
    if any(report.get("reproduced") is False for report in reports):
        raise typer.Exit(1)


def _alerts(settings: "Settings", subject: str) -> list["Alert"]:
    from worker.stream.inquiry import find_alert, parse_alerts

    if subject == "-":
        data, origin = sys.stdin.buffer.read(_LARGEST + 1), "The input"
    elif isfile(subject):  # noqa: PTH113 - Path's raises for an id too long to be a file's name.
        data, origin = _start_of(Path(subject)), subject
    elif subject.endswith((".json", ".jsonl")):
        raise SetupError(f"There is no file {subject}.")
    else:
        return list(filter(None, [find_alert(settings, _shown_id(settings, subject))]))
    if len(data) > _LARGEST:
        raise SetupError(f"{origin} is over {_LARGEST >> 20} MiB: give fewer alerts at a time.")
    return parse_alerts(data.decode(json.detect_encoding(data), "replace"), origin)


def _shown_id(settings: "Settings", subject: str) -> str:
    from worker.events.cards import CardNames

    return CardNames(settings.input, may_number=True).reference("id", subject)


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_LARGEST + 1)
    except OSError as error:
        raise SetupError(f"Can't read {path}: {error.strerror}.") from None


def _stored(settings: "Settings", name: str | None) -> "Model | None":
    from worker.store.connection import connect
    from worker.store.models import Models

    if name is None:
        return None
    models = Models(connect(settings), settings)
    if name not in models.catalog().entries:
        raise SetupError(
            f"The deployment {settings.name} doesn't have the alert's model, {name[:40]}; it keeps "
            "only the last redis.keep_models. If you exported that model, give --model FILE."
        )
    return models.named(name)


def _of_alert(alert: "Alert", model: "Model | None") -> Report:
    from worker.detection.explanation import explain

    report: Report = {"event": alert.event.get("id"), "flagged": True, "alert_id": alert.alert_id}
    rules = [reason.text for reason in alert.reasons if reason.code.startswith("rule:")]
    if model is None:
        outcome = "A rule flagged it during warm-up, so it has no scores."
        return report | {"outcome": outcome, "reasons": rules, "features": alert.features}
    risk, score, reasons = explain(model, alert.features, alert.event)
    scores = f"risk {alert.risk} and anomaly score {alert.anomaly_score}"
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


def _of_event(settings: "Settings", subject: str, partition: int | None) -> Report:
    from worker.kafka import require_topics
    from worker.store.connection import connect
    from worker.store.partitions import SavedPartitions
    from worker.stream.inquiry import trace_event

    topic = settings.kafka.input_topic
    numbers = range(require_topics(settings, topic)[topic]) if partition is None else [partition]
    traces = trace_event(SavedPartitions(connect(settings), settings), settings, subject, numbers)
    if not traces or (found := traces[-1].found) is None:
        raise SetupError(f"No alert or snapshot has the id {subject}. {_why_not(traces)}")
    scores = {"risk": found.risk, "threshold": found.threshold}
    return {
        "event": subject,
        "flagged": found.flagged,
        "time": f"{datetime.fromtimestamp(found.time, UTC):%Y-%m-%dT%H:%M:%SZ}",
        **(scores if found.risk == found.risk else {}),
        "partition": traces[-1].partition,
        "snapshot_next_offset": traces[-1].next_offset,
        "snapshot_age_s": _age_s(traces[-1]),
        "outcome": found.outcome,
        "features": found.features,
    }


def _why_not(traces: list["Trace"]) -> str:
    if not traces:
        return "No snapshot is stored yet."
    return (
        f"The oldest snapshot was saved {max(map(_age_s, traces))} s ago. The event is newer than "
        "its partition's, older than the last history.recent_events, or was skipped or rejected."
    )


def _age_s(trace: "Trace") -> int:
    return max(0, round(time.time() - trace.saved_at))


def _show(report: Report) -> None:
    out, facts = console(), dict(report)
    outcome, reasons, features = (
        facts.pop("outcome"),
        facts.pop("reasons", ()),
        facts.pop("features"),
    )
    out.print(printable(f"{facts.pop('event')}: {outcome}"), style="bold")
    for reason in reasons:
        out.print(printable(f"  - {reason}"))
    out.print(table(("", ""), ((name.replace("_", " "), it) for name, it in facts.items())))
    out.print(table(("feature", ">value"), ((name, f"{it:.6g}") for name, it in features.items())))
    out.print()
