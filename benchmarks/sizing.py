"""Check the sizing formula of docs/runbook.md against real runs: `python -m benchmarks.sizing`.

Each run is one worker process with default settings, on a Kafka and a Redis of its own. Linux only.
"""

import tempfile
from pathlib import Path

import polars as pl

from benchmarks.live.bench import records_of, simulate
from benchmarks.live.contender import Contender, our_arguments
from benchmarks.timing import print_table
from tests.servers import KafkaServer, RedisServer
from tests.stream.rig import Rig, until

HEADER = [
    "Events",
    "Cards seen",
    "Partitions",
    "Worker's peak MB",
    "Formula",
    "Redis MB",
    "Formula",
]
RUNS = [(2_000_000, 20_000, 12), (4_000_000, 2_000_000, 4)]
"""Events, cards and partitions: a full window of few cards, and a short one of many."""


def predicted_mb(cards: int, merchants: int, partitions: int) -> tuple[float, float]:
    """The memory that the formula predicts for a single worker, and for Redis."""
    ledgers = sum(max(bound, 8192 * partitions) for bound in (200_000, 100_000))
    sample, training, shared = 450 * 300_000, 1.75 * 310 * 400_000, 110 * merchants
    state = 450 * cards + 450 * ledgers + sample
    worker = 400e6 + sample + training + 2 * shared + state + 2 * state / partitions
    redis = 128e6 + 2 * state + state / partitions + 3 * shared + 1.5 * sample + training
    return worker / 1e6, redis / 1e6


def measure(kafka: KafkaServer, events: int, cards: int, partitions: int) -> list[str]:
    seen = pl.concat(chunk.frame["card", "merchant"] for chunk in simulate(events, cards))
    cards_seen, merchants = seen["card"].n_unique(), seen["merchant"].n_unique()
    logs, often = Path(tempfile.mkdtemp()), {"redis.snapshot_every": "5s"}
    with RedisServer(persistent=False) as redis, Rig(kafka, redis, logs, partitions, often) as rig:
        worker = Contender(rig, our_arguments(rig), logs)
        rig.send(records_of(simulate(events, cards)))
        rig.drain(900)
        until(lambda: _saved(worker) == rig.ends(), "the last snapshots")
        peaks = worker.memory_mb(), rig.redis.info("memory")["used_memory_peak"] / 1e6
        worker.stop()
    worker_mb, redis_mb = predicted_mb(cards_seen, merchants, partitions)
    figures = (events, cards_seen, partitions, peaks[0], worker_mb, peaks[1], redis_mb)
    return [f"{figure:,.0f}" for figure in figures]


def _saved(worker: Contender) -> list[int]:
    offsets = {line["partition"]: line["next_offset"] for line in worker.events("partition_saved")}
    return [offsets[number] for number in sorted(offsets)]


def main() -> None:
    with KafkaServer(quick_start=False) as kafka:
        print_table("Sizing", HEADER, (measure(kafka, *run) for run in RUNS))


if __name__ == "__main__":
    main()
