"""Without labels: whether `alerts.rate` is kept, and whether irrelevant features do harm."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.detection.runs import DAY_S, SEEDS, Run, last_40_percent, precision
from benchmarks.timing import print_table
from worker.settings import Settings, load_settings
from worker.settings.input import InputSettings

RATE = Settings().alerts.rate
WEEK_S = 7 * DAY_S
WEEKEND_FACTOR = 1.6
NOISE_COLUMNS = 15

Change = Callable[[pl.DataFrame, InputSettings], pl.DataFrame]


def dearer_weekends(events: pl.DataFrame, mapping: InputSettings) -> pl.DataFrame:
    time, amount = pl.col(mapping.time), pl.col(mapping.amount)
    return events.with_columns(
        amount * pl.when(time.dt.weekday() > 5).then(WEEKEND_FACTOR).otherwise(1)
    )


def normal_noise(events: pl.DataFrame, _: InputSettings) -> pl.DataFrame:
    noise = np.random.default_rng(0).normal(size=(NOISE_COLUMNS, len(events)))
    return events.with_columns(pl.Series(f"noise{at}", it) for at, it in enumerate(noise))


def mixed_noise(events: pl.DataFrame, _: InputSettings) -> pl.DataFrame:
    """Add columns shaped as real ones are: scores, long-tailed sums, counts and flags."""
    rng, count = np.random.default_rng(0), len(events)
    noise = [
        column.astype(float)
        for _ in range(NOISE_COLUMNS // 5)
        for column in (
            rng.normal(size=count),
            rng.random(count),
            rng.lognormal(size=count),
            rng.poisson(2, count),
            rng.random(count) < 0.1,
        )
    ]
    return events.with_columns(pl.Series(f"noise{at}", it) for at, it in enumerate(noise))


@contextmanager
def changed(file: Path, change: Change) -> Iterator[Path]:
    """Write a changed copy of a set, in which any new columns are features."""
    mapping = load_settings(file.with_suffix(".toml")).input
    original = pl.read_parquet(file)
    events = change(original, mapping)
    fields = mapping.model_dump(exclude_unset=True)
    if added := events.columns[original.width :]:
        fields["features"] = [*(mapping.features or ()), *added]
    with TemporaryDirectory() as folder:
        events.write_parquet(copy := Path(folder, file.name))
        lines = (f"input.{name} = {json.dumps(value)}\n" for name, value in fields.items())
        copy.with_suffix(".toml").write_text("".join(lines))
        yield copy


def weekly_multiples(scores: pl.DataFrame) -> pl.DataFrame:
    """Count each week's genuine scored events, and their flagged share over the rate."""
    genuine = scores.filter(~pl.col("fraud"), pl.col("risk") > 0)
    week = (pl.col("time") - scores["time"][0]) // WEEK_S
    weeks = genuine.group_by(week=week).agg(events=pl.len(), multiple=pl.mean("flagged") / RATE)
    return weeks.sort("week")


def multiples(run: Run) -> list[str]:
    """Measure the whole run, its first week and its worst week."""
    each = [weekly_multiples(run.scores(seed)) for seed in SEEDS]
    figures = [
        (np.average(it["multiple"], weights=it["events"]), it["multiple"][0], it["multiple"].max())
        for it in each
    ]
    return [f"{mean:.2f}" for mean in np.mean(figures, axis=0)]


def rates(files: Sequence[Path]) -> Iterator[list[str]]:
    for file in files:
        yield [file.stem, *multiples(Run(file, without_fraud=True)), *multiples(Run(file))]


def weekends(files: Sequence[Path]) -> Iterator[list[str]]:
    for file in files:
        if file.stem != "ulb":  # It spans two days, and has no dates.
            with changed(file, dearer_weekends) as copy:
                yield [file.stem, *multiples(Run(copy, without_fraud=True))]


def late_precision(file: Path) -> str:
    runs = [Run(file).scores(seed) for seed in SEEDS]
    return f"{np.mean([precision(last_40_percent(it)) for it in runs]):.3f}"


def dilution(files: Sequence[Path]) -> Iterator[list[str]]:
    for file in files:
        row = [file.stem, late_precision(file)]
        for noise in (normal_noise, mixed_noise):
            with changed(file, noise) as copy:
                row.append(late_precision(copy))
        yield row


def print_tables(files: Sequence[Path]) -> None:
    spans = ["First week", "Worst week"]
    title = "Genuine events flagged without labels, as a multiple of the rate"
    print_table(title, ["", "Frauds removed", *spans, "Frauds left in", *spans], rates(files))
    title = f"The same with amounts {WEEKEND_FACTOR} times as high each weekend"
    print_table(title, ["", "Frauds removed", *spans], weekends(files))
    title = f"Average precision over the last 40%, with {NOISE_COLUMNS} more columns of noise"
    print_table(title, ["", "None", "Normal", "Mixed"], dilution(files))
