"""Play a simulation or a file through the demo's embedded worker, and yield its alerts."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from worker.demo.feed import paced
from worker.demo.scorecard import Scorecard
from worker.demo.simulator import Simulator
from worker.demo.stage import Alert, Stage
from worker.events.files.kafka_records import Records, file_records
from worker.settings.input import InputSettings
from worker.stream.feedback_format import Verdict

_STEP_S = 0.1


class Step(NamedTuple):
    share: float
    """The share of the input that has been sent."""
    alerts: list[Alert]
    """The alerts since the previous step."""


def play_simulation(
    stage: Stage, simulator: Simulator, scorecard: Scorecard, *, rate: float, analysts: bool
) -> Iterator[Step]:
    """Send simulated traffic. With `analysts`, also send a correct verdict on each alert."""
    for traffic in paced(simulator, rate, step_s=_STEP_S):
        scorecard.tell(traffic)
        stage.send(traffic.keys(), traffic.values())
        if stage.sent == simulator.events:
            stage.catch_up()
        alerts, now = stage.take_alerts(), datetime.fromtimestamp(traffic.time[-1], UTC)
        scorecard.count(alerts, {name: it["ranker"] for name, it in stage.models().items()})
        if analysts:
            stage.give(
                Verdict(id=alert["event"]["id"], fraud=scorecard.is_fraud(alert), known_at=now)
                for alert in alerts
            )
        yield Step(stage.sent / simulator.events, alerts)


def open_file(path: Path, settings: InputSettings) -> Iterator[Records]:
    """Read a file as the records that `send` would send. An error at its start is raised now."""
    chunks = file_records(path, settings, chunk_rows=4096)
    return chain(list(islice(chunks, 1)), chunks)


def play_file(stage: Stage, chunks: Iterator[Records]) -> Iterator[Step]:
    """Send the records as fast as the worker takes them."""
    for records in chunks:
        stage.send(records.keys, records.values)
        yield Step(records.share_read, stage.take_alerts())
    stage.catch_up()
    yield Step(1, stage.take_alerts())
