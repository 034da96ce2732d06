"""Send simulated traffic to a real broker, or write it to a file."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl
from confluent_kafka import Consumer, TopicPartition

from worker.demo.simulator import Simulator, Traffic
from worker.errors import SetupError
from worker.kafka.clients import consumer_config, new_client
from worker.kafka.producer import Sender
from worker.kafka.topics import require_topics
from worker.settings import Settings

_WRITERS: dict[str, Callable[[pl.DataFrame, BinaryIO], object]] = {
    ".parquet": pl.DataFrame.write_parquet,
    ".csv": pl.DataFrame.write_csv,
    ".jsonl": pl.DataFrame.write_ndjson,
}


def paced(
    simulator: Iterable[Traffic], rate: float, *, step_s: float, skip: int = 0
) -> Iterator[Traffic]:
    """Yield the events after the first `skip`, every `step_s`, at most `rate` a second."""
    step, due = int(rate * step_s) + 1, time.monotonic()
    for traffic in simulator:
        for first in range(skip, len(traffic), step):
            time.sleep(max(due - time.monotonic(), 0))
            part = traffic.slice(first, step)
            due = time.monotonic() + len(part) / rate
            yield part
        skip = max(skip - len(traffic), 0)


def send_traffic(simulator: Simulator, settings: Settings, *, rate: float, resume: bool) -> int:
    """Fill the input topic, and return how many events were sent.

    Made-up events would spoil what a worker has learned from real ones, so a topic that has ever
    held a record is refused, unless `resume` says that its records are this simulator's first.
    """
    held = _records_so_far(settings)
    if held and not resume:
        raise SetupError(
            f"The topic {settings.kafka.input_topic} has had records already: simulate into an "
            "empty one, or pass --resume if they came from this same command."
        )
    sender = Sender(settings, settings.kafka.input_topic)
    try:
        for traffic in paced(simulator, rate, step_s=0.1, skip=held):
            sender.send(zip(traffic.keys(), traffic.values(), strict=True))
    finally:
        sender.finish()
    return max(simulator.events - held, 0)


def write_traffic(simulator: Simulator, path: Path) -> None:
    """Write the events and their labels to a new file, of the kind that its name ends in."""
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise SetupError(f"Give --out a name that ends in {', '.join(_WRITERS)}.")
    events = pl.concat(traffic.labelled() for traffic in simulator)
    try:
        with path.open("xb") as file:
            write(events, file)
    except OSError as error:
        raise SetupError(f"Can't write {path}: {error.strerror or error}.") from None


def _records_so_far(settings: Settings) -> int:
    topic = settings.kafka.input_topic
    partitions = [TopicPartition(topic, it) for it in range(require_topics(settings, topic)[topic])]
    with new_client(Consumer, consumer_config(settings)) as consumer:
        timeout_s = settings.kafka.connect_timeout
        return sum(consumer.get_watermark_offsets(it, timeout_s)[1] for it in partitions)
