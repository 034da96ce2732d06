"""The consume, handle and commit loop that the plain peers share. It delivers at least once."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable

from confluent_kafka import Consumer, Producer

from benchmarks.live.peers.job import BATCH_SIZE, COMMIT_EVERY_S, Job, log, log_assignment

Handler = Callable[[list], Iterable[tuple[str | None, bytes]]]
"""From a batch of messages to the keys and values of its alerts."""


def work(job: Job, stop: threading.Event, handle: Handler, counts: Counter[str]) -> None:
    consumer, producer = Consumer(job.consumer), Producer(job.producer)
    consumer.subscribe([job.input_topic], log_assignment)
    commit_at, uncommitted = 0.0, False
    while not stop.is_set():
        if messages := consumer.consume(BATCH_SIZE, 0.02):
            for key, value in handle(messages):
                producer.produce(job.alerts_topic, value, key)
                counts["flagged"] += 1
            counts["records"] += len(messages)
            uncommitted = True
        if uncommitted and (not messages or time.monotonic() >= commit_at):
            producer.flush()
            consumer.commit(asynchronous=True)
            commit_at, uncommitted = time.monotonic() + COMMIT_EVERY_S, False
    consumer.close()
    log("worker_stopped", **counts)
