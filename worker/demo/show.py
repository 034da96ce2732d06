"""What the demo plays on its stage: a simulation with analysts, or a file."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from worker.demo.feed import paced
from worker.demo.scorecard import Scorecard
from worker.demo.simulator import Simulator
from worker.demo.stage import Alert, Stage
from worker.events.files.records import file_records
from worker.stream.verdicts import Verdict

_STEP_S = 0.1


class Step(NamedTuple):
    share: float
    """Of the input, sent so far."""
    alerts: list[Alert]
    """New since the step before."""


def play_simulation(
    stage: Stage, simulator: Simulator, scorecard: Scorecard, *, rate: float
) -> Iterator[Step]:
    """Send the traffic, while analysts who are never wrong give a verdict on each alert."""
    for traffic in paced(simulator, rate, step_s=_STEP_S):
        scorecard.tell(traffic)
        stage.send(traffic.keys(), traffic.values())
        if stage.sent == simulator.events:
            stage.catch_up()
        alerts, now = stage.take_alerts(), datetime.fromtimestamp(traffic.time[-1], UTC)
        scorecard.count(alerts, stage.rankers())
        stage.give(
            Verdict(id=alert["event"]["id"], fraud=scorecard.is_fraud(alert), known_at=now)
            for alert in alerts
        )
        yield Step(stage.sent / simulator.events, alerts)


def play_file(stage: Stage, path: Path) -> Iterator[Step]:
    """Send the file's rows as `send` does, as fast as the worker takes them."""
    for records in file_records(path, stage.settings.input, chunk_rows=4096):
        stage.send(records.keys, records.values)
        yield Step(records.share_read, stage.take_alerts())
    stage.catch_up()
    yield Step(1, stage.take_alerts())
