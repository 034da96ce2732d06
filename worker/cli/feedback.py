"""`fraud-worker feedback`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from worker.cli.display import console
from worker.cli.options import ConfigOption, KafkaOption, SetOption, settings_from
from worker.errors import SetupError


def feedback(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="ID|FILE",
            help="An event's id, or a CSV, Parquet or JSON Lines file with the columns id and "
            "fraud, and if known source, known_at, card and merchant.",
        ),
    ],
    fraud: Annotated[
        bool | None, typer.Option("--fraud/--not-fraud", help="The verdict on one event.")
    ] = None,
    chargeback: Annotated[
        bool, typer.Option("--chargeback", help="The source is a chargeback, not an analyst.")
    ] = False,
    card: Annotated[str | None, typer.Option(help="The event's card.")] = None,
    merchant: Annotated[str | None, typer.Option(help="The event's merchant.")] = None,
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
) -> None:
    """Send a verdict on one event, or a file of verdicts."""
    settings = settings_from(config, sets, kafka=kafka)
    from worker.stream.verdict_file import read_verdicts
    from worker.stream.verdicts import Source, Verdict, send_verdicts

    source: Source = "chargeback" if chargeback else "analyst"
    is_file = os.path.isfile(subject)  # noqa: PTH113 - pathlib raises for a long id.
    if fraud is not None and subject.strip() and not is_file:
        verdicts = [Verdict(subject, fraud, source, card=card, merchant=merchant)]
    elif is_file and fraud is None and not (card or merchant):
        verdicts = read_verdicts(Path(subject), settings.input, source)
    else:
        raise SetupError(
            "Give either an event's id with --fraud or --not-fraud, or only a file that exists."
        )
    sent = send_verdicts(settings, verdicts)
    frauds = sum(verdict.fraud for verdict in verdicts)
    topic = settings.kafka.feedback_topic
    console().print(f"Sent to {topic}: {frauds:,} fraud, {sent - frauds:,} not fraud.")
