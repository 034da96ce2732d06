"""Peak memory under records designed to use a lot: `python -m benchmarks.floods`.

Each input goes through one worker process with default settings, and through a backtest of the
same topic. Linux only.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from benchmarks.timing import print_table
from tests.servers import KafkaServer, RedisServer
from tests.stream.rig import Rig
from worker.kafka.clients import producer_config

HEADER = ["Input", "Worker MB", "Redis MB", "Backtest MB", "Flagged"]
_START_S = 1_772_409_600
_CARDS = 20_000


def ordinary(count: int, first: int = 0) -> Iterator[dict]:
    """Purchases on cards with their own usual amounts and shops, one every two seconds."""
    rng = np.random.default_rng(first)
    cards = rng.integers(_CARDS, size=count)
    amounts = np.exp(rng.normal(3 + cards % 7 / 5, 0.6)).round(2)
    shops = (cards * 7 + rng.geometric(0.25, count)) % 2000
    rows = zip(cards.tolist(), amounts.tolist(), shops.tolist(), strict=True)
    for number, (card, amount, shop) in enumerate(rows, first):
        yield {
            "id": f"tx_{number}",
            "time": _START_S + 2 * number + 1,
            "card": f"tok_{card}",
            "amount": amount,
            "currency": "EUR",
            "merchant": f"shop_{shop}",
            "category": f"kind_{shop % 40}",
            "bin": f"9990{card % 20:02}",
        }


def one_wide_record() -> Iterator[dict]:
    for number, event in enumerate(ordinary(400_000)):
        wide = {"features": {f"f{n}": 1 for n in range(500)}} if number == 250_000 else {}
        yield event | wide


def large_records() -> Iterator[dict]:
    for event in ordinary(3000):
        yield event | {"padding": "x" * 990_000}


def endless_codes() -> Iterator[dict]:
    yield from ordinary(100_000)
    for number, event in enumerate(ordinary(500_000, 100_000)):
        yield event | {"currency": f"C{number}", "category": f"K{number}", "bin": f"4{number:07}"}
    yield from ordinary(100_000, 600_000)


INPUTS = {
    "400,000 ordinary events": lambda: ordinary(400_000),
    "The same, one with 500 feature names": one_wide_record,
    "3,000 records of 1 MB, under zstd": large_records,
    "500,000 distinct currencies, categories and BINs, amid 200,000 ordinary events": endless_codes,
}


def send(rig: Rig, events: Iterator[dict]) -> None:
    producer = Producer(producer_config(rig.settings, compression_type="zstd"))
    for event in events:
        while len(producer) > 50_000 or ("padding" in event and len(producer) > 50):
            producer.flush()
        producer.produce(rig.input, json.dumps(event).encode(), event["card"])
    assert producer.flush(120) == 0


def backtest_bytes(rig: Rig, out: Path) -> int:
    arguments = rig.arguments("backtest", "--topic", rig.input, "--out", str(out))
    command = [sys.executable, "-m", "worker", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, "the backtest failed"
    return usage.ru_maxrss * 1024


def measure(kafka: KafkaServer, name: str, events: Callable[[], Iterator[dict]]) -> list[str]:
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(persistent=False) as redis,
        Rig(kafka, redis, Path(folder), overrides={"redis.snapshot_every": "5s"}) as rig,
    ):
        send(rig, events())
        worker = rig.start()
        rig.drain(900)
        worker.await_event("partition_saved")
        peak, counts = worker.peak_bytes(), worker.stop()
        stored = rig.redis.info("memory")["used_memory_peak"]
        peaks = peak, stored, backtest_bytes(rig, Path(folder) / "backtest")
    flagged = counts["flagged"] / counts["records"]
    return [name, *(f"{it / 1e6:,.0f}" for it in peaks), f"{flagged:.2%}"]


def main() -> None:
    with KafkaServer() as kafka:
        print_table("Floods", HEADER, (measure(kafka, *it) for it in INPUTS.items()))


if __name__ == "__main__":
    main()
