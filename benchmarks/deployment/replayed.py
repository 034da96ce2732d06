"""The tables that a replay gives: partitions, devices and the memory of entities."""

import resource
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score

from benchmarks.deployment import traffic
from benchmarks.detection.runs import read_chunks
from benchmarks.timing import print_table
from tests.detection.traffic import START, batch, planted
from worker.backtest.replay import Replay
from worker.detection.detector import Detector
from worker.native.splitmix import GAMMA
from worker.settings import Settings
from worker.times import HOUR

SEEDS = (0, 1, 2)
ENTITIES = {"device": "device", "ip": "ip"}


def replayed(frame: pl.DataFrame, partitions: int = 1, **settings: object) -> pl.DataFrame:
    """Return the events with their `risk`, `flagged`, `case` and `opens_case`."""
    given = Settings.model_validate({"input": {"features": [], **settings}})
    replay, names = (
        Replay(given, partition_count=partitions),
        ("risk", "flagged", "case", "opens_case"),
    )
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(file := Path(folder, "events.parquet"))
        results = []
        for chunk in read_chunks(file, given):
            partition = (chunk.events.card >> np.uint64(8)).astype(np.int64) % partitions
            steps = replay.steps(replace(chunk, events=replace(chunk.events, partition=partition)))
            results += [
                pl.DataFrame({it: getattr(step.result, it) for it in names}) for step in steps
            ]
    return frame.hstack(pl.concat(results).fill_nan(0))


def by_attack(scored: pl.DataFrame, kind: str) -> pl.DataFrame:
    flagged = pl.col("flagged")
    attacks = scored.filter(pl.col("attack").str.starts_with(kind)).group_by("attack")
    return attacks.agg(
        caught=flagged.any(), share=flagged.mean(), cases=pl.col("case").filter(flagged).n_unique()
    )


def attack_cells(attacks: pl.DataFrame) -> list[str]:
    caught = attacks.filter("caught")
    in_one = (caught["cases"] == 1).sum()
    return [f"{len(caught)} of {len(attacks)}", f"{attacks['share'].mean():.1%}", f"{in_one}"]


def print_partitions() -> None:
    def rows() -> Iterator[list[object]]:
        frames = []
        for seed in SEEDS:
            frame, rng = traffic.simulated(seed), np.random.default_rng(seed)
            attacks = [
                traffic.on_one_merchant(frame, rng, f"merchant {seed} {number}", start)
                for number, start in enumerate(traffic.starts(frame, 15, rng))
            ]
            frames.append(traffic.planted(frame, attacks))
        from_file = None
        for partitions in (1, 24, 48):
            scored = [replayed(frame, partitions) for frame in frames]
            each = [
                average_precision_score(it["attack"].is_not_null(), it["risk"]) for it in scored
            ]
            from_file = from_file or np.mean(each)
            attacks = by_attack(pl.concat(scored), "merchant")
            yield [partitions, *attack_cells(attacks), f"{np.mean(each) - from_file:+.3f}"]

    heads = [
        "Partitions",
        "Caught",
        "Cards flagged",
        "In one case",
        "Average precision, against one",
    ]
    print_table("24 to 60 cards at one merchant", heads, rows())


def _with_rings(seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    frame, rings = traffic.with_devices(traffic.simulated(seed), rng), []
    for hours in (1, 6, 24):
        for number, start in enumerate(traffic.starts(frame, 3, rng)):
            name = f"ring {hours} h {seed} {number}"
            ring = traffic.many_cards(frame, rng, name, start, 30, hours * HOUR)
            rings.append(ring.with_columns(device=pl.lit(name)))
    return traffic.planted(frame, rings)


def print_devices() -> None:
    def rows() -> Iterator[list[object]]:
        frames = [_with_rings(seed) for seed in SEEDS]
        for name, entities in (("No", {}), ("Yes", ENTITIES)):
            runs = [replayed(frame, 24, entities=entities) for frame in frames]
            scored = pl.concat(
                it.with_columns(pl.col("attack") + f" {seed}") for seed, it in enumerate(runs)
            )
            for kind in ("ring 1 h", "ring 6 h", "ring 24 h", "account takeover"):
                yield [kind, name, *attack_cells(by_attack(scored, kind))]
            genuine = scored.filter(pl.col("attack").is_null())
            for kind, events in (("office", genuine.filter(ip="office")), ("genuine", genuine)):
                yield [kind, name, "", f"{events['flagged'].mean():.2%}", ""]

    heads = ["Events", "Entities declared", "Caught", "Flagged", "In one case"]
    print_table("Devices and addresses, on 24 partitions", heads, rows())


def print_memory(devices: int = 5_000_000, size: int = 8000) -> None:
    """Give each event of 8,000 cards a new device, and compare with a run that has few devices."""
    settings = Settings.model_validate({"input": {"entities": {"device": "device"}}})
    cards = [f"c{number}" for number in range(size)]
    events = batch(planted("e", np.zeros(size), card=cards, **{"entities.device": "d"}))
    detector, peaks = Detector(settings), []
    detector.adopt(0)
    for first, distinct in ((0, size), (devices, devices)):
        for at in range(first, first + devices, size):
            numbers = np.arange(at, at + size, dtype=np.uint64)
            keys = (numbers % np.uint64(distinct) + np.uint64(1)) * GAMMA
            changes = {"id": (numbers + np.uint64(1)) * GAMMA, "time": START + numbers / 10}
            detector.score(replace(events, entities=keys[:, None].copy(), **changes))
        held = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        stored = sum(it.nbytes for it in detector.snapshot(0).values())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        peaks.append(np.array([held, peak, stored]))
    each = [f"{it:.0f}" for it in (peaks[1] - peaks[0]) / devices]
    heads = ["Devices", "Held", "At the peak, with a snapshot", "In a snapshot"]
    print_table("Bytes for each entity", heads, [[f"{len(detector.shared.entities):,}", *each]])
