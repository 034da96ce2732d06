"""Send a file's events to the input topic."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from worker.events.files.kafka_records import FileRecords, file_records
from worker.events.plausibility import require_plausible
from worker.events.rejections import Rejection
from worker.kafka.producer import KeyAndValue, Sender
from worker.kafka.topics import require_topics
from worker.settings import Settings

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

    What is sent can't be taken back, so the whole file is read once before anything is sent.
    No transaction is used, so on an empty topic with one partition an offset is a row's number.
    """
    require_topics(settings, settings.kafka.input_topic)
    require_plausible(path, settings.input, whole=True)
    sender, sent, start = Sender(settings, settings.kafka.input_topic), Sent(), time.monotonic()
    size = min(int(rate * _BURST_S) + 1, _LARGEST_BURST) if rate else _LARGEST_BURST
    for burst in _bursts(file_records(path, settings.input), size, sent):
        if rate:
            time.sleep(max(start + sent.records / rate - time.monotonic(), 0))
        sender.send(burst)
        sent.records += len(burst)
        on_progress(sent)
    sender.finish()
    return sent


def _bursts(chunks: Iterable[FileRecords], size: int, sent: Sent) -> Iterator[list[KeyAndValue]]:
    """Yield the records `size` at a time, and count skipped and rejected ones in `sent`."""
    for chunk in chunks:
        sent.skipped += chunk.skipped
        for rejection in chunk.rejected:
            sent.rejected[rejection.cause] += 1
            sent.first_rejections.setdefault(rejection.cause, rejection)
        records, before = list(zip(chunk.keys, chunk.values, strict=True)), sent.share
        for first in range(0, len(records), size):
            share_of_chunk = min((first + size) / len(records), 1)
            sent.share = before + (chunk.share_read - before) * share_of_chunk
            yield records[first : first + size]
