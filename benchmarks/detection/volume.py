"""Learning from chargebacks at any volume, on copies of the Handbook's world, also live."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.detection.runs import (
    CHARGEBACKS,
    DAY_S,
    SEEDS,
    handbook_week,
    mean_and_range,
    precision,
    read_chunks,
    score_table,
)
from benchmarks.timing import print_table
from tests.servers import KafkaServer, RedisServer
from tests.stream.rig import Rig
from worker.backtest.replay import Replay
from worker.settings import Settings

DAYS = 56
_LIVE_TOWNS = 10
_MEASURED_RATE = 0.05
"""A live worker shows only its alerts' risks, so the measured week has this alert rate."""


def _town_events(towns: int) -> pl.DataFrame:
    import towns as simulation

    return simulation.towns(towns, DAYS)


def _last_week(scores: pl.DataFrame) -> pl.DataFrame:
    return handbook_week(scores, str(np.datetime64(int(scores["time"].max() // DAY_S) - 6, "D")))


def _replays(events: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, int]]:
    """Yield each seed's last week, and the size of its training sample in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        events.write_parquet(file := Path(folder, "towns.parquet"))
        del events
        for seed in SEEDS:
            replay = Replay(settings := Settings(seed=seed), CHARGEBACKS)
            week = _last_week(score_table(replay, read_chunks(file, settings)))
            arrays = replay.detector.training_data(0).sample.to_arrays()
            yield week, sum(it.nbytes for it in arrays.values())


def print_replays(sizes: Iterable[int]) -> None:
    def row(towns: int) -> list[str]:
        weeks, nbytes = zip(*_replays(_town_events(towns)), strict=True)
        each = [precision(week) for week in weeks]
        return [f"{towns}", mean_and_range(each), f"{max(nbytes) / 1e6:.0f}"]

    heads = ["Towns", "Average precision", "Training sample, MB"]
    print_table("Chargebacks after 7 days, on the last week", heads, map(row, sizes))


def print_live() -> None:
    events = _town_events(_LIVE_TOWNS)
    replayed = np.mean([precision(_alerts_only(week)) for week, _ in _replays(events)])
    # Snapshots carry each worker's sample to the other, and here a day passes in seconds.
    with (
        KafkaServer() as kafka,
        RedisServer() as redis,
        tempfile.TemporaryDirectory() as folder,
        Rig(kafka, redis, Path(folder), 12, {"redis.snapshot_every": 2}) as rig,
    ):
        kafka.create_topic(rig.feedback_topic)
        live = precision(_last_week(_through_kafka(rig, events)))
    heads = ["Towns", "Replayed", "12 partitions, two workers and a restart"]
    title = f"Average precision of the riskiest {_MEASURED_RATE:.0%}"
    print_table(title, heads, [[_LIVE_TOWNS, f"{replayed:.3f}", f"{live:.3f}"]])


def _alerts_only(scores: pl.DataFrame) -> pl.DataFrame:
    risk = pl.col("risk")
    return scores.with_columns(risk * (risk >= -np.log10(_MEASURED_RATE)))


def _through_kafka(rig: Rig, events: pl.DataFrame) -> pl.DataFrame:
    """Send each day with the chargebacks due on it. Both workers restart before the last week."""
    workers = [rig.start() for _ in range(2)]
    events = events.with_columns(day=pl.col("time").dt.date().rank("dense") - 1)
    for day in range(DAYS):
        if day == DAYS - 7:
            for worker in workers:
                worker.stop()
            workers = [rig.start(overrides={"alerts.rate": _MEASURED_RATE}) for _ in range(2)]
        if day in (0, DAYS - 7):
            for worker in workers:
                worker.await_event("partition_restored")
        chargebacks = events.filter("label", day=day - 7).select(
            "id",
            "card",
            "merchant",
            fraud=True,
            source=pl.lit("chargeback"),
            known_at=pl.col("time") + pl.duration(days=7),
        )
        rig.send(_records(chargebacks, "id"), rig.feedback_topic)
        rig.send(_records(events.filter(day=day).drop("day", "label"), "card"))
        rig.drain(600)
    risks = {int(alert["event"]["id"]): alert["risk"] for alert in rig.alerts()}
    risk = pl.col("id").replace_strict(risks, default=0.0)
    return events.select("card", time=pl.col("time").dt.epoch("s"), fraud="label", risk=risk)


def _records(frame: pl.DataFrame, key: str) -> Iterator[tuple[str, str]]:
    return zip(frame[key].cast(pl.String), frame.write_ndjson().splitlines(), strict=True)
