"""`fraud-worker reset`."""

from typing import Annotated

import typer

from worker.cli.display import console
from worker.cli.options import ConfigOption, RedisOption, SetOption, settings_from


def reset(
    everything: Annotated[
        bool, typer.Option("--all", help="Delete the models, labels, rules and lists too.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")] = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    redis: RedisOption = None,
) -> None:
    """Delete the stored card history, to have it rebuilt.

    Stop all workers first. At their next start they rebuild history from what the input topic
    still holds. Kafka's offsets are left alone, so no alert is repeated.
    """
    settings = settings_from(config, sets, redis=redis)
    from worker.store.coordination import forget
    from worker.store.redis import connect

    client = connect(settings)
    what = "card history, models, labels, rules and lists" if everything else "card history"
    if not yes:
        typer.confirm(f"Delete the {what} of {settings.name}?", abort=True)
    deleted = forget(client, settings, everything=everything)
    console().print(f"Deleted the {what} of {settings.name}: {deleted:,} keys.")
