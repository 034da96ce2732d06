"""Play a simulation or a file through the demo's embedded worker, and yield its alerts."""

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from worker.demo.embedded import Alert, EmbeddedWorker
from worker.demo.feed import paced
from worker.demo.scorecard import Scorecard
from worker.demo.simulator import Simulator, Traffic
from worker.events.files.kafka_records import FileRecords, file_records
from worker.settings.input import InputSettings
from worker.stream.feedback_format import LabelRecord
from worker.times import DAY

_STEP_S = 0.1
_CHARGEBACK_DELAY_S = 7 * DAY


class Step(NamedTuple):
    share: float
    """The share of the input that has been sent."""
    alerts: list[Alert]
    """The alerts since the previous step."""


class Chargebacks:
    """Cardholders dispute each approved fraud a week later, whether or not it was flagged.

    Verdicts fall on alerts alone, so without these the forest would seem to miss nothing.
    """

    def __init__(self) -> None:
        self._waiting: deque[tuple[float, str]] = deque()

    def due_after(self, traffic: Traffic) -> Iterator[LabelRecord]:
        """Take in the simulator's next events, and yield the chargebacks known by their end."""
        is_paid = (traffic.attack >= 0) & traffic.frame["approved"].to_numpy()
        due, ids = traffic.time[is_paid] + _CHARGEBACK_DELAY_S, traffic.frame["id"].filter(is_paid)
        self._waiting.extend(zip(due, ids, strict=True))
        while self._waiting and self._waiting[0][0] <= traffic.time[-1]:
            known_s, event_id = self._waiting.popleft()
            known_at = datetime.fromtimestamp(known_s, UTC)
            yield LabelRecord(id=event_id, fraud=True, source="chargeback", known_at=known_at)


def play_simulation(
    embedded: EmbeddedWorker,
    simulator: Simulator,
    scorecard: Scorecard,
    *,
    rate: float,
    analysts: bool,
) -> Iterator[Step]:
    """Send simulated traffic. With `analysts`, also send true verdicts, and chargebacks."""
    chargebacks = Chargebacks()
    for traffic in paced(simulator, rate, step_s=_STEP_S):
        scorecard.add_traffic(traffic)
        embedded.send(traffic.keys(), traffic.values())
        if embedded.sent == simulator.events:
            embedded.catch_up()
        alerts, now = embedded.take_alerts(), datetime.fromtimestamp(traffic.time[-1], UTC)
        scorecard.add_alerts(alerts, {name: it["ranker"] for name, it in embedded.models().items()})
        if analysts:
            embedded.send_labels(
                LabelRecord(id=alert["event"]["id"], fraud=scorecard.is_fraud(alert), known_at=now)
                for alert in alerts
            )
            embedded.send_labels(chargebacks.due_after(traffic))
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
