"""How much fraud the detector finds in the public data sets, with default settings.

It drives the same replay as `fraud-worker backtest`. Results don't depend on the machine.
"""

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.timing import data_parser, print_table
from worker.backtest.label_delay import Feedback
from worker.backtest.replay import Replay
from worker.backtest.sources.chunk import Chunk
from worker.events.card_names import CardNames
from worker.events.files.reader import read_events
from worker.settings import load_settings

SEEDS = (0, 1, 2)
DAY_S = 86400
VERDICTS = Feedback(verdict_delay_s=1800)
CHARGEBACKS = Feedback(chargeback_delay_s=7 * DAY_S)
BOTH = Feedback(verdict_delay_s=1800, chargeback_delay_s=7 * DAY_S)
HANDBOOK_WEEKS = ("2018-08-08", "2018-06-06", "2018-07-04", "2018-08-22", "2018-09-19")
"""The book's test week, and four others."""


@cache
def _chunks(file: Path) -> list[Chunk]:
    mapping = load_settings(file.with_suffix(".toml")).input
    read = read_events([file], mapping, CardNames(mapping, may_number=True))
    return [Chunk(part.events, part.labels, part.events.time) for part in read if part.events]


@dataclass(frozen=True)
class Run:
    file: Path
    feedback: Feedback | None = None
    wrong_verdicts: float = 0.0
    without_fraud: bool = False
    partitions: int = 1

    def scores(self, seed: int) -> pl.DataFrame:
        """A row for each event. Those of the warm-up have the lowest risk."""
        settings = load_settings(self.file.with_suffix(".toml"), {"seed": seed})
        coin, feedback = random.Random(seed), self.feedback
        if feedback and self.wrong_verdicts:
            feedback = replace(
                feedback, analyst=lambda it: it ^ (coin.random() < self.wrong_verdicts)
            )
        replay = Replay(settings, feedback, partition_count=self.partitions)
        steps = [
            (it.events.time, it.events.card, np.nan_to_num(it.risk), it.flagged, step.labels == 1)
            for step in replay.play(map(self._shaped, _chunks(self.file)))
            for it in [step.result]
        ]
        names = ("time", "card", "risk", "flagged", "fraud")
        return pl.DataFrame(
            dict(zip(names, map(np.concatenate, zip(*steps, strict=True)), strict=True))
        )

    def _shaped(self, chunk: Chunk) -> Chunk:
        partition = (chunk.events.card >> np.uint64(8)).astype(np.int64) % self.partitions
        chunk = replace(chunk, events=replace(chunk.events, partition=partition))
        return chunk.take(chunk.labels == 0) if self.without_fraud else chunk


def precision(scores: pl.DataFrame) -> float:
    return float(average_precision_score(scores["fraud"], scores["risk"]))


def after_first_quarter(scores: pl.DataFrame) -> pl.DataFrame:
    return scores[len(scores) // 4 :]


def second_year(scores: pl.DataFrame) -> pl.DataFrame:
    return scores.filter(pl.col("time") >= scores["time"][0] // DAY_S * DAY_S + 365 * DAY_S)


def handbook_week(scores: pl.DataFrame, first_day: str) -> pl.DataFrame:
    """The book's protocol: each test day leaves out the cards already known to be stolen."""
    day = (pl.col("time") - np.datetime64(first_day, "s").astype(float)) // DAY_S
    scores = scores.with_columns(day=day)
    known = scores.filter("fraud", pl.col("day") >= -14).group_by("card").agg(since=pl.min("day"))
    week = scores.filter(pl.col("day").is_between(0, 6)).join(known, "card", "left")
    return week.filter(pl.col("since").is_null() | (pl.col("since") > pl.col("day") - 8))


def card_precision(week: pl.DataFrame, top: int = 100) -> float:
    caught: list[int] = []
    for day in range(7):
        cards = week.filter(
            pl.col("day") == day,
            ~pl.col("card").is_in(pl.Series(caught, dtype=pl.UInt64).implode()),
        )
        ranked = cards.group_by("card").agg(pl.max("risk", "fraud")).top_k(top, by=["risk", "card"])
        caught += ranked.filter("fraud")["card"].to_list()
    return len(caught) / (7 * top)


def summary(
    name: str, run: Run, span: Callable[[pl.DataFrame], pl.DataFrame] = lambda whole: whole
) -> list[str]:
    start = time.process_time()
    runs = [span(run.scores(seed)) for seed in SEEDS]
    each = [precision(scores) for scores in runs]
    return [
        name,
        f"{np.mean(each):.3f} ({min(each):.3f} to {max(each):.3f})",
        f"{np.mean([roc_auc_score(it['fraud'], it['risk']) for it in runs]):.3f}",
        f"{np.mean([it['flagged'].mean() for it in runs]):.2%}",
        f"{np.mean([it.filter('flagged')['fraud'].sum() for it in runs]):,.0f}"
        f" of {runs[0]['fraud'].sum():,}",
        f"{(time.process_time() - start) / len(SEEDS):.0f}",
    ]


def summaries(ulb: Path, handbook: Path, sparkov: Path) -> Iterator[list[str]]:
    yield summary("ULB, no labels", Run(ulb))
    yield summary("Sparkov, no labels, less the first quarter", Run(sparkov), after_first_quarter)
    yield summary("Handbook, no labels, less the first quarter", Run(handbook), after_first_quarter)
    yield summary("The same on 12 partitions", Run(handbook, partitions=12), after_first_quarter)
    yield summary("ULB, verdicts after 30 minutes", Run(ulb, VERDICTS))
    yield summary("The same with 10% of them wrong", Run(ulb, VERDICTS, 0.1))
    yield summary("The same with random verdicts", Run(ulb, VERDICTS, 0.5))
    yield summary("Sparkov, verdicts and chargebacks, year 2", Run(sparkov, BOTH), second_year)


def weeks(handbook: Path) -> Iterator[list[str]]:
    runs = [Run(handbook, CHARGEBACKS).scores(seed) for seed in SEEDS]
    for first_day in HANDBOOK_WEEKS:
        tests = [handbook_week(scores, first_day) for scores in runs]
        size = f"{len(tests[0]):,} / {tests[0]['fraud'].sum()}"
        means = (np.mean(list(map(measure, tests))) for measure in (precision, card_precision))
        yield [first_day, size, *(f"{mean:.3f}" for mean in means)]


def calibration(file: Path) -> list[str]:
    runs = [Run(file, without_fraud=True).scores(seed)["risk"] for seed in SEEDS]
    ratios = (
        np.mean([(risk >= -np.log10(rate)).mean() / rate for risk in runs])
        for rate in (0.02, 0.002, 0.0001)
    )
    return [file.stem, *(f"{ratio:.2f}" for ratio in ratios)]


def main() -> None:
    folder = data_parser(__doc__).parse_args().data
    files = [folder / f"{name}.parquet" for name in ("ulb", "handbook", "sparkov")]
    heads = ["", "Average precision", "ROC AUC", "Flagged", "Frauds flagged", "CPU s a replay"]
    print_table("Means of three seeds", heads, summaries(*files))
    heads = ["Week from", "Rows / frauds", "Average precision", "Card precision@100"]
    print_table("Handbook, chargebacks after 7 days", heads, weeks(files[1]))
    heads = ["Frauds removed", "Rate 0.02", "0.002", "0.0001"]
    print_table("The share flagged, as a multiple of the rate", heads, map(calibration, files))


if __name__ == "__main__":
    main()
