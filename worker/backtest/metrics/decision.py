"""The figures that a decision rests on: money, rates, intervals, segments and weeks."""

from typing import Any

from worker.backtest.metrics.intervals import Bootstrap, sums_by_group
from worker.backtest.metrics.measurement import Measurement, flagged, fraud
from worker.backtest.metrics.money import Money, can_be_valued
from worker.backtest.metrics.rates import rate_table
from worker.backtest.metrics.segments import segments
from worker.backtest.metrics.weeks import weeks
from worker.backtest.money_terms import MoneyTerms


def decision_figures(
    measurement: Measurement, terms: MoneyTerms, threshold: float | None, case_gap_s: float
) -> dict[str, Any]:
    """These keys of metrics.json. `threshold` is the last one, or None if there was no model."""
    bootstrap = Bootstrap(measurement.frauds)
    money = Money(measurement, terms, bootstrap) if can_be_valued(measurement) else None
    return {
        "intervals": _intervals(measurement, bootstrap) if bootstrap.usable else None,
        "money": money.figures() if money else None,
        "rates": [] if threshold is None else rate_table(measurement, threshold, case_gap_s, money),
        "segments": segments(measurement, money),
        "weeks": weeks(measurement),
    }


def _intervals(measurement: Measurement, bootstrap: Bootstrap) -> dict[str, Any]:
    caught = sums_by_group(measurement.frauds.filter(flagged))
    judged = sums_by_group(measurement.alerts.filter(fraud.is_not_null()))
    exact = measurement.comparison.rankings["detector"].average_precision() or 0
    events = measurement.parts("risk", "label", "card_key", "clock")
    return {
        "resampled_by": bootstrap.unit,
        "recall": bootstrap.share(caught, sums_by_group(measurement.frauds)),
        "precision": bootstrap.share(caught, judged),
        "average_precision": bootstrap.average_precision(events, exact),
    }
