"""Run the real worker on in-process servers: librdkafka's mock cluster, and fakeredis.

They open only a loopback port and write no file. They prove nothing about delivery.
"""

import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import Producer
from fakeredis import FakeRedis, FakeServer
from pydantic import SecretStr

from worker.kafka.producer import Sender
from worker.settings import Settings
from worker.settings.section import ClientSettings
from worker.settings.servers import KafkaSettings, RedisSettings
from worker.store.models import Models
from worker.stream.feedback_format import LabelRecord
from worker.stream.monitoring.status import Status
from worker.stream.worker import run_worker
from worker.tools.read_alerts import read_alerts

Alert = dict[str, Any]

# The mock cluster drops a partition's oldest records beyond 5 MiB, read or not.
_MOST_UNREAD_BYTES = 3 << 20
_BURST_BYTES = 1 << 18
_RECORD_OVERHEAD_BYTES = 64
_PAUSE_S = 0.005


class EmbeddedWorker:
    """A running worker that can be fed, and its alerts read. `start_embedded` makes one."""

    def __init__(self, settings: Settings, threads: ThreadPoolExecutor, stop: threading.Event):
        self.settings = settings
        self.status = Status()
        self.sent = 0
        self.readers: list[Counter[str]] = [self.status.counts]
        """The counts of each reader of the input. Sending waits for the slowest."""
        self.redis = FakeRedis(server=FakeServer())
        self._sender = Sender(settings, settings.kafka.input_topic)
        self._feedback = Sender(settings, settings.kafka.feedback_topic)
        self._bursts: deque[tuple[int, int]] = deque()
        """For each burst that the worker may not have read: `sent` after it, and its bytes."""
        self._alerts: deque[Alert] = deque()
        self._alerts_seen = 0
        self._tasks = [
            threads.submit(run_worker, settings, stop, status=self.status, redis=self.redis),
            threads.submit(self._collect_alerts, stop),
        ]

    def wait_until_ready(self) -> None:
        while not self.status.ready:
            self._pause()

    def send(self, keys: Sequence[bytes | None], values: Sequence[bytes | None]) -> None:
        """Put records on the input topic, no faster than the worker reads them."""
        first = size = 0
        for end, value in enumerate(values, 1):
            size += len(value or b"") + _RECORD_OVERHEAD_BYTES
            if size >= _BURST_BYTES or end == len(values):
                while self._unread_bytes() > _MOST_UNREAD_BYTES:
                    self._pause()
                self._sender.send(zip(keys[first:end], values[first:end], strict=True))
                self.sent += end - first
                self._bursts.append((self.sent, size))
                first, size = end, 0

    def send_labels(self, labels: Iterable[LabelRecord]) -> None:
        self._feedback.send(map(LabelRecord.record, labels))

    def catch_up(self) -> None:
        """Wait until the worker has dealt with all that was sent, and its alerts have arrived."""
        while self._unread_bytes() or self._alerts_seen < self.status.counts["flagged"]:
            self._pause()

    def take_alerts(self) -> list[Alert]:
        """The alerts that have arrived since the last call."""
        return [self._alerts.popleft() for _ in range(len(self._alerts))]

    def models(self) -> dict[str, dict[str, Any]]:
        """The recent models' summaries by name, newest first."""
        entries = Models(self.redis, self.settings).catalog().entries
        return {name: entry.about["summary"] for name, entry in entries.items()}

    def close(self) -> None:
        """Flush the producers, as librdkafka warns of one that ends with undelivered records."""
        self._feedback.finish()
        self._sender.finish()

    def _unread_bytes(self) -> int:
        read = min(counts["records"] for counts in self.readers)
        while self._bursts and self._bursts[0][0] <= read:
            self._bursts.popleft()
        return sum(size for _, size in self._bursts)

    def _collect_alerts(self, stop: threading.Event) -> None:
        for alerts in read_alerts(self.settings, stop, from_start=True, follow=True):
            self._alerts.extend(alerts)
            self._alerts_seen += len(alerts)

    def _pause(self) -> None:
        """Wait a moment, and raise whatever has stopped the worker."""
        time.sleep(_PAUSE_S)
        self._sender.send(())  # Raises if a record was refused, which the worker would never count.
        for task in self._tasks:
            if task.done():
                task.result()


@contextmanager
def start_embedded(settings: Settings) -> Iterator[EmbeddedWorker]:
    """Start the servers and the worker. The servers that `settings` name are never contacted."""
    stop = threading.Event()
    with _mock_cluster() as kafka, ThreadPoolExecutor(thread_name_prefix="demo") as threads:
        try:
            with closing(
                EmbeddedWorker(_embedded_settings(settings, kafka), threads, stop)
            ) as embedded:
                embedded.wait_until_ready()
                yield embedded
        finally:
            stop.set()


@contextmanager
def _mock_cluster() -> Iterator[KafkaSettings]:
    """Start librdkafka's mock cluster, which lives as long as the client that created it."""
    with Producer({"test.mock.num.brokers": 1, "log_level": 4}) as owner:
        (broker,) = owner.list_topics().brokers.values()
        # The mock answers an empty fetch only after its full wait, even if records arrive.
        client: ClientSettings = {"fetch.wait.max.ms": 10}
        kafka = KafkaSettings(
            bootstrap_servers=f"{broker.host}:{broker.port}",
            client=client,
            max_rejections_in_a_row=0,
        )
        for topic in (name for key, name in kafka if key.endswith("_topic")):
            owner.list_topics(topic)  # Asking about a topic creates it.
        yield kafka


def _embedded_settings(settings: Settings, kafka: KafkaSettings) -> Settings:
    # Pseudonyms for full card numbers need to last only as long as this run.
    secret = settings.input.card_secret or SecretStr(secrets.token_hex())
    mapping = settings.input.model_copy(update={"card_secret": secret})
    nowhere = RedisSettings(url=SecretStr("embedded"))
    return settings.model_copy(update={"kafka": kafka, "redis": nowhere, "input": mapping})
