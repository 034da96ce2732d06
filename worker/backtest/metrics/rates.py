"""What other values of `alerts.rate` would have given, from the risks of one replay."""

import math
from typing import Any

import numpy as np
import polars as pl

from worker.backtest.metrics.comparison import ratio
from worker.backtest.metrics.measurement import Measurement, risk
from worker.backtest.metrics.money import Money, case_openers
from worker.times import DAY

_RATES = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02)
_LOWER_RATES = (5e-5, 2e-5, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)
_ONE_ANALYSTS_SPARE_TIME = 5
"""In cases a day. Lower rates are listed until one gives no more than this."""


def rate_table(
    measurement: Measurement, threshold: float, gap_s: float, money: Money | None
) -> list[dict[str, Any]]:
    """A row for each rate, lowest first. `gap_s` is `alerts.case_gap`."""
    current = max(float(f"{10**-threshold:.6g}"), 1e-12)
    risky = _risky(measurement, -math.log10(max(current, *_RATES)))
    rows = {rate: _row(rate, risky, measurement, gap_s, money) for rate in {*_RATES, current}}
    higher = _RATES[0]
    for rate in _LOWER_RATES:
        if (rows[higher]["cases_per_day"] or 0) <= _ONE_ANALYSTS_SPARE_TIME:
            break
        rows[rate], higher = _row(rate, risky, measurement, gap_s, money), rate
    return [rows[rate] | {"in_force": rate == current} for rate in sorted(rows)]


def _risky(measurement: Measurement, lowest: float) -> pl.DataFrame:
    """The measured events with at least this risk, by card and then in replay order."""
    frames, first_row = [], measurement.first_row
    for part in measurement.parts("risk", "label", "card_key", "clock"):
        at = np.flatnonzero(part["risk"] >= lowest)
        chosen = {name: column[at] for name, column in part.items()}
        frames.append(pl.DataFrame(chosen | {"row": at + first_row}, nan_to_null=True))
        first_row += len(part["risk"])
    risky = pl.concat(frames or [measurement.notable.drop("case")])
    return risky.join(measurement.alerts["row", "case"], "row", "left").sort("card_key", "row")


def _row(
    rate: float, risky: pl.DataFrame, measurement: Measurement, gap_s: float, money: Money | None
) -> dict[str, Any]:
    threshold, days = -math.log10(rate), measurement.days
    alerts = risky.filter(risk >= threshold)
    cards = alerts.filter(pl.col("card_key") != 0).select("card_key", pl.col("clock") // DAY)
    cases = len(case_openers(alerts, gap_s))
    return {
        "rate": rate,
        "alerts": len(alerts),
        "alerts_per_day": ratio(len(alerts), days),
        "cards_per_day": ratio(cards.n_unique(), days) if len(cards) else None,
        "cases_per_day": ratio(cases, days),
        **measurement.catch_figures(risk >= threshold, alerts["label"].count()),
        "money": money.at_risk(threshold, alerts, gap_s) if money else None,
    }
