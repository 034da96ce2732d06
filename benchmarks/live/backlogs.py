"""How fast a backlog is drained, with default settings unless a row says otherwise."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.live.bench import Bench, Pair, records_of, simulate
from benchmarks.live.table import Row, limit_row, median_row, peer_row, share_row
from tests.stream.rig import Rig, until

_LABELLED_EVENTS = 150_000


def usual(bench: Bench) -> Iterator[Row]:
    work = "**fraud-worker**, one partition, 5,000 cards: the usual rate"
    yield median_row(work, [bench.usual() for _ in range(bench.rounds)])


def peers(bench: Bench) -> Iterator[Row]:
    """Compare our worker with each peer. Slow peers drain only the first part of the events."""
    contenders = [
        ("A loop that only consumes and decodes", 0.35, 1, "decode_only"),
        ("orjson, dictionaries and coniferest", 3, 1, "with_coniferest"),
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
        yield limit_row(work, round(drain.peak_mb), 600, "MB", f"at {drain.rate:,.0f}/s")


def ranker(bench: Bench) -> Iterator[Row]:
    """Time one backlog with a live ranker, trained on labels for the events before it."""
    first = (_LABELLED_EVENTS + bench.events) // 5  # Simulated traffic begins without attacks.
    chunks = list(simulate(first + _LABELLED_EVENTS + bench.events))
    records = islice(records_of(chunks), first, None)
    attack = np.concatenate([chunk.attack for chunk in chunks])[first:][:_LABELLED_EVENTS]
    with bench.rig() as rig:
        rig.send(islice(records, _LABELLED_EVENTS))
        worker = bench.ours(rig)
        rig.drain(600)
        flagged = {alert["source"]["offset"] for alert in rig.alerts()}
        labelled = sorted(flagged.union(np.flatnonzero(attack >= 0).tolist()))
        verdicts = ({"id": f"tx_{first + n}", "fraud": bool(attack[n] >= 0)} for n in labelled)
        bench.kafka.create_topic(rig.feedback_topic)
        rig.send(((it["id"], json.dumps(it)) for it in verdicts), rig.feedback_topic)
        until(lambda: _has_ranker(rig), "the ranker to go live", 60)
        worker.stop()
        rig.send(records)
        drain = bench.drain(rig)
        assert _has_ranker(rig), "the ranker stepped down"
        assert not rig.processes[-1].events("ranker_stepped_down", "ranker_live")
    yield share_row("With the ranker live", [(bench.usual(), drain)], 0.75)


def _has_ranker(rig: Rig) -> bool:
    return rig.models.load_serving(rig.models.catalog()).ranker is not None


def flood(bench: Bench) -> Iterator[Row]:
    pairs = _beside_usual(bench, bench.sent(), overrides={"alerts.rate": 0.2})
    yield share_row("A flood, with `alerts.rate` at 0.2", pairs, 0.25)


def wide(bench: Bench) -> Iterator[Row]:
    events, config = bench.data / "ulb.parquet", bench.data / "ulb.toml"
    if not events.exists():
        yield Row("ULB's wide events", f"not run: there is no {events}")
        return
    values = pl.read_parquet(events).drop("Class").write_ndjson().encode().splitlines()
    rig = bench.rig(config=config)
    rig.send((None, value) for value in values)
    pairs = bench.in_turns(partial(bench.again, rig), partial(bench.again, rig, "with_coniferest"))
    yield median_row("ULB's wide events: fraud-worker", [ours for ours, _ in pairs])
    yield peer_row("ULB's wide events: orjson and coniferest", pairs, 2)
