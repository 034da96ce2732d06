"""`fraud-worker model explain`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from worker.cli.display import console, printable, table
from worker.cli.options import (
    ConfigOption,
    JsonOption,
    KafkaOption,
    RedisOption,
    SetOption,
    names_file,
    settings_from,
)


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
    as_json: JsonOption = False,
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
    from worker.tools.explain import alerts_in, alerts_in_file, explain_alerts, explain_id

    chosen = open_model(settings, model) if model else None
    if subject == "-":
        reports = explain_alerts(settings, alerts_in(sys.stdin.buffer, "The input"), chosen)
    elif names_file(subject):
        reports = explain_alerts(settings, alerts_in_file(Path(subject)), chosen)
    else:
        reports = explain_id(settings, subject, chosen, partition)
    for report in reports:
        print(json.dumps(report)) if as_json else _show(report)
    if any(report.get("reproduced") is False for report in reports):
        raise typer.Exit(1)


def _show(report: dict[str, Any]) -> None:
    out, facts = console(), dict(report)
    out.print(printable(f"{facts.pop('event')}: {facts.pop('outcome')}"), style="bold")
    for reason in facts.pop("reasons", ()):
        out.print(printable(f"  - {reason}"))
    features = [(name, f"{value:.6g}") for name, value in facts.pop("features").items()]
    out.print(table(("", ""), ((name.replace("_", " "), it) for name, it in facts.items())), "")
    out.print(table(("feature", ">value"), features), "")
