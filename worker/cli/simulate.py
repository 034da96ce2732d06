"""`fraud-worker simulate`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from worker.cli.display import printable
from worker.cli.options import ConfigOption, KafkaOption, SetOption, settings_from
from worker.errors import SetupError

_MOST_EVENTS = 1_000_000_000
_MOST_EVENTS_IN_A_FILE = 20_000_000


def simulate(
    cards: Annotated[
        int, typer.Option(min=1, max=1_000_000, metavar="N", help="How many cardholders.")
    ] = 5000,
    days: Annotated[
        int, typer.Option(min=1, max=3650, metavar="N", help="How many days, from 2025-01-06.")
    ] = 30,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a new .parquet, .csv or .jsonl, with labels."),
    ] = None,
    rate: Annotated[
        int, typer.Option(min=1, max=10**9, metavar="N", help="At most N events a second.")
    ] = 100_000,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on after the events that the topic has had.")
    ] = False,
    config: ConfigOption = None,
    sets: SetOption = None,
    kafka: KafkaOption = None,
) -> None:
    """Make up card traffic with attacks, for a topic or a file.

    Without --out it goes to the input topic, which must be empty. The setting `seed` varies it.
    """
    from worker.demo.feed import send_traffic, write_traffic
    from worker.demo.simulator import EVENTS_PER_CARD_DAY, Simulator

    settings = settings_from(config, sets, kafka=kafka)
    events = math.ceil(cards * days * EVENTS_PER_CARD_DAY)
    if events > (most := _MOST_EVENTS_IN_A_FILE if out else _MOST_EVENTS):
        raise SetupError(f"That is {events:,} events, over {most:,}: lower --cards or --days.")
    simulator = Simulator(cards=cards, events=events, days=days, seed=settings.seed)
    if out:
        write_traffic(simulator, out)
        attacks = len(simulator.attacks)
        print(f"Wrote {events:,} events with {attacks:,} attacks to {printable(out)}.")
    else:
        sent = send_traffic(simulator, settings, rate=rate, resume=resume)
        print(f"Sent {sent:,} events to {settings.kafka.input_topic}.")
