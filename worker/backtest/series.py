"""Counts over time and over risk, for the report's charts."""

import polars as pl

from worker.backtest.journal import DAY_S
from worker.backtest.metrics import UNAIDED_FLAG, Measurement, flagged, fraud, risk

RISK_STEP = 0.25
TOP_RISK = 8.0
_PERIODS_S = {
    "second": 1,
    "minute": 60,
    "10 minutes": 600,
    "hour": 3600,
    "6 hours": 6 * 3600,
    "day": DAY_S,
    "week": 7 * DAY_S,
    "4 weeks": 28 * DAY_S,
}


def period(days: float, most: int) -> str:
    """The name of the shortest period of which no more than `most` cover so many days."""
    fitting = (name for name, length_s in _PERIODS_S.items() if days * DAY_S <= most * length_s)
    return next(fitting, "4 weeks")


def over_time(measurement: Measurement, name: str) -> pl.DataFrame:
    """One row for each period with events. `start` is in epoch seconds."""
    length_s = _PERIODS_S[name]
    judged = fraud.is_not_null()
    counts = {
        "alerts": flagged,
        "cases": pl.col("opens_case"),
        "frauds": fraud,
        "caught": flagged & fraud,
        "judged": flagged & judged,
        "unaided_caught": UNAIDED_FLAG & fraud,
        "unaided_judged": UNAIDED_FLAG & judged,
    }
    start = pl.col("clock") // length_s * length_s
    latest = pl.col("threshold").last()
    sums = {column: counted.sum() for column, counted in counts.items()}
    highest = risk.max()
    parts = [p.group_by(start=start).agg(latest, highest, **sums) for p in measurement.parts()]
    merged = pl.concat(part.collect() for part in parts).group_by("start")
    return merged.agg(latest, highest, pl.col(*counts).sum()).sort("start")


def by_risk(measurement: Measurement) -> pl.DataFrame:
    """Events by `fraud` and by band of risk. The last band holds everything higher."""
    band = (risk.clip(0, TOP_RISK) / RISK_STEP).floor() * RISK_STEP
    parts = [part.group_by("fraud", band=band).len().collect() for part in measurement.parts()]
    return pl.concat(parts).group_by("fraud", "band").sum().sort("fraud", "band")
