"""A peer's arguments, and its log lines, which are those of `fraud-worker run`."""

import gc
import json
import signal
import sys
import threading
from dataclasses import dataclass

BATCH_SIZE = 8192
COMMIT_EVERY_S = 0.5


@dataclass(frozen=True)
class Job:
    consumer: dict
    """librdkafka properties: our worker's, but for a longer queue."""
    producer: dict
    input_topic: str
    alerts_topic: str
    alert_rate: float
    features: list[str] | None
    """The inputs of events that bring their own. None for card events."""


def begin() -> tuple[Job, threading.Event]:
    """The job, and an event that SIGTERM sets."""
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    gc.set_threshold(100_000)  # As our worker does.
    return Job(**json.loads(sys.argv[1])), stop


def log(event: str, **fields: object) -> None:
    print(json.dumps({"event": event, **fields}), file=sys.stderr, flush=True)


def log_assignment(*_: object) -> None:
    log("partitions_assigned")
