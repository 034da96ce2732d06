"""The cases that only one of two backtests raised."""

from datetime import datetime, timedelta

import polars as pl

from worker.backtest.compare.saved import SavedBacktest

_SAME_CASE_WITHIN = timedelta(days=1)

Period = tuple[datetime, datetime]


def common_period(first: SavedBacktest, second: SavedBacktest) -> Period | None:
    """The time that both measured, with its end left out. None if there is none."""
    starts, ends = ([it.metrics[key] for it in (first, second)] for key in ("from", "to"))
    if not all(starts):
        return None
    start, last = max(map(datetime.fromisoformat, starts)), min(map(datetime.fromisoformat, ends))
    return (start, last + timedelta(seconds=1)) if start <= last else None


def own_cases(ours: SavedBacktest, theirs: SavedBacktest, period: Period) -> pl.DataFrame:
    """Our cases in the period that the other missed: those with fraud first, then by risk.

    Ids of cases differ between runs. So a case is shared if the other flagged one of its events,
    or one of its cards within a day. Each row shows the case's riskiest alert.
    """
    others = theirs.alerts.select("card", "time", near=True).drop_nulls().sort("time")
    alerts = ours.alerts.sort("time", maintain_order=True).join_asof(
        others,
        on="time",
        by="card",
        strategy="nearest",
        tolerance=_SAME_CASE_WITHIN,
        check_sortedness=False,
    )
    shared = pl.col("near").is_not_null() | pl.col("id").is_in(theirs.alerts["id"].implode())
    inside = pl.col("time").is_between(*period, closed="left")
    own = alerts.filter(~shared.any().over("case_id") & inside.any().over("case_id"))
    riskiest = own.sort("risk", descending=True, nulls_last=True, maintain_order=True)
    return (
        riskiest.group_by("case_id", maintain_order=True)
        .agg(pl.exclude("near").first(), alerts=pl.len())
        .join(ours.frauds, "case_id", "left", maintain_order="left")
        .sort(pl.col("frauds").fill_null(0) > 0, descending=True, maintain_order=True)
        .rename({"id": "event_id", "reasons": "reason"})
    )
