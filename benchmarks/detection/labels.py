"""What labels add: beside an offline model, on each set's own protocol, and when they are wrong."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.detection.runs import (
    BOTH,
    CHARGEBACKS,
    DAY_S,
    SEEDS,
    VERDICTS,
    Run,
    after_first_quarter,
    card_precision,
    handbook_week,
    last_40_percent,
    mean_and_range,
    precision,
    second_year,
)
from benchmarks.timing import print_table
from worker.backtest.label_delay import Feedback
from worker.settings import load_settings

Files = Mapping[str, Path]
Span = Callable[[pl.DataFrame], pl.DataFrame]

_RATE_HEADS = ["Genuine flagged / rate", "Its worst week"]
_BOOKS_WEEK = partial(handbook_week, first_day="2018-08-08")


@cache
def _scores(run: Run) -> list[pl.DataFrame]:
    return [run.scores(seed) for seed in SEEDS]


def _precision(run: Run, span: Span = lambda whole: whole) -> str:
    return mean_and_range([precision(span(scores)) for scores in _scores(run)])


def _rates(run: Run) -> list[str]:
    """The share of genuine events flagged, over the rate: in all, and in the worst whole week."""
    overall, worst = [], []
    for scores in _scores(run):
        genuine = scores.filter(~pl.col("fraud"))
        week = (pl.col("time") - genuine["time"][0]) // (7 * DAY_S)
        weeks = genuine.group_by(week=week).agg(pl.mean("flagged")).sort("week")["flagged"]
        overall.append(genuine["flagged"].mean() / run.rate)
        worst.append(weeks[: max(len(weeks) - 1, 1)].max() / run.rate)
    return [f"{np.mean(overall):.2f}", f"{np.mean(worst):.1f}"]


def _baseline(run: Run, delay_days: int) -> str:
    """The offline model's average precision, given the labels that our first seed was given."""
    from baseline import compare

    mapping = run.file.with_suffix(".toml")
    ids = pl.read_parquet(run.file)[load_settings(mapping).input.id].cast(pl.String)
    with tempfile.TemporaryDirectory() as folder:
        _scores(run)[0].with_columns(id=ids).write_parquet(Path(folder, "scores.parquet"))
        return f"{compare(run.file, mapping, Path(folder), delay_days)[1]:.3f}"


def print_baseline(files: Files) -> None:
    def rows() -> Iterator[list[str]]:
        for name, days in (("stone", 7), ("sffsd", 7), ("ieee", 7), ("ieee", 30)):
            if name in files:
                alone = Run(files[name], Feedback(chargeback_delay_s=days * DAY_S))
                both = Run(files[name], replace(BOTH, chargeback_delay_s=days * DAY_S))
                ours = [_precision(it, last_40_percent) for it in (Run(files[name]), alone, both)]
                yield [f"{name}, {days} days", *ours, _baseline(both, days), *_rates(both)]

    heads = ["", "No labels", "Chargebacks", "With verdicts too", "The baseline", *_RATE_HEADS]
    print_table("Average precision over the last 40% of events", heads, rows())


def print_sets(files: Files) -> None:
    def rows() -> Iterator[list[str]]:
        for name, what, feedback, span in (
            ("ulb", "no labels", None, lambda whole: whole),
            ("ulb", "verdicts", VERDICTS, lambda whole: whole),
            ("sparkov", "no labels, less the first quarter", None, after_first_quarter),
            ("sparkov", "chargebacks, year 2", CHARGEBACKS, second_year),
            ("sparkov", "with verdicts too", BOTH, second_year),
            ("handbook", "no labels, less the first quarter", None, after_first_quarter),
            ("handbook", "chargebacks, the book's week", CHARGEBACKS, _BOOKS_WEEK),
            ("handbook", "with verdicts too", BOTH, _BOOKS_WEEK),
        ):
            if name in files:
                run = Run(files[name], feedback)
                yield [f"{name}, {what}", _precision(run, span), *_rates(run)]

    print_table("By each set's own protocol", ["", "Average precision", *_RATE_HEADS], rows())
    if "handbook" in files:
        weeks = map(_BOOKS_WEEK, _scores(Run(files["handbook"], CHARGEBACKS)))
        print(f"\nCard precision@100 in that week: {np.mean([*map(card_precision, weeks)]):.3f}")


def print_wrong_verdicts(files: Files) -> None:
    shares = (0.0, 0.1, 0.5, 1.0)
    rows = (
        [name, _precision(Run(files[name]))]
        + [_precision(Run(files[name], VERDICTS, wrong_verdicts=share)) for share in shares]
        for name in ("ulb", "stone")
        if name in files
    )
    heads = ["", "No labels", "True verdicts", "10% wrong", "Random", "Reversed"]
    print_table("Average precision with verdicts alone, over all events", heads, rows)


def print_late_chargebacks(files: Files) -> None:
    late = Feedback(chargeback_delay_s=45 * DAY_S)
    runs = (Run(files["sparkov"], late, rate=rate) for rate in (0.002, 0.0001))
    rows = ([run.rate, _precision(run, second_year), *_rates(run)] for run in runs)
    heads = ["Rate", "Average precision, year 2", *_RATE_HEADS]
    print_table("Sparkov with chargebacks after 45 days", heads, rows)


def print_entities(files: Files) -> None:
    """IEEE-CIS's recipient's e-mail domain and device, which are the only such columns it has."""
    declared = (("email", "R_emaildomain"), ("device", "DeviceInfo"))

    def rows() -> Iterator[list[str]]:
        for name, entities in (("Without", ()), ("With", declared)) if "ieee" in files else ():
            runs = (Run(files["ieee"], it, entities=entities) for it in (None, BOTH))
            yield [name, *(_precision(run, last_40_percent) for run in runs)]

    heads = ["E-mail and device as entities", "No labels", "Chargebacks and verdicts"]
    print_table("IEEE-CIS, over the last 40% of events", heads, rows())
