"""The tables that need Kafka and Redis: three workers, and a topic that grows."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from confluent_kafka.admin import NewPartitions

from benchmarks.deployment import traffic
from benchmarks.deployment.replayed import attack_cells, by_attack, replayed
from benchmarks.timing import print_table
from tests.servers import KafkaServer, RedisServer
from tests.stream.rig import Rig, until
from worker.times import DAY, MINUTE

_PROBE = '[{name = "probe", when = {category = "probe"}}]'
_DELAYS_S = (0.25, 0.5, 1.0)


@contextmanager
def _deployment(
    partitions: int, workers: int, rules: str, backlog: pl.DataFrame | None = None
) -> Iterator[Rig]:
    with KafkaServer() as kafka, RedisServer() as redis, tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "fraud.toml")).write_text(f"alerts.rules = {rules}")
        with Rig(kafka, redis, Path(folder), partitions, config=config) as rig:
            if backlog is not None:
                _send(rig, backlog, 100_000)
            for worker in [rig.start() for _ in range(workers)]:
                worker.await_event("partition_restored")
            time.sleep(8)  # For the last rebalance.
            yield rig


def _send(rig: Rig, frame: pl.DataFrame, per_s: float = np.inf, **placement: int) -> None:
    """Send events at a steady rate, a twentieth of a second's worth at a time."""
    values = frame.drop("attack").write_ndjson().splitlines()
    records, start = list(zip(frame["card"], values, strict=True)), time.monotonic()
    step = int(min(per_s / 20, len(records)))
    for at in range(0, len(records), step):
        time.sleep(max(0, start + at / per_s - time.monotonic()))
        rig.send(records[at : at + step], **placement)


def _with_alerts(frame: pl.DataFrame, alerts: list[dict[str, Any]]) -> pl.DataFrame:
    found = [(it["event"]["id"], True, it["case_id"], it["opens_case"]) for it in alerts]
    table = pl.DataFrame(found, ["id", "flagged", "case", "opens_case"], orient="row")
    return frame.join(table, "id", "left").with_columns(pl.col("flagged").fill_null(False))


def print_workers(partitions: int = 24) -> None:
    """An attack's half hour passes in two seconds, and the traffic between attacks sooner."""
    frame, rng = traffic.simulated(0), np.random.default_rng(0)
    first = frame["time"][0] + traffic.CALM_DAYS * DAY
    starts = first - 15 * MINUTE + np.arange(20) * DAY / 4
    attacks = [traffic.on_one_merchant(frame, rng, f"merchant {it}", it) for it in starts]
    frame = traffic.planted(frame.filter(pl.col("time") < starts[-1] + DAY / 4), attacks)
    with _deployment(partitions, 3, _PROBE) as rig:
        sent = 0
        for start in starts:
            begin, end = np.searchsorted(frame["time"], [start, start + 30 * MINUTE]).tolist()
            _send(rig, frame[sent:begin], 5000)
            rig.drain()
            _send(rig, frame[begin:end], max((end - begin) / 2, 20))
            sent = end
        rig.drain()
        reached = _probe(rig, frame[sent - 1], partitions)
        live = _with_alerts(frame, rig.alerts())
    with _deployment(partitions, 3, _PROBE, frame) as rig:
        rig.drain()
        caught_up = _with_alerts(frame, rig.alerts())
    runs = {"A file": replayed(frame), "Three workers": live, "The same, as a backlog": caught_up}
    rows = [
        [
            name,
            *attack_cells(by_attack(it, "merchant")),
            it.filter("opens_case")["case"].is_duplicated().sum(),
        ]
        for name, it in runs.items()
    ]
    heads = ["Scored from", "Caught", "Cards flagged", "In one case", "Opened twice"]
    print_table(f"24 to 60 cards at one merchant, on {partitions} partitions", heads, rows)
    print_table("Counts that had reached every partition", ["Seconds later", "Share"], reached)


def _probe(rig: Rig, last: pl.DataFrame, partitions: int) -> list[list[str]]:
    """Use each of some new merchants on one partition, and a moment later on another."""
    pairs = [(delay_s, number) for delay_s in _DELAYS_S for number in range(partitions)]
    for delay_s in _DELAYS_S:
        for turn in (0, 1):
            for number in range(partitions):
                shop, card = (
                    pl.lit(f"probe {delay_s} {number}"),
                    pl.lit(f"{delay_s} {number} {turn}"),
                )
                event = last.with_columns(
                    id=card, card=card, merchant=shop, category=pl.lit("probe")
                )
                _send(rig, event, partition=(number + turn * (1 + number % 7)) % partitions)
            time.sleep(delay_s)
    rig.drain()
    counts = {it["event"]["id"]: it["features"].get("merchant_cards") for it in rig.alerts()}
    seen = np.array([counts[f"{delay_s} {number} 1"] > 1.5 for delay_s, number in pairs])
    return [
        [f"{it}", f"{row.mean():.0%}"]
        for it, row in zip(_DELAYS_S, seen.reshape(3, -1), strict=True)
    ]


def print_growth() -> None:
    """Flag every event, and compare each card's count of purchases with the true one."""
    frame = traffic.simulated(0)[:70_000].filter(pl.col("amount") > 0, approved=True)
    everything = '[{name = "all", when = {amount = {above = 0}}}]'
    with _deployment(12, 3, everything) as rig:
        _send(rig, frame[:30_000], 3000)
        admin = rig.kafka.admin()
        admin.create_partitions([NewPartitions(rig.input, 24)])[rig.input].result()
        _send(rig, frame[30_000:33_000], 1000)
        rig.partitions = 24
        until(lambda: rig.partitions_seen() == 24)
        _send(rig, frame[33_000:], 1000)
        rig.drain()
        found = [
            (it["event"]["id"], it["source"]["partition"], it["features"].get("card_purchases", 0))
            for it in rig.alerts()
        ]
    counted = pl.DataFrame(found, ["id", "partition", "counted"], orient="row")
    true = pl.int_range(pl.len()).over("card", "currency")
    moved = frame.with_columns(true=true).join(counted, "id").filter(pl.col("partition") >= 12)
    cards = moved.group_by("card").agg(
        lost=((pl.col("counted") == 0) & (pl.col("true") > 0)).any(),
        short=(pl.col("counted") != pl.col("true")).any(),
    )
    row = [len(cards), cards["lost"].sum(), cards["short"].sum()]
    heads = ["Cards that moved", "Began anew", "With any purchase missing"]
    print_table("From 12 to 24 partitions, at 1,000 events a second on three workers", heads, [row])
