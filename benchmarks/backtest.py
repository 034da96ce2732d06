"""How fast `fraud-worker backtest` is, and how it grows. Prints Markdown.

    python -m benchmarks.backtest [--rows N...] [--sources KIND...] [--growth N] [--handbook DIR]

Every figure is of a whole process, imports and outputs included, with kernels already compiled.
Without `--rows`, every source is raced on 10,000 rows, Parquet on ten million and the others on
one million. `--rows 10000000` races them all at full size, which takes about a quarter of an hour.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

SOURCES = ("parquet", "csv", "jsonl", "topic")
USUAL_RACES = {10_000: SOURCES, 1_000_000: SOURCES[1:], 10_000_000: SOURCES[:1]}
EVENTS_A_CARD_DAY = 2.5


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


def simulate(target: str, rows: int, cards: int, servers: str = "") -> None:
    """Write traffic to a file, or with `servers` to a topic of four partitions."""
    # A child's peak memory starts from its parent's, so the parent must stay small.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(_simulate, target, rows, cards, servers).result()


def _simulate(target: str, rows: int, cards: int, servers: str) -> None:
    import polars as pl

    from worker.demo.simulator import Simulator

    simulator = Simulator(cards=cards, events=rows, days=rows / cards / EVENTS_A_CARD_DAY)
    frames = (traffic.labelled() for traffic in simulator)
    if servers:
        _produce(frames, target, servers)
    else:
        writers = {".parquet": "write_parquet", ".csv": "write_csv", ".jsonl": "write_ndjson"}
        getattr(pl.concat(frames), writers[Path(target).suffix])(target)


def _produce(frames: Iterator, topic: str, servers: str) -> None:
    from confluent_kafka import Producer
    from confluent_kafka.admin import AdminClient, NewTopic

    admin = AdminClient({"bootstrap.servers": servers})
    admin.create_topics([NewTopic(topic, 4)])[topic].result()
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True})
    for frame in frames:
        for card, value in zip(frame["card"], frame.write_ndjson().splitlines(), strict=True):
            producer.produce(topic, value, card)
        producer.flush()


def race(folder: Path, rows: int, source: str, servers: str) -> tuple[Cost, Cost]:
    """Ours and the peer's, on a month of traffic."""
    cards = max(round(rows / 30 / EVENTS_A_CARD_DAY), 1)
    peer = ("benchmarks.backtest_peer", folder / "peer")
    if source == "topic":
        topic = f"backtest-{uuid.uuid4().hex}"
        simulate(topic, rows, cards, servers)
        return ours(folder, "--topic", topic, "--kafka", servers), cost(*peer, topic, servers)
    path = folder / f"events.{source}"
    simulate(str(path), rows, cards)
    costs = ours(folder, path), cost(*peer, path)
    path.unlink()
    return costs


def against_the_peer(folder: Path, races: list[tuple[int, str]]) -> None:
    print("| Source | Rows | Seconds | CPU s | Peak MB | Peer: seconds | CPU s | Peak MB | Times |")
    print("|---" + "|--:" * 8 + "|")
    with ExitStack() as stack:
        servers = ""
        if any(source == "topic" for _, source in races):
            from tests.servers import KafkaServer

            servers = stack.enter_context(KafkaServer(quick_start=False)).bootstrap_servers
        for rows, source in races:
            us, peer = race(folder, rows, source, servers)
            times = peer.wall_s / us.wall_s
            print(f"| {source} | {rows:,} | {us} | {peer} | {times:.1f} |", flush=True)


def growth(folder: Path, rows: int) -> None:
    """Ten times the history of the same 5,000 cards."""
    print("\n| Rows | Seconds | CPU s | Peak MB |\n|--:|--:|--:|--:|")
    path, costs = folder / "events.parquet", []
    for count in (rows, 10 * rows):
        simulate(str(path), count, cards=5000)
        costs.append(ours(folder, path))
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
    parser.add_argument("--rows", type=int, nargs="*")
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    parser.add_argument("--growth", type=int, default=500_000, help="the smaller size; 0 skips")
    parser.add_argument("--handbook", type=Path, help="holds handbook.parquet and handbook.toml")
    options = parser.parse_args()
    sizes = USUAL_RACES if options.rows is None else dict.fromkeys(options.rows, SOURCES)
    races = [(rows, it) for rows, kinds in sizes.items() for it in kinds if it in options.sources]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for suffix in ("parquet", "jsonl"):  # Compile the kernels.
            simulate(str(folder / f"first.{suffix}"), 10_000, cards=200)
            ours(folder, folder / f"first.{suffix}")
        if races:
            against_the_peer(folder, races)
        if options.growth:
            growth(folder, options.growth)
        if options.handbook:
            handbook(folder, options.handbook)


if __name__ == "__main__":
    main()
