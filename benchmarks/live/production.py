"""Backlogs drained with a live ranker: alone, and with all else that production adds."""

import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from benchmarks.live.bench import Bench, Drain, Record, records_of, simulate
from benchmarks.live.table import Row, median_row, peer_row, share_row
from tests.stream.rig import Rig, until

_LABELLED_EVENTS = 150_000
_PARTITIONS = 24
_PRODUCTION = {
    "input.entities.device": "device_id",
    "input.entities.ip": "client_ip",
    # By default none would fall due in so short a run.
    "redis.snapshot_every": 5,
}


class Traffic:
    """Labelled events to train a ranker on, then a backlog."""

    def __init__(self, events: int, *, entities: bool) -> None:
        first = (_LABELLED_EVENTS + events) // 5  # Simulated traffic begins without attacks.
        chunks = list(simulate(first + _LABELLED_EVENTS + events))
        records = islice(records_of(chunks), first, None)
        records = _with_entities(records) if entities else records
        self.labelled, self.backlog = list(islice(records, _LABELLED_EVENTS)), list(records)
        attack = np.concatenate([chunk.attack for chunk in chunks])[first:][:_LABELLED_EVENTS]
        self.frauds = {f"tx_{first + number}" for number in np.flatnonzero(attack >= 0)}


def _with_entities(records: Iterable[Record]) -> Iterator[Record]:
    """Give each card a device and an address of its own, and one event in ten new ones."""
    for number, (card, value) in enumerate(records):
        owner = zlib.crc32(card if number % 10 else value)
        added = b',"device_id":"d_%08x","client_ip":"%d.%d.%d.%d"}' % (owner, *owner.to_bytes(4))
        yield card, value[:-1] + added


def ranker(bench: Bench) -> Iterator[Row]:
    drain = _with_ranker(bench, bench.rig(), Traffic(bench.events, entities=False))
    yield share_row("With the ranker live", [(bench.usual(), drain)], 0.75)


def production(bench: Bench) -> Iterator[Row]:
    """The peer drains the same records, but reads no entity and has no ranker or snapshots."""
    traffic, theirs = Traffic(bench.events, entities=True), bench.rig(_PARTITIONS)
    theirs.send(traffic.backlog)
    pairs = bench.in_turns(
        lambda: _with_ranker(bench, bench.rig(_PARTITIONS, _PRODUCTION), traffic),
        lambda: bench.again(theirs, "with_coniferest"),
    )
    work = f"{_PARTITIONS} partitions, two entities, the ranker and snapshots"
    yield median_row(f"{work}: fraud-worker", [ours for ours, _ in pairs])
    yield peer_row("The same events: orjson and coniferest", pairs, 3)


def _with_ranker(bench: Bench, rig: Rig, traffic: Traffic) -> Drain:
    """Time the backlog, with a ranker that was trained on labels for the events before it."""
    with rig:
        rig.send(traffic.labelled)
        worker = bench.ours(rig)
        rig.drain(600)
        labelled = sorted(traffic.frauds.union(alert["event"]["id"] for alert in rig.alerts()))
        verdicts = ({"id": name, "fraud": name in traffic.frauds} for name in labelled)
        bench.kafka.create_topic(rig.feedback_topic)
        rig.send(((it["id"], json.dumps(it)) for it in verdicts), rig.feedback_topic)
        until(lambda: _has_ranker(rig), "the ranker to go live", 60)
        worker.stop()
        rig.send(traffic.backlog)
        drain = bench.drain(rig)
        assert _has_ranker(rig), "the ranker stepped down"
        assert not rig.processes[-1].events("ranker_stepped_down", "ranker_live")
    return drain


def _has_ranker(rig: Rig) -> bool:
    return rig.models.load_serving(rig.models.catalog()).ranker is not None
