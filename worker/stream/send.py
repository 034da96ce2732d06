"""Putting a file's events on the input topic."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from worker.errors import SetupError
from worker.events.files.records import Records, file_records
from worker.events.outcomes import Rejection
from worker.kafka import new_client, producer_config, require_topics
from worker.settings import Settings

KeyAndValue = tuple[bytes | None, bytes | None]

_BURST_S = 0.02
_LARGEST_BURST = 4096


@dataclass(slots=True)
class Sent:
    records: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    """Records that the worker will reject, by cause. They are sent too, as are those it skips."""
    first_rejections: dict[str, Rejection] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    share: float = 0.0


def send_file(
    path: Path,
    settings: Settings,
    *,
    rate: float | None = None,
    on_progress: Callable[[Sent], None] = lambda sent: None,
) -> Sent:
    """Send every row in order, at most `rate` a second, and wait until Kafka has them all.

    No transaction is used, so on an empty topic with one partition an offset is a row's number.
    """
    require_topics(settings, settings.kafka.input_topic)
    sender, sent, start = Sender(settings), Sent(), time.monotonic()
    size = min(int(rate * _BURST_S) + 1, _LARGEST_BURST) if rate else _LARGEST_BURST
    try:
        for burst in _bursts(file_records(path, settings.input), size, sent):
            if rate:
                time.sleep(max(start + sent.records / rate - time.monotonic(), 0))
            sender.send(burst)
            sent.records += len(burst)
            on_progress(sent)
    except SetupError as error:
        if not sent.records or sender.faults:
            raise
        sender.finish()
        raise SetupError(f"{error} The first {sent.records:,} rows were sent.") from None
    sender.finish()
    return sent


def _bursts(chunks: Iterable[Records], size: int, sent: Sent) -> Iterator[list[KeyAndValue]]:
    """The records, `size` at a time. What was found in reading them is noted in `sent`."""
    for chunk in chunks:
        sent.skipped += chunk.skipped
        for rejection in chunk.rejected:
            sent.rejected[rejection.cause] += 1
            sent.first_rejections.setdefault(rejection.cause, rejection)
        records, before = list(zip(chunk.keys, chunk.values, strict=True)), sent.share
        for first in range(0, len(records), size):
            sent.share = before + (chunk.share_read - before) * min(
                (first + size) / len(records), 1
            )
            yield records[first : first + size]


class Sender:
    """Writes (key, value) records to the input topic. Any that is lost raises `SetupError`."""

    def __init__(self, settings: Settings) -> None:
        self.faults: list[KafkaError] = []
        self._topic = settings.kafka.input_topic
        ours = {"linger.ms": 20, "compression.type": "lz4", "message.timeout.ms": 60_000}
        reports = {"delivery.report.only.error": True, "on_delivery": self._note}
        self._producer = new_client(Producer, ours | producer_config(settings) | reports)

    def send(self, records: Iterable[KeyAndValue]) -> None:
        produce, topic = self._producer.produce, self._topic
        for key, value in records:
            while True:
                try:
                    produce(topic, value, key)
                    break
                except BufferError:
                    self._check(0.02)
                except KafkaException as error:
                    self.faults.append(error.args[0])
                    self._check(0)
        self._check(0)

    def finish(self) -> None:
        while self._producer.flush(0.2):
            self._check(0)
        self._check(0)

    def _note(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self.faults.append(error)

    def _check(self, wait_s: float) -> None:
        self._producer.poll(wait_s)
        if self.faults:
            raise SetupError(f"Not every row reached {self._topic}: {self.faults[0].str()}.")
