"""The figures in metrics.json. docs/backtests.md gives each one's formula."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from worker.arrays import Arrays, Bools
from worker.backtest.metrics.comparison import Comparison, Figures, catch_figures, ratio
from worker.backtest.recording.journal import Journal
from worker.backtest.sources.span import ScoreFrom
from worker.times import DAY, iso_time

_CONTENDERS = {"detector": "risk", "plain_forest": "plain_forest", "largest_amount": "amount"}
_LONGEST_PAUSE_S = 7 * DAY

flagged, unaided_flag = pl.col("flagged"), pl.col("unaided_flag")
fraud, risk = pl.col("fraud"), pl.col("risk")


class Measurement:
    """Computes the metrics over a journal's events after the warm-up and `--score-from`.

    An event without a label counts as genuine if `Journal.blank_is_genuine`. Otherwise it counts
    only in the volumes. Unless `dated`, there are no figures per day.
    """

    def __init__(self, journal: Journal, score_from: ScoreFrom, *, k: int, dated: bool) -> None:
        self._journal, self._k, self.dated = journal, k, dated
        start, warm_up = (
            score_from.resolve(journal.clock_at, journal.rows),
            journal.rows - journal.scored,
        )
        self.first_row = bisect_left(range(journal.rows), start, warm_up, key=journal.clock_at)
        self._totals = _Totals()
        for part in self.parts("clock", "label", "suppressed", "amount"):
            self._totals.add(part)
        self.days = self._totals.days if dated else 0.0
        label = pl.col("label").fill_null(0) if journal.blank_is_genuine else pl.col("label")
        notable = journal.notable().with_columns(fraud=label == 1)
        self.events, self.labelled = self._totals.events, self._totals.labelled > 0
        self.names = journal.names
        self.frauds_from_the_start = notable.filter(fraud)
        self.alerts_from_the_start = notable.filter(flagged)
        self.thresholds = notable.select("row", "threshold").drop_nulls()
        """Each threshold, with the journal row from which it applies."""
        self.notable = notable.filter(pl.col("row") >= self.first_row)
        """The measured rows of `Journal.notable`, with `fraud`, which is null if unknown."""
        self.alerts, self.frauds = self.notable.filter(flagged), self.notable.filter(fraud)
        contenders = _CONTENDERS | ({"unaided": "unaided_risk"} if journal.feedback else {})
        parts = self.parts("clock", "label", "card_key", *contenders.values())
        labelled = (_where(part, ~np.isnan(part["label"])) for part in parts)
        self.comparison = Comparison(contenders, self.frauds, labelled, k)

    def parts(self, *columns: str) -> Iterator[Arrays]:
        """The measured events, in replay order."""
        for part in self._journal.parts(columns, self.first_row):
            if self._journal.blank_is_genuine and "label" in part:
                part["label"] = np.fmax(part["label"], 0)
            yield part

    def figures(self) -> dict[str, Any]:
        totals, alerts = self._totals, len(self.alerts)
        labelled_alerts = self.alerts["fraud"].count()
        labelled = self.labelled
        return {
            "events": totals.events,
            "from": iso(totals.first),
            "to": iso(totals.last),
            "dated": self.dated,
            "days": self.days,
            "labelled": totals.labelled,
            "frauds": len(self.frauds) if labelled else None,
            "frauds_caught": self.frauds["flagged"].sum() if labelled else None,
            "alerts": alerts,
            "alerts_per_day": ratio(alerts, self.days),
            "flagged_share": ratio(alerts, totals.events),
            "suppressed": totals.suppressed,
            "k": self._k,
            **self.comparison.figures("detector", labelled_alerts),
            **self.catch_figures(flagged, labelled_alerts),
            "time_to_first_alert": _time_to_first_alert(self.frauds),
            "cases": self._cases(),
            "baselines": self._baselines(labelled_alerts) if labelled else None,
        }

    def without_feedback(self) -> Figures:
        """What the label-free risk would have flagged at the same threshold."""
        alerts = self.notable.filter(unaided_flag)
        labelled_alerts = alerts["fraud"].count()
        ranked = self.comparison.figures("unaided", labelled_alerts)
        return {
            "alerts": len(alerts),
            **ranked,
            **self.catch_figures(unaided_flag, labelled_alerts),
        }

    def catch_figures(self, raised: pl.Expr, labelled_alerts: int) -> Figures:
        caught = self.frauds.select(raised.cast(pl.Float64)).to_series().to_numpy()
        return catch_figures(self.frauds, caught, labelled_alerts)

    def _baselines(self, alerts: int) -> dict[str, Figures | None]:
        compared, has_amounts = self.comparison, self._totals.has_amounts
        return {
            "plain_forest": compared.figures("plain_forest", alerts),
            "largest_amount": compared.figures("largest_amount", alerts) if has_amounts else None,
            "random": compared.random(alerts),
        }

    def _cases(self) -> Figures:
        cases = self.alerts.group_by("case").agg(fraud.max())["fraud"]
        return {
            "count": len(cases),
            "per_day": ratio(len(cases), self.days),
            "alerts_per_case": ratio(len(self.alerts), len(cases)),
            "with_fraud": int(cases.sum()) if self._totals.labelled else None,
            "precision": ratio(float(cases.sum()), cases.count()),
        }


def iso(time: float | None) -> str | None:
    """Epoch seconds as UTC text, to the second."""
    return None if time is None else iso_time(math.floor(time))


@dataclass
class _Totals:
    """Counts of the measured events, and the time that they span."""

    events: int = 0
    labelled: int = 0
    suppressed: int = 0
    has_amounts: bool = False
    first: float | None = None
    last: float | None = None
    idle_s: float = 0.0

    def add(self, part: Arrays) -> None:
        """Count the journal's next rows."""
        clock = part["clock"]
        self.events += len(clock)
        self.labelled += int(np.count_nonzero(~np.isnan(part["label"])))
        self.suppressed += int(np.count_nonzero(part["suppressed"]))
        self.has_amounts = self.has_amounts or not np.isnan(part["amount"]).all()
        # One event dated decades off must not dilute the figures per day.
        pauses_s = np.diff(clock, prepend=clock[0] if self.last is None else self.last)
        self.idle_s += float((pauses_s[pauses_s > _LONGEST_PAUSE_S] - _LONGEST_PAUSE_S).sum())
        self.first = float(clock[0]) if self.first is None else self.first
        self.last = float(clock[-1])

    @property
    def days(self) -> float:
        return ((self.last or 0) - (self.first or 0) - self.idle_s) / DAY


def _where(part: Arrays, chosen: Bools) -> Arrays:
    rows = slice(None) if chosen.all() else np.flatnonzero(chosen)
    return {name: column[rows] for name, column in part.items()}


def _time_to_first_alert(frauds: pl.DataFrame) -> Figures | None:
    """Summarise the time from each card's first fraud to its first flagged fraud."""
    time = pl.col("time")
    cards = (
        frauds.filter(pl.col("card_key") != 0)
        .group_by("card_key")
        .agg(wait_s=time.filter(flagged).min() - time.min(), at_once=flagged.first())
    )
    if cards.is_empty():
        return None
    wait_s = pl.col("wait_s")
    return cards.select(
        cards_with_fraud=pl.len(),
        cards_caught=wait_s.count(),
        caught_at_first_fraud=pl.col("at_once").sum(),
        median_s=wait_s.median(),
        p90_s=wait_s.quantile(0.9, "linear"),
    ).row(0, named=True)
