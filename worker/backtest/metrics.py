"""The figures in metrics.json. docs/backtests.md gives each one's formula."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import polars as pl

from worker.backtest.bounds import RunIn
from worker.backtest.comparison import Comparison, Figures, catch, ratio
from worker.backtest.journal import DAY_S, Journal

RATES = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02)
_LONGEST_PAUSE_S = 7 * DAY_S
_CONTENDERS = {"detector": "risk", "plain_forest": "plain_forest", "largest_amount": "amount"}

flagged, fraud, risk = pl.col("flagged"), pl.col("fraud"), pl.col("risk")


class Measurement:
    """Measures a journal's events, less those of the run-in and of the warm-up.

    With `blank_is_genuine`, an event without a label counts as genuine. Otherwise it counts in the
    volumes alone. Unless `dated`, there are no figures per day.
    """

    def __init__(
        self,
        journal: Journal,
        run_in: RunIn,
        *,
        k: int,
        blank_is_genuine: bool,
        feedback: bool,
        dated: bool,
    ) -> None:
        self._journal = journal
        self._k = k
        self._contenders = _CONTENDERS | ({"unaided": "unaided_risk"} if feedback else {})
        self._truth = pl.col("label").fill_null(0) if blank_is_genuine else pl.col("label")
        self.start = run_in.end(journal.scan(), journal.rows)
        self._totals = self._count()
        self._days = self._totals["covered_s"] / DAY_S if dated else 0.0
        self._dated = dated
        self._alerts = self._collect(flagged)
        self._frauds = self._collect(fraud)

    def parts(self) -> Iterator[pl.LazyFrame]:
        """The measured events, in replay order. `fraud` is null where the truth is unknown."""
        for part in self._journal.parts():
            measured = part.filter(pl.col("clock") >= self.start, risk.is_not_null())
            yield measured.with_columns(fraud=self._truth == 1)

    @cached_property
    def comparison(self) -> Comparison:
        columns = ("clock", "fraud", "card_key", *self._contenders.values())
        judged = (part.select(columns).drop_nulls("fraud").collect() for part in self.parts())
        return Comparison(self._contenders, self._frauds, judged, self._k)

    def figures(self) -> dict[str, Any]:
        totals, alerts = self._totals, len(self._alerts)
        judged_alerts = self._alerts["fraud"].count()
        labelled = totals["labelled"] > 0
        return {
            "events": totals["events"],
            "from": iso(totals["first"]),
            "to": iso(totals["last"]),
            "dated": self._dated,
            "days": self._days,
            "labelled": totals["labelled"],
            "frauds": len(self._frauds) if labelled else None,
            "frauds_caught": self._frauds["flagged"].sum() if labelled else None,
            "alerts": alerts,
            "alerts_per_day": ratio(alerts, self._days),
            "flagged_share": ratio(alerts, totals["events"]),
            "suppressed": totals["suppressed"],
            "k": self._k,
            **self.comparison.figures("detector", judged_alerts),
            **self._outcome(flagged, self._alerts),
            "time_to_first_alert": _time_to_first_alert(self._frauds),
            "cases": self._cases(),
            "baselines": self._baselines(judged_alerts) if labelled else None,
        }

    def without_feedback(self) -> Figures:
        """What the label-free risk would have flagged at the same threshold."""
        alerts = self._collect(UNAIDED_FLAG)
        ranked = self.comparison.figures("unaided", alerts["fraud"].count())
        return {"alerts": len(alerts), **ranked, **self._outcome(UNAIDED_FLAG, alerts)}

    def rates(self, threshold: float) -> list[dict[str, float | None]]:
        """Workload and catch if `alerts.rate` had been set otherwise, by the recorded risks."""
        current = max(float(f"{10**-threshold:.6g}"), 1e-12)
        rates = sorted({*RATES, current})
        risky = self._collect(risk >= -math.log10(rates[-1]))
        return [self._at_rate(rate, risky) | {"in_force": rate == current} for rate in rates]

    def _at_rate(self, rate: float, risky: pl.DataFrame) -> dict[str, float | None]:
        raised = risk >= -math.log10(rate)
        alerts = risky.filter(raised)
        cards = alerts.filter(pl.col("card_key") != 0).select("card_key", pl.col("clock") // DAY_S)
        return {
            "rate": rate,
            "alerts": len(alerts),
            "alerts_per_day": ratio(len(alerts), self._days),
            "cards_per_day": ratio(cards.n_unique(), self._days) if len(cards) else None,
            **self._outcome(raised, alerts),
        }

    def _outcome(self, raised: pl.Expr, alerts: pl.DataFrame) -> Figures:
        caught = self._frauds.select(raised.cast(pl.Float64)).to_series().to_numpy()
        return catch(self._frauds, caught, alerts["fraud"].count())

    def _baselines(self, alerts: int) -> dict[str, Figures | None]:
        compared = self.comparison
        has_amounts = self._totals["amounts"] > 0
        return {
            "plain_forest": compared.figures("plain_forest", alerts),
            "largest_amount": compared.figures("largest_amount", alerts) if has_amounts else None,
            "random": compared.random(alerts),
        }

    def _cases(self) -> Figures:
        cases = self._alerts.group_by("case").agg(fraud.max())["fraud"]
        return {
            "count": len(cases),
            "per_day": ratio(len(cases), self._days),
            "alerts_per_case": ratio(len(self._alerts), len(cases)),
            "with_fraud": int(cases.sum()) if self._totals["labelled"] else None,
            "precision": ratio(float(cases.sum()), cases.count()),
        }

    def _collect(self, condition: pl.Expr) -> pl.DataFrame:
        rows = [part.drop("id", "card").filter(condition).collect() for part in self.parts()]
        return pl.concat(rows)

    def _count(self) -> dict[str, Any]:
        clock = pl.col("clock")
        counts = {
            "events": pl.len().cast(pl.Int64),
            "labelled": fraud.count().cast(pl.Int64),
            "amounts": pl.col("amount").count().cast(pl.Int64),
            "suppressed": pl.col("suppressed").sum().cast(pl.Int64),
        }
        ends = {"first": clock.min(), "last": clock.max()}
        idle = (clock.diff() - _LONGEST_PAUSE_S).clip(lower_bound=0).sum()
        parts = pl.concat(p.select(**counts, **ends, idle=idle).collect() for p in self.parts())
        first, last = pl.col("first"), pl.col("last")
        # One event dated decades off must not dilute the figures per day.
        between = (first - last.shift() - _LONGEST_PAUSE_S).clip(lower_bound=0).sum()
        covered_s = (last.max() - first.min() - pl.col("idle").sum() - between).fill_null(0)
        sums = pl.col(*counts).sum()
        return parts.select(sums, first.min(), last.max(), covered_s=covered_s).row(0, named=True)


UNAIDED_FLAG = (pl.col("unaided_risk") >= pl.col("threshold")).fill_null(False)


def iso(time: float | None) -> str | None:
    """Epoch seconds as UTC text."""
    if time is None:
        return None
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def _time_to_first_alert(frauds: pl.DataFrame) -> Figures | None:
    """From each card's first fraud to the first of its frauds that was flagged."""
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
