"""`fraud-worker setup`."""

from typing import Annotated

import typer

from worker.cli.display import console, printable
from worker.cli.options import ConfigOption, KafkaOption, SetOption, settings_from
from worker.errors import SetupError

_SHORTEST_RETENTION_S, _LONGEST_RETENTION_S = 3600, 100 * 365 * 86400

Partitions = Annotated[
    int, typer.Option("--partitions", metavar="N", min=1, max=10_000, help="Of the input topic.")
]
Retention = Annotated[
    str, typer.Option("--retention", metavar="TIME", help="How long the input topic keeps events.")
]
Replicas = Annotated[
    int | None,
    typer.Option(
        "--replicas",
        metavar="N",
        min=1,
        max=100,
        help="Of each topic.",
        show_default="3, or every broker if fewer",
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Ask Kafka, but create nothing.")]


def setup(
    partitions: Partitions = 12,
    retention: Retention = "30d",
    replicas: Replicas = None,
    dry_run: DryRun = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
) -> None:
    """Create the topics that are missing. No existing topic is changed."""
    settings = settings_from(config, sets, kafka=kafka)
    from worker.tools.create_topics import plan_topics, set_up

    plans, screen, failed = plan_topics(settings, partitions, _seconds(retention)), console(), []
    width = max(len(plan.name) for plan in plans)
    for outcome in set_up(settings, plans, replicas, dry_run=dry_run):
        line = printable(f"{outcome.topic:{width}}  {outcome.result}")
        screen.print(line, style="red" if outcome.failed else None)
        for warning in outcome.warnings:
            screen.print(f"{'':{width}}  {warning}", style="yellow")
        failed += [outcome.topic] * outcome.failed
    if failed:
        raise SetupError(f"Can't create {', '.join(failed)}: see above, then run setup again.")


def _seconds(retention: str) -> float:
    from worker.settings.section import seconds

    try:
        retention_s = seconds(retention)
    except ValueError as error:
        raise SetupError(f"Wrong --retention: {error}.") from None
    # A bare 30 would be seconds, and Kafka would delete events before they are scored.
    if not _SHORTEST_RETENTION_S <= retention_s <= _LONGEST_RETENTION_S:
        raise SetupError("Wrong --retention: give from an hour to 100 years, such as 30d.")
    return retention_s
