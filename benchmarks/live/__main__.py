"""Run `fraud-worker run` and its peers side by side, on an Apache Kafka and a Redis of their own.

Run `python -m benchmarks.live` from the checkout, on Linux. Every backlog is timed from outside,
from the assignment of partitions until the group has committed the last record. The worker
saves a snapshot each minute, so a backlog that is drained sooner includes none.

Quix Streams pins an older confluent-kafka than ours, so it needs an environment of its own:

    python -m venv /tmp/quix && /tmp/quix/bin/pip install quixstreams river
    python -m benchmarks.live --quix-python /tmp/quix/bin/python
"""

import argparse
import os
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

from redis import Redis

from benchmarks.live import backlogs, delays, production, restarts, soak, table
from benchmarks.live.bench import Bench
from benchmarks.timing import data_parser, print_table
from tests.servers import KafkaServer, RedisServer

PARTS = {
    "usual": backlogs.usual,
    "peers": backlogs.peers,
    "quix": backlogs.quix,
    "partitions": backlogs.partitions,
    "cards": backlogs.cards,
    "ranker": production.ranker,
    "production": production.production,
    "flood": backlogs.flood,
    "wide": backlogs.wide,
    "wider": backlogs.wider,
    "memory": backlogs.memory,
    "latency": delays.latency,
    "distant": delays.distant,
    "thousand": restarts.thousand,
    "help": restarts.help_page,
    "restart": restarts.restart,
    "snapshots": restarts.snapshots,
}


def options() -> argparse.Namespace:
    parser = data_parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    add("--events", type=int, default=2_000_000, help="the size of a backlog, 200,000 or more")
    add("--rounds", type=int, default=3, help="how often each comparison of backlogs is made")
    add("--seconds", type=float, default=20, help="the length of a run with live traffic")
    add("--quix-python", type=Path, help="a Python that has quixstreams and river")
    add(
        "--soak", type=int, nargs="?", const=50_000_000, help="only follow memory, over 50 M events"
    )
    return parser.parse_args()


def measure(bench: Bench, names: Iterable[str], failed: list[str]) -> Iterator[table.Row]:
    """A part whose checks fail is added to `failed`, and the others still run."""
    for name in names:
        try:
            yield from PARTS[name](bench)
        except AssertionError:
            traceback.print_exc()
            failed.append(name)
            yield table.Row(name, "**failed**")
        Redis.from_url(bench.redis.url).flushall()


def main() -> None:
    given = options()
    logs = Path(tempfile.mkdtemp(prefix="fraud-worker-live-"))
    print(f"The contenders' logs go to {logs}")
    # Deleted records should leave the disk soon.
    broker = {"log.retention.check.interval.ms": 10_000, "log.segment.delete.delay.ms": 1000}
    with KafkaServer(broker, quick_start=False) as kafka, RedisServer(persistent=False) as redis:
        sizes = (given.events, given.rounds, given.seconds)
        bench = Bench(kafka, redis, logs, *sizes, given.data, given.quix_python)
        if given.soak:
            print_table("Memory over a long run", soak.HEADER, soak.soak(bench, given.soak))
            return
        bench.warm_up()
        rows = measure(bench, given.only or PARTS, failed := [])
        cores = len(os.sched_getaffinity(0))
        print_table(f"Workers, servers and the sender share {cores} cores", table.HEADER, rows)
    if failed:
        raise SystemExit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
