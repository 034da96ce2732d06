"""A broken feed: what it does to precision afterwards, false holds on clean data, and the cost."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.detection.runs import CHARGEBACKS, DAY_S, precision, read_chunks, score_table
from benchmarks.timing import data_parser, print_table
from worker.backtest.label_delay import Feedback
from worker.backtest.replay import Replay
from worker.backtest.sources.chunk import Chunk
from worker.detection.feed.watch import FeedWatch
from worker.events.batch import EventBatch
from worker.settings import load_settings
from worker.stream.monitoring.feed_health import DRIFTED_PSI, RecentInputs

_BATCH = 8192
_DAYS_BEFORE, _DAYS_BROKEN, _DAYS_AFTER = 30, 2, 14
Damage = Callable[[EventBatch, np.ndarray], EventBatch]


def nulled(*fields: str) -> Damage:
    def damage(events: EventBatch, broken: np.ndarray) -> EventBatch:
        return replace(events, **{it: getattr(events, it) * ~broken for it in fields})

    return damage


def null_features(events: EventBatch, broken: np.ndarray) -> EventBatch:
    """Every second feature."""
    chosen = broken[:, None] & (np.arange(events.features.shape[1]) % 2 == 0)
    return replace(events, features=np.where(chosen, np.nan, events.features))


def in_cents(events: EventBatch, broken: np.ndarray) -> EventBatch:
    return replace(events, amount=np.where(broken, 100, 1) * events.amount)


_DAMAGES: dict[str, dict[str, Damage]] = {
    "handbook": {
        "No merchant": nulled("merchant"),
        "No card": nulled("card"),
        "Amounts × 100": in_cents,
    },
    "ieee": {"Half the features null": null_features, "Amounts × 100": in_cents},
}


def first_days(file: Path, days: float) -> Iterator[Chunk]:
    end = None
    for chunk in read_chunks(file, load_settings(file.with_suffix(".toml"))):
        end = end or chunk.clock[0] + days * DAY_S
        if chunk.clock[0] >= end:
            return
        yield chunk.take(chunk.clock < end)


def afterwards(file: Path, feedback: Feedback | None, damage: Damage | None, **more) -> str:
    """Break two days of a replay, and measure the two weeks after them."""
    chunks = list(first_days(file, _DAYS_BEFORE + _DAYS_BROKEN + _DAYS_AFTER))
    start = chunks[0].clock[0] + _DAYS_BEFORE * DAY_S
    end = start + _DAYS_BROKEN * DAY_S
    if damage:
        spans = ((it, (it.clock >= start) & (it.clock < end)) for it in chunks)
        chunks = [replace(it, events=damage(it.events, broken)) for it, broken in spans]
    replay = Replay(load_settings(file.with_suffix(".toml"), more), feedback)
    after = score_table(replay, chunks).filter(pl.col("time") >= end)
    alerts = after.filter("flagged")
    return f"{precision(after):.3f}; {alerts['fraud'].sum()} of {len(alerts)}"


def damage_rows(file: Path, feedback: Feedback | None, seed: int) -> Iterator[list[str]]:
    intact = afterwards(file, feedback, None, seed=seed)
    for name, damage in _DAMAGES[file.stem].items():
        held = afterwards(file, feedback, damage, seed=seed)
        unheld = afterwards(file, feedback, damage, seed=seed, history={"feed_hold": 0})
        yield [f"{file.stem}: {name}", intact, held, unheld]


def clean_row(file: Path) -> list[str]:
    """Watch a whole set as it is."""
    settings = load_settings(file.with_suffix(".toml"))
    watch, events, held, spent_s = FeedWatch(settings), 0, 0, []
    for chunk in read_chunks(file, settings):
        for start in range(0, len(chunk), _BATCH):
            batch, begun = chunk.events.take(slice(start, start + _BATCH)), time.thread_time()
            held += np.count_nonzero(watch.observe(batch).events)
            spent_s.append((time.thread_time() - begun) / len(batch))
            events += len(batch)
    return [file.stem, f"{events:,}", f"{held:,}", f"{1e9 * np.median(spent_s):.0f}"]


def drift_row(file: Path) -> list[str]:
    """Replay a set's first days, and read the highest PSI after every 500 events."""
    replay, inputs, highest = Replay(load_settings(file.with_suffix(".toml"))), RecentInputs(), []
    for chunk in first_days(file, 60):
        for start in range(0, len(chunk), 500):
            for step in replay.steps(chunk.take(slice(start, start + 500))):
                inputs.observe(step.result)
            highest += [max(psi.values())] if (psi := inputs.psi()) else []
    over = np.mean(np.array(highest) > DRIFTED_PSI)
    return [file.stem, f"{np.median(highest):.2f}", f"{max(highest):.2f}", f"{over:.1%}"]


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--only", choices=["clean", "drift", "damage"])
    parser.add_argument("--sets", nargs="+", help="by default, all in the folder")
    parser.add_argument("--chargebacks", action="store_true", help="learn from them, after 7 days")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    files = [
        it for it in sorted(given.data.glob("*.parquet")) if it.stem in (given.sets or [it.stem])
    ]
    if given.only in (None, "clean"):
        print_table("Clean sets", ["Set", "Events", "Held", "ns an event"], map(clean_row, files))
    if given.only in (None, "drift"):
        header = ["Set", "Median", "Highest", f"Time over {DRIFTED_PSI:g}"]
        print_table("The highest PSI among the inputs", header, map(drift_row, files))
    if given.only in (None, "damage"):
        feedback = CHARGEBACKS if given.chargebacks else None
        damaged = (it for it in files if it.stem in _DAMAGES)
        rows = (row for file in damaged for row in damage_rows(file, feedback, given.seed))
        header = ["Fault", "Never broken", "Held", "With `feed_hold = 0`"]
        print_table("Afterwards: average precision; frauds among alerts", header, rows)


if __name__ == "__main__":
    main()
