"""`fraud-worker feedback`."""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli.display import console
from worker.cli.options import ConfigOption, KafkaOption, SetOption, names_file, settings_from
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
        bool | None,
        typer.Option(
            "--fraud/--not-fraud", help="The verdict on the event, or on a file of ids alone."
        ),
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
    from worker.stream.feedback_format import LabelRecord, Source
    from worker.tools.send_feedback import read_labels, send_labels

    source: Source = "chargeback" if chargeback else "analyst"
    if names_file(subject):
        if card or merchant:
            raise SetupError("--card and --merchant are for one event: give a file such columns.")
        labels = read_labels(Path(subject), settings.input, source, fraud)
    elif fraud is not None and subject.strip():
        labels = [LabelRecord(subject, fraud, source, card=card, merchant=merchant)]
    else:
        raise SetupError("Give an event's id with --fraud or --not-fraud, or a file that exists.")
    unfindable = send_labels(settings, labels)
    frauds = sum(label.fraud for label in labels)
    topic = settings.kafka.feedback_topic
    console().print(f"Sent to {topic}: {frauds:,} fraud, {len(labels) - frauds:,} not fraud.")
    if unfindable:
        console(stderr=True).print(
            f"{unfindable:,} will join no event: their ids pass for card numbers, and there is no "
            'card secret. Give ids as alerts show them, or set a secret or input.tokens = ["id"].'
        )
