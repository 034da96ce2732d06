"""`fraud-worker model`: list, show, pin, unpin, export, import and explain."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    stored_models,
)

if TYPE_CHECKING:
    from worker.store.models import Catalog, Models

app = typer.Typer(help="Inspect, pin and move models; explain alerts.", no_args_is_help=True)

Name = Annotated[
    str | None, typer.Argument(help="A model's name or its start. By default, the serving one.")
]


@app.command("list")
def list_models(
    as_json: JsonOption = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Show the stored models, newest first."""
    catalog = stored_models(settings_from(config, sets, redis=redis)).catalog()
    models = [
        entry.about["summary"] | _state_and_date(catalog, name)
        for name, entry in catalog.entries.items()
    ]
    if as_json:
        for model in models:
            print(json.dumps(model))
    elif models:
        fields = ("name", "state", "stored_at", "trained_through", "sample_rows", "ranker")
        heads = ("model", "state", "stored", "trained through", ">rows", "ranker")
        console().print(table(heads, ([model[field] for field in fields] for model in models)))
    else:
        console().print("No model is stored yet.")


@app.command()
def show(
    name: Annotated[
        str | None,
        typer.Argument(help="A model's name, its start, or a file. By default, the serving one."),
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Show what one model was fitted to."""
    settings = settings_from(config, sets, redis=redis)
    from worker.store.models import open_model

    model = open_model(settings, name)
    facts: dict[str, Any] = model.summary() | {
        "threshold": round(model.threshold(settings.alerts), 3),
        "suits_settings": model.suits(settings),
    }
    if as_json:
        print(json.dumps(facts))
        return
    facts["inputs"] = ", ".join(facts["inputs"])
    heads = ("model", facts.pop("name"))
    console().print(table(heads, ((key.replace("_", " "), it) for key, it in facts.items())))


@app.command()
def pin(
    name: Name = None,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Make every worker use one model, and stop refits."""
    _pin(stored_models(settings_from(config, sets, redis=redis)), name)


@app.command()
def unpin(config: ConfigOption = None, sets: SetOption = None, redis: RedisOption = None) -> None:
    """Go back to the newest model, and resume refits."""
    was_pinned = stored_models(settings_from(config, sets, redis=redis)).unpin()
    console().print("Unpinned. The newest model serves." if was_pinned else "No model is pinned.")


@app.command()
def export(
    name: Name = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default, NAME.fraud-model.")
    ] = None,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Write a model to a file."""
    settings = settings_from(config, sets, redis=redis)
    from worker.store.model_file import SUFFIX, write_model

    model = stored_models(settings).named(name)
    out = out or Path(model.name + SUFFIX)
    write_model(model, out)
    console().print(printable(f"Wrote model {model.name} to {out}."))


@app.command("import")
def import_model(
    file: Annotated[Path, typer.Argument(help="A file from `model export`.")],
    pinned: Annotated[bool, typer.Option("--pin", help="Also make every worker use it.")] = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Store an exported model, ready to be pinned."""
    settings = settings_from(config, sets, redis=redis)
    from worker.store.model_file import read_model

    model, models = read_model(file), stored_models(settings)
    models.add_without_serving(model)
    console().print(f"Stored model {model.name} in the deployment {settings.name}.")
    if not model.suits(settings):
        console().print("It was fitted with other features, forest settings or seed than these.")
    if pinned:
        _pin(models, model.name)
    elif models.catalog().serving != model.name:
        console().print(f"It serves after `fraud-worker model pin {model.name}`.")


@app.command()
def explain(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="ID|FILE", help="An alert's or event's id, or alerts as JSON; - is stdin."
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="Score an alert with this model, not its own."),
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
        print(json.dumps(report)) if as_json else _show_explanation(report)
    if any(report.get("reproduced") is False for report in reports):
        raise typer.Exit(1)


def _show_explanation(report: dict[str, Any]) -> None:
    out, facts = console(), dict(report)
    out.print(printable(f"{facts.pop('event')}: {facts.pop('outcome')}"), style="bold")
    for reason in facts.pop("reasons", ()):
        out.print(printable(f"  - {reason}"))
    features = [(name, f"{value:.6g}") for name, value in facts.pop("features").items()]
    out.print(table(("", ""), ((name.replace("_", " "), it) for name, it in facts.items())), "")
    out.print(table(("feature", ">value"), features), "")


def _pin(models: "Models", name: str | None) -> None:
    console().print(f"Pinned {models.pin(name)}. Workers switch to it within seconds.")


def _state_and_date(catalog: "Catalog", name: str) -> dict[str, Any]:
    stored_at = datetime.fromtimestamp(catalog.entries[name].saved_at, UTC)
    return {
        "state": ("pinned" if catalog.pinned else "serving") if name == catalog.serving else "",
        "stored_at": f"{stored_at:%Y-%m-%dT%H:%M:%SZ}",
    }
