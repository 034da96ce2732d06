"""How each week's false alerts compare with what the alert rate allows."""

import math
from collections import Counter
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import polars as pl

from worker.arrays import Floats
from worker.backtest.metrics.daily import period_starts
from worker.backtest.metrics.measurement import Measurement, flagged, fraud
from worker.times import DAY, WEEK, iso_time

OVERSHOT = 1.5
"""A week is overshot beyond this multiple of its budget, if chance can't explain the excess."""
_CHANCE_SIGMAS = 3
_FIRST_MONDAY = 4 * DAY


def weeks(measurement: Measurement) -> list[dict[str, Any]]:
    """A row for each week with a measured event. Weeks start on Monday, in UTC."""
    if not (measurement.dated and measurement.events):
        return []
    events = _events_by_week(measurement)
    edges = list(accumulate(events.values(), initial=measurement.first_row))
    allowed = np.diff(_allowed_before(measurement, edges)).tolist()
    notable, listed = measurement.notable, []
    bounds = pairwise(notable["row"].to_numpy().searchsorted(edges).tolist())
    counts = {"frauds": fraud, "alerts": flagged, "caught": flagged & fraud}
    marks = notable.select(**{name: it.fill_null(False) for name, it in counts.items()}).to_numpy()
    for (week, count), budget, (start, stop) in zip(events.items(), allowed, bounds, strict=True):
        frauds, alerts, caught = marks[start:stop].sum(axis=0).tolist()
        listed.append(_week(week, count, alerts, alerts - caught, budget * (1 - frauds / count)))
    return listed


def _week(week: int, events: int, alerts: int, others: int, budget: float) -> dict[str, Any]:
    limit = max(OVERSHOT * budget, budget + _CHANCE_SIGMAS * math.sqrt(budget), 1)
    return {
        "start": iso_time(max(week * WEEK + _FIRST_MONDAY, -62135596800))[:10],
        "events": events,
        "alerts": alerts,
        "not_fraud": others,
        "budget": round(budget, 2),
        "multiple": round(others / budget, 3) if budget > 1e-9 else None,
        "overshot": others > limit,
    }


def _events_by_week(measurement: Measurement) -> Counter[int]:
    events: Counter[int] = Counter()
    for part in measurement.parts("clock"):
        since_monday = part["clock"] - _FIRST_MONDAY
        for start, stop in pairwise([*period_starts(since_monday, WEEK), len(since_monday)]):
            events[math.floor(since_monday[start] / WEEK)] += int(stop - start)
    return events


def _allowed_before(measurement: Measurement, rows: list[int]) -> Floats:
    """The sum of the rate in force, 10^−threshold, over the events before each of these rows."""
    changes = measurement.thresholds.filter(pl.col("threshold").diff().ne_missing(0))
    starts = np.append(changes["row"].to_numpy(), rows[-1])
    rates = 10.0 ** -changes["threshold"].to_numpy()
    allowed: Floats = np.interp(rows, starts, np.append(0, (rates * np.diff(starts)).cumsum()))
    return allowed
