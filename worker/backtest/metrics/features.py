"""The features that mattered: those that alerts give as their reasons."""

from typing import Any

import polars as pl

from worker.backtest.metrics.measurement import fraud
from worker.card_numbers import redacted


def leading_features(alerts: pl.DataFrame) -> list[dict[str, Any]]:
    """For each feature, the alerts that name it and how many are fraud. Most frauds come first.

    `alerts` has `fraud`, and `reasons` as a list of codes. Rules are counted elsewhere.
    """
    name = pl.col("name")
    named = alerts.select("fraud", name="reasons", first=pl.col("reasons").list.first())
    features = (
        named.with_columns(name.list.unique())
        .explode("name")
        .filter(name != "", name != "combination", ~name.str.starts_with("rule:"))
        .group_by("name")
        .agg(
            alerts=pl.len(),
            first_reason=(name == pl.col("first")).sum(),
            frauds=pl.when(fraud.count() > 0).then(fraud.sum()),
            precision=fraud.mean(),
        )
        .sort("frauds", "alerts", "name", descending=[True, True, False], nulls_last=True)
    )
    return [row | {"name": redacted(row["name"])} for row in features.iter_rows(named=True)]
