"""`fraud-worker model`."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.display import console, table
from worker.cli.options import ConfigOption, RedisOption, SetOption, settings_from

if TYPE_CHECKING:
    from worker.store.models import Models

app = typer.Typer(help="List, pin and unpin the stored models.", no_args_is_help=True)


@app.command("list")
def list_models(
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Show the stored models, newest first."""
    catalog = _models(config, sets, redis).catalog()
    models = [
        entry.about["summary"]
        | {
            "state": ("pinned" if catalog.pinned else "serving") if name == catalog.serving else "",
            "stored_at": f"{datetime.fromtimestamp(entry.saved_at, UTC):%Y-%m-%dT%H:%M:%SZ}",
        }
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
def pin(
    name: Annotated[
        str | None, typer.Argument(help="A model's name or its start. By default, the serving one.")
    ] = None,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Make every worker use one model, and stop refits."""
    pinned = _models(config, sets, redis).pin(name)
    console().print(f"Pinned {pinned}. Workers switch to it within seconds.")


@app.command()
def unpin(config: ConfigOption = None, sets: SetOption = None, redis: RedisOption = None) -> None:
    """Go back to the newest model, and resume refits."""
    was_pinned = _models(config, sets, redis).unpin()
    console().print("Unpinned. The newest model serves." if was_pinned else "No model is pinned.")


def _models(config: Path | None, sets: list[str] | None, redis: str | None) -> "Models":
    settings = settings_from(config, sets, redis=redis)
    from worker.store.connection import connect
    from worker.store.models import Models

    return Models(connect(settings), settings)
