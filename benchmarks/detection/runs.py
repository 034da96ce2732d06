"""Replaying a data set, and the spans and measures that the tables share."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score

from worker.backtest.label_delay import Feedback
from worker.backtest.replay import Replay
from worker.backtest.sources.chunk import Chunk
from worker.events.card_names import CardNames
from worker.events.files.reader import read_events
from worker.settings import Settings, load_settings
from worker.settings.detection import AlertSettings

SEEDS = [0, 1, 2]
"""`--seeds` replaces these."""
DAY_S = 86400
VERDICTS = Feedback(verdict_delay_s=1800)
CHARGEBACKS = Feedback(chargeback_delay_s=7 * DAY_S)
BOTH = Feedback(verdict_delay_s=1800, chargeback_delay_s=7 * DAY_S)


def read_chunks(file: Path, settings: Settings) -> Iterator[Chunk]:
    read = read_events([file], settings.input, CardNames(settings.input, may_number=True))
    return (Chunk(part.events, part.labels, part.events.time) for part in read if part.events)


@lru_cache(maxsize=1)
def _chunks(file: Path, entities: tuple[tuple[str, str], ...] = ()) -> list[Chunk]:
    overrides = {"input": {"entities": dict(entities)}}
    return list(read_chunks(file, load_settings(file.with_suffix(".toml"), overrides)))


def score_table(replay: Replay, chunks: Iterable[Chunk]) -> pl.DataFrame:
    """A row for each event. Those of the warm-up have the lowest risk."""
    names = ("time", "card", "risk", "flagged", "fraud")
    tables = []
    for chunk in chunks:
        steps = [
            (it.events.time, it.events.card, it.risk, it.flagged, step.labels == 1)
            for step in replay.steps(chunk)
            for it in [step.result]
        ]
        columns = map(np.concatenate, zip(*steps, strict=True))
        tables.append(pl.DataFrame(dict(zip(names, columns, strict=True))))
    return pl.concat(tables, how="diagonal").with_columns(pl.col("risk").fill_nan(0))


@dataclass(frozen=True)
class Run:
    file: Path
    feedback: Feedback | None = None
    wrong_verdicts: float = 0.0
    without_fraud: bool = False
    partitions: int = 1
    rate: float = AlertSettings().rate
    entities: tuple[tuple[str, str], ...] = ()

    def scores(self, seed: int) -> pl.DataFrame:
        overrides = {"seed": seed, "alerts": {"rate": self.rate}}
        overrides["input"] = {"entities": dict(self.entities)}
        settings = load_settings(self.file.with_suffix(".toml"), overrides)
        coin, feedback = random.Random(seed), self.feedback
        if feedback and self.wrong_verdicts:
            feedback = replace(
                feedback, analyst=lambda it: it ^ (coin.random() < self.wrong_verdicts)
            )
        replay = Replay(settings, feedback, partition_count=self.partitions)
        return score_table(replay, map(self._shaped, _chunks(self.file, self.entities)))

    def _shaped(self, chunk: Chunk) -> Chunk:
        partition = (chunk.events.card >> np.uint64(8)).astype(np.int64) % self.partitions
        chunk = replace(chunk, events=replace(chunk.events, partition=partition))
        return chunk.take(chunk.labels == 0) if self.without_fraud else chunk


def precision(scores: pl.DataFrame) -> float:
    return float(average_precision_score(scores["fraud"], scores["risk"]))


def mean_and_range(each: Sequence[float]) -> str:
    return f"{np.mean(each):.3f} ({min(each):.3f} to {max(each):.3f})"


def last_40_percent(scores: pl.DataFrame) -> pl.DataFrame:
    return scores[round(0.6 * len(scores)) :]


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
