"""Play a simulation or a file through the demo's embedded worker, and yield its alerts."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from worker.demo.embedded import Alert, EmbeddedWorker
from worker.demo.feed import paced
from worker.demo.scorecard import Scorecard
from worker.demo.simulator import Simulator
from worker.events.files.kafka_records import FileRecords, file_records
from worker.settings.input import InputSettings
from worker.stream.feedback_format import LabelRecord

_STEP_S = 0.1


class Step(NamedTuple):
    share: float
    """The share of the input that has been sent."""
    alerts: list[Alert]
    """The alerts since the previous step."""


def play_simulation(
    embedded: EmbeddedWorker,
    simulator: Simulator,
    scorecard: Scorecard,
    *,
    rate: float,
    analysts: bool,
) -> Iterator[Step]:
    """Send simulated traffic. With `analysts`, also send a correct verdict on each alert."""
    for traffic in paced(simulator, rate, step_s=_STEP_S):
        scorecard.add_traffic(traffic)
        embedded.send(traffic.keys(), traffic.values())
        if embedded.sent == simulator.events:
            embedded.catch_up()
        alerts, now = embedded.take_alerts(), datetime.fromtimestamp(traffic.time[-1], UTC)
        scorecard.add_alerts(alerts, {name: it["ranker"] for name, it in embedded.models().items()})
        if analysts:
            embedded.send_verdicts(
                LabelRecord(id=alert["event"]["id"], fraud=scorecard.is_fraud(alert), known_at=now)
                for alert in alerts
            )
        yield Step(embedded.sent / simulator.events, alerts)


def open_file(path: Path, settings: InputSettings) -> Iterator[FileRecords]:
    """Read a file as the records that `send` would send. An error at its start is raised now."""
    chunks = file_records(path, settings, chunk_rows=4096)
    return chain(list(islice(chunks, 1)), chunks)


def play_file(embedded: EmbeddedWorker, chunks: Iterator[FileRecords]) -> Iterator[Step]:
    """Send the records as fast as the worker takes them."""
    for records in chunks:
        embedded.send(records.keys, records.values)
        yield Step(records.share_read, embedded.take_alerts())
    embedded.catch_up()
    yield Step(1, embedded.take_alerts())
