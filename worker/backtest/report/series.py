"""Counts over time and over risk, for the report's charts."""

import numpy as np
import polars as pl

from worker.arrays import Ints
from worker.backtest.metrics.daily import period_starts
from worker.backtest.metrics.measurement import Measurement, flagged, fraud, unaided_flag
from worker.times import DAY, HOUR, MINUTE

RISK_STEP = 0.25
TOP_RISK = 8.0
_BANDS = round(TOP_RISK / RISK_STEP) + 1
_PERIODS_S = {
    "second": 1,
    "minute": MINUTE,
    "10 minutes": 10 * MINUTE,
    "hour": HOUR,
    "6 hours": 6 * HOUR,
    "day": DAY,
    "week": 7 * DAY,
    "4 weeks": 28 * DAY,
}
_COUNTS = {
    "alerts": flagged,
    "cases": pl.col("opens_case"),
    "frauds": fraud,
    "caught": flagged & fraud,
    "labelled_alerts": flagged & fraud.is_not_null(),
    "unaided_caught": unaided_flag & fraud,
    "unaided_labelled_alerts": unaided_flag & fraud.is_not_null(),
}


def period(days: float, most: int) -> str:
    """The name of the shortest period that divides `days` into at most `most` bins."""
    fitting = (name for name, length_s in _PERIODS_S.items() if days * DAY <= most * length_s)
    return next(fitting, "4 weeks")


def over_time(measurement: Measurement, name: str) -> pl.DataFrame:
    """One row for each period with events. `start` is in epoch seconds."""
    length_s = _PERIODS_S[name]
    start = (pl.col("clock") // length_s * length_s).alias("start")
    periods = _levels(measurement, length_s).group_by(start, maintain_order=True)
    levels = periods.agg(pl.col("threshold").last(), pl.col("risk").max())
    sums = {column: counted.sum() for column, counted in _COUNTS.items()}
    counts = measurement.notable.group_by(start).agg(**sums)
    return levels.join(counts, "start", "left", maintain_order="left").fill_null(0)


def _levels(measurement: Measurement, length_s: float) -> pl.DataFrame:
    """Each period's last threshold and highest risk, with a row for each journal part it spans."""
    frames, first_row = [], measurement.first_row
    for part in measurement.parts("clock", "risk"):
        clock = part["clock"]
        starts = period_starts(clock, length_s)
        lasts = np.append(starts[1:], len(clock)) - 1
        highest = np.maximum.reduceat(part["risk"], starts)
        frames.append(
            pl.DataFrame({"row": first_row + lasts, "clock": clock[lasts], "risk": highest})
        )
        first_row += len(clock)
    return pl.concat(frames).join_asof(measurement.thresholds, on="row")


def by_risk(measurement: Measurement) -> Ints:
    """Histograms of risk for genuine, fraudulent and unlabelled events. The last bin is open."""
    counts = np.zeros(3 * _BANDS, np.int64)
    for part in measurement.parts("risk", "label"):
        bands = (part["risk"].clip(0, TOP_RISK) / RISK_STEP).astype(np.int64)
        kinds = np.fmin(part["label"], 2).astype(np.int64)
        counts += np.bincount(kinds * _BANDS + bands, minlength=len(counts))
    return counts.reshape(3, _BANDS)
