"""How fast `fraud-worker backtest` is, and how it grows. Prints Markdown.

    python -m benchmarks.backtest [--rows N...] [--sources KIND...] [--growth N] [--handbook DIR]
                                  [--inputs DIR] [--kafka SERVERS]

Every figure is of a whole process, imports and outputs included, with kernels already compiled.
Every source is timed on 10,000 rows and on ten million. To run that in pieces, name one source at
a time, and keep the generated files in `--inputs` and the topics on your own `--kafka`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

SOURCES = ("parquet", "csv", "jsonl", "topic")
EVENTS_A_CARD_DAY = 2.5
PARTITIONS = 4


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} | {self.cpu_s:.1f} | {self.peak_mb:,.0f}"


def cost(module: str, *arguments: object) -> Cost:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_mb)


def ours(folder: Path, *arguments: object) -> Cost:
    return cost("worker", "backtest", *arguments, "--out", folder / "ours")


class Inputs(NamedTuple):
    """Simulated traffic. Each input is made when it is first asked for, and then kept."""

    folder: Path
    servers: str

    def file(self, rows: int, cards: int, suffix: str = "parquet") -> Path:
        path = self.folder / f"backtest-{rows}-{cards}.{suffix}"
        if not path.exists():
            partial = path.with_stem("unfinished")
            if suffix == "parquet":
                _in_child_process(_simulate, partial, rows, cards)
            else:
                _in_child_process(_convert, self.file(rows, cards), partial)
            partial.replace(path)
        return path

    def topic(self, rows: int, cards: int) -> str:
        lines = self.file(rows, cards, "jsonl")
        _in_child_process(_fill, lines.stem, self.servers, lines, rows)
        return lines.stem


def _in_child_process(job: Callable[..., None], *arguments: object) -> None:
    # A child's peak memory starts from its parent's, so the parent must stay small.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(job, *arguments).result()


def _simulate(path: Path, rows: int, cards: int) -> None:
    import polars as pl

    from worker.demo.simulator import Simulator

    simulator = Simulator(cards=cards, events=rows, days=rows / cards / EVENTS_A_CARD_DAY)
    pl.concat(traffic.labelled() for traffic in simulator).write_parquet(path)


def _convert(parquet: Path, path: Path) -> None:
    import polars as pl

    rows = pl.scan_parquet(parquet)
    (rows.sink_csv if path.suffix == ".csv" else rows.sink_ndjson)(path)


def _fill(topic: str, servers: str, lines: Path, rows: int) -> None:
    from confluent_kafka import Producer, TopicPartition
    from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

    admin = AdminClient({"bootstrap.servers": servers})
    if topic in admin.list_topics(timeout=30).topics:
        ends = {TopicPartition(topic, at): OffsetSpec.latest() for at in range(PARTITIONS)}
        if sum(end.result().offset for end in admin.list_offsets(ends).values()) != rows:
            raise SystemExit(f"The topic {topic} is not complete: delete it.")
        return
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True})
    with lines.open("rb") as file:
        while values := file.readlines(2**23):
            for value in values:
                card = value.partition(b'"card":"')[2].partition(b'"')[0]
                producer.produce(topic, value.rstrip(), card)
            producer.flush()


def _drain(topic: str, servers: str, rows: int) -> None:
    from confluent_kafka import Consumer, TopicPartition

    properties = {"bootstrap.servers": servers, "group.id": topic, "enable.auto.commit": False}
    consumer = Consumer(properties | {"fetch.queue.backoff.ms": 5})
    consumer.assign([TopicPartition(topic, at, 0) for at in range(PARTITIONS)])
    while rows > 0:
        rows -= len(consumer.consume(min(rows, 10_000), 1))
    consumer.close()


def time_both(folder: Path, inputs: Inputs, rows: int, source: str) -> tuple[Cost, Cost]:
    """Time our backtest and the peer's on a month of traffic.

    The input is read once beforehand, or the first to run would fetch it from disk for the second.
    """
    cards = max(round(rows / 30 / EVENTS_A_CARD_DAY), 1)
    peer = ("benchmarks.backtest_peer", folder / "peer")
    if source == "topic":
        topic, servers = inputs.topic(rows, cards), inputs.servers
        _in_child_process(_drain, topic, servers, rows)
        return ours(folder, "--topic", topic, "--kafka", servers), cost(*peer, topic, servers)
    path = inputs.file(rows, cards, source)
    with path.open("rb") as file:
        while file.read(2**20):
            pass
    return ours(folder, path), cost(*peer, path)


def against_the_peer(folder: Path, inputs: Inputs, races: list[tuple[int, str]]) -> None:
    print("| Source | Rows | Seconds | CPU s | Peak MB | Peer: seconds | CPU s | Peak MB | Times |")
    print("|---" + "|--:" * 8 + "|")
    with ExitStack() as stack:
        if not inputs.servers and any(source == "topic" for _, source in races):
            from tests.servers import KafkaServer

            broker = stack.enter_context(KafkaServer(quick_start=False))
            inputs = inputs._replace(servers=broker.bootstrap_servers)
        for rows, source in races:
            us, peer = time_both(folder, inputs, rows, source)
            times = peer.wall_s / us.wall_s
            print(f"| {source} | {rows:,} | {us} | {peer} | {times:.1f} |", flush=True)


def growth(folder: Path, inputs: Inputs, rows: int) -> None:
    """How time and memory grow with ten times the history of the same 5,000 cards."""
    print("\n| Rows | Seconds | CPU s | Peak MB |\n|--:|--:|--:|--:|")
    costs = []
    for count in (rows, 10 * rows):
        costs.append(ours(folder, inputs.file(count, cards=5000)))
        print(f"| {count:,} | {costs[-1]} |", flush=True)
    small, large = costs
    added = (large.peak_mb - small.peak_mb) * 1e6 / (9 * rows)
    print(f"\n{large.wall_s / small.wall_s:.1f} times as long, and {added:.0f} bytes an added row.")


def handbook(folder: Path, data: Path) -> None:
    print(
        "\n| Handbook feedback | Seconds | CPU s | Peak MB | Rows a second |\n|---|--:|--:|--:|--:|"
    )
    inputs = (data / "handbook.parquet", "--config", data / "handbook.toml")
    for feedback in ("none", "chargebacks"):
        spent = ours(folder, *inputs, "--feedback", feedback)
        rows = json.loads((folder / "ours" / "metrics.json").read_bytes())["records"]["read"]
        print(f"| {feedback} | {spent} | {rows / spent.wall_s:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="*", default=(10_000, 10_000_000))
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    parser.add_argument("--growth", type=int, default=500_000, help="the smaller size; 0 skips")
    parser.add_argument("--handbook", type=Path, help="holds handbook.parquet and handbook.toml")
    parser.add_argument("--inputs", type=Path, help="keeps the generated files for the next run")
    parser.add_argument("--kafka", default="", help="a running broker, which keeps the topics")
    options = parser.parse_args()
    races = [(rows, source) for rows in options.rows for source in options.sources]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = Inputs(options.inputs or folder, options.kafka)
        inputs.folder.mkdir(parents=True, exist_ok=True)
        for suffix in SOURCES[:3]:  # Compile the kernels.
            ours(folder, inputs.file(10_000, 200, suffix))
        if races:
            against_the_peer(folder, inputs, races)
        if options.growth:
            growth(folder, inputs, options.growth)
        if options.handbook:
            handbook(folder, options.handbook)


if __name__ == "__main__":
    main()
