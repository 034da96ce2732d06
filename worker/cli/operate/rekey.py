"""`fraud-worker rekey`."""

from typing import Annotated

import typer

from worker.cli.options import ConfigOption, KafkaOption, SetOption, settings_from
from worker.cli.run import stop_on_signal


def rekey(
    source: Annotated[
        str, typer.Argument(metavar="TOPIC", help="The topic that is not keyed by card.")
    ],
    to: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="Sets kafka.input_topic, which it fills.")
    ] = None,
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
) -> None:
    """Copy a topic to the input topic, keyed by card.

    It runs until stopped, and copies each record exactly once, with its value, headers and
    timestamp. The input topic's retention must cover the oldest record.
    """
    settings = settings_from(config, sets, {"kafka.input_topic": to}, kafka=kafka)
    stop = stop_on_signal()
    from worker.tools.rekey import run_rekey

    run_rekey(settings, source, stop)
