"""Time a worker's start on a long feedback topic, and its pauses: `python -m benchmarks.feedback`.

It uses a Kafka and a Redis of its own. Half of the labels are frauds, and they span two years.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.live.bench import records_of, simulate
from benchmarks.timing import print_table
from tests.servers import KafkaServer, RedisServer
from tests.stream.rig import Rig, until
from tests.stream.traffic import detector_after
from worker.detection.detector import Detector
from worker.detection.precompile import warm_up
from worker.detection.state.labels import Label, LabelBook
from worker.events.mapping.hashing import key_of
from worker.kafka.polling import BATCH_SIZE
from worker.store.coordination import label_blobs
from worker.stream.monitoring.status import Status
from worker.stream.sync.feedback import Feedback
from worker.times import DAY, iso_time

HEADER = ["Work", "Seconds", "CPU s"]
_START, _SPAN_S = 1.7e9, 730 * DAY
_BOOK = 100_000


def label_records(count: int) -> Iterator[tuple[bytes, str]]:
    for number in range(count):
        label = {
            "id": f"old_{number}",
            "fraud": number % 2 == 0,
            "known_at": iso_time(_START + _SPAN_S * number / count),
            "card": f"tok_{number // 3}",
            "merchant": f"m_{number * 7919 % 5000}",
        }
        yield label["id"].encode(), json.dumps(label)


class Stopwatch:
    def __init__(self) -> None:
        self._start = time.perf_counter(), time.process_time()

    def row(self, work: str) -> list[str]:
        spent = np.subtract((time.perf_counter(), time.process_time()), self._start)
        return [work, *(f"{it:.3f}" for it in spent)]


def starts(rig: Rig, count: int) -> Iterator[list[str]]:
    rig.kafka.create_topic(rig.feedback_topic, 3)
    rig.send(label_records(count), rig.feedback_topic)
    blobs, status, watch = label_blobs(rig.redis, rig.settings), Status(ready=True), Stopwatch()
    first = Feedback(detector := Detector(rig.settings), blobs, rig.settings, status)
    while status.feedback.total() < count:
        first.update()
        time.sleep(0.001)
    yield watch.row(f"Reading {count:,} labels, with none in Redis")
    first.share_now(time.monotonic() + 30)
    watch = Stopwatch()
    Feedback(again := Detector(rig.settings), blobs, rig.settings, Status())
    yield watch.row("Loading them at a restart")
    assert set(again.labels.ids) == set(detector.labels.ids)

    rig.send(records_of(simulate(1000)))
    rig.start().await_event("partition_restored")
    rig.processes[-1].stop()
    start = time.perf_counter()
    worker = rig.start()
    until(lambda: worker.events("partition_restored"))
    yield ["A whole restart, from its launch", f"{time.perf_counter() - start:.3f}", ""]


def pauses() -> Iterator[list[str]]:
    """Time what the scoring thread does with a full book, all of whose events it holds."""
    detector, peer = detector_after(list(records_of(simulate(_BOOK)))), LabelBook(_BOOK)
    labels = [Label(key_of(f"tx_{n}"), n % 2 == 0, False, _START + n) for n in range(_BOOK)]
    detector.add_labels(labels[: -BATCH_SIZE - 100])
    watch = Stopwatch()
    detector.add_labels(labels[-BATCH_SIZE - 100 : -100])
    yield watch.row(f"A pause to join {BATCH_SIZE:,} labels")
    watch = Stopwatch()
    ours = detector.labels.to_arrays()
    yield watch.row(f"A pause to copy a book of {_BOOK:,}")
    peer.merge(ours)
    peer.add(labels[-100:])
    theirs, watch = peer.to_arrays(), Stopwatch()
    detector.merge_labels(theirs)
    yield watch.row("A pause to merge a peer's, which has 100 more")
    assert len(detector.labels) == _BOOK


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, default=2_000_000)
    count, logs = parser.parse_args().labels, Path(tempfile.mkdtemp())
    with (
        KafkaServer() as kafka,
        RedisServer(persistent=False) as redis,
        Rig(kafka, redis, logs) as rig,
    ):
        warm_up(rig.settings)
        print_table(
            "Feedback", HEADER, (row for it in (starts(rig, count), pauses()) for row in it)
        )


if __name__ == "__main__":
    main()
