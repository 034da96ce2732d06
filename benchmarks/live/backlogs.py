"""How fast a backlog is drained, with default settings unless a row says otherwise."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.live.bench import Bench, Pair, records_of, simulate
from benchmarks.live.table import Row, limit_row, median_row, peer_row, share_row
from tests.stream.rig import Rig


def usual(bench: Bench) -> Iterator[Row]:
    work = "**fraud-worker**, one partition, 5,000 cards: the usual rate"
    yield median_row(work, [bench.usual() for _ in range(bench.rounds)])


def peers(bench: Bench) -> Iterator[Row]:
    """Compare our worker with each peer. Slow peers drain only the first part of the events."""
    contenders = [
        ("A loop that only consumes and decodes", 0.55, 1, "decode_only"),
        ("orjson, dictionaries and coniferest", 4, 1, "with_coniferest"),
        ("json, dictionaries and scikit-learn", 6, 4, "with_sklearn"),
    ]
    for work, times, one_in, name in contenders:
        yield peer_row(work, _beside_usual(bench, bench.sent(one_in), name), times)


def quix(bench: Bench) -> Iterator[Row]:
    work = "Quix Streams with River"
    if bench.quix_python is None:
        yield Row(work, "not run: see --quix-python")
        return
    yield peer_row(work, _beside_usual(bench, bench.sent(25), "with_quix", bench.quix_python), 20)


def partitions(bench: Bench) -> Iterator[Row]:
    rig = bench.rig(48)
    rig.send(records_of(simulate(bench.events)))
    yield share_row("48 partitions", _beside_usual(bench, rig), 0.7)


def _beside_usual(
    bench: Bench, sent: Rig, *peer: str | Path, overrides: dict | None = None
) -> list[Pair]:
    return bench.in_turns(bench.usual, partial(bench.again, sent, *peer, overrides=overrides))


def send_many_cards(rig: Rig, events: int) -> int:
    """Send traffic in which over half of the events are a card's first. Returns the cards seen."""
    chunks = list(simulate(events, cards=events))
    rig.send(records_of(chunks))
    return pl.concat(chunk.frame["card"] for chunk in chunks).n_unique()


def cards(bench: Bench) -> Iterator[Row]:
    seen = send_many_cards(rig := bench.rig(), bench.events)
    yield share_row(f"{seen:,} cards", _beside_usual(bench, rig), 0.5)


def memory(bench: Bench) -> Iterator[Row]:
    """Peak memory. A snapshot sets it, and by default none would fall due in so short a run."""
    with bench.rig(1, {"redis.snapshot_every": 1}) as rig:
        rig.send(records_of(simulate(bench.events, cards=100_000)))
        drain = bench.drain(rig)
        saves = len(rig.processes[-1].events("partition_saved"))
        work = f"Peak memory with 100,000 cards under a backlog, across {saves} snapshots"
        yield limit_row(work, round(drain.peak_mb), 800, "MB", f"at {drain.rate:,.0f}/s")


def flood(bench: Bench) -> Iterator[Row]:
    pairs = _beside_usual(bench, bench.sent(), overrides={"alerts.rate": 0.2})
    yield share_row("A flood, with `alerts.rate` at 0.2", pairs, 0.25)


def wide(bench: Bench) -> Iterator[Row]:
    yield from _public_set(bench, "ULB's wide events", "ulb", "Class")


def wider(bench: Bench) -> Iterator[Row]:
    """Its cards are made of several numeric columns, and some pass for card numbers."""
    tokens = {"input.tokens": "card"}
    yield from _public_set(bench, "IEEE-CIS's wide events", "ieee", "isFraud", tokens)


def _public_set(
    bench: Bench, work: str, name: str, label: str, overrides: dict | None = None
) -> Iterator[Row]:
    events, config = bench.data / f"{name}.parquet", bench.data / f"{name}.toml"
    if not events.exists():
        yield Row(work, f"not run: there is no {events}")
        return
    rig = bench.rig(config=config)
    for part in pl.read_parquet(events).drop(label).head(bench.events).iter_slices():
        rig.send((None, value) for value in part.write_ndjson().encode().splitlines())
    drain = partial(bench.again, rig, overrides=overrides)
    pairs = bench.in_turns(drain, partial(drain, "with_coniferest"))
    yield median_row(f"{work}: fraud-worker", [ours for ours, _ in pairs])
    yield peer_row(f"{work}: orjson and coniferest", pairs, 2.5)
