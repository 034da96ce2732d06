"""Results by channel, country, category, currency and size of amount."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from worker.arrays import Arrays
from worker.backtest.metrics.comparison import ratio
from worker.backtest.metrics.measurement import Measurement, flagged, fraud
from worker.backtest.metrics.money import Money, main_currency
from worker.backtest.recording.journal import SEGMENT_FIELDS, short_key

_LISTED = 10
_REST, _ABSENT = "(the rest)", "(none)"
_BAND_EDGES = (10, 100, 1000, 10_000)
_BANDS = ("under 10", "10 to 100", "100 to 1,000", "1,000 to 10,000", "10,000 and over")

Segment = dict[str, Any]


def segments(measurement: Measurement, money: Money | None) -> dict[str, list[Segment]]:
    """Rows for each field that has several values. A field's rows add up to the whole."""
    rows = measurement.notable.filter(flagged | fraud)
    if money:
        saved = money.fates.filter(pl.col("fate") == "prevented").select("row", prevented="worth")
        rows = rows.join(saved, "row", "left", maintain_order="left")
    found = {field: _by_field(measurement, rows, field) for field in SEGMENT_FIELDS}
    found["amount"] = _by_amount(measurement, rows)
    return {name: listed for name, listed in found.items() if len(listed) > 1 and len(rows)}


def _by_field(measurement: Measurement, rows: pl.DataFrame, field: str) -> list[Segment]:
    """The values with most frauds and alerts, then the rest together."""
    if not (names := measurement.names[field]):
        return []
    counts = rows.group_by(field).agg(fraud.sum(), flagged.sum())
    keys = counts.sort("fraud", "flagged", field, descending=True)[field][:_LISTED].to_list()
    events = np.zeros(len(keys), np.int64)
    for part in measurement.parts(field):
        events += np.array([np.count_nonzero(part[field] == short_key(key)) for key in keys], int)
    chosen = [(names.get(key, _ABSENT), pl.col(field) == pl.lit(key, pl.UInt64)) for key in keys]
    return _with_the_rest(measurement, rows, chosen, events.tolist())


def _by_amount(measurement: Measurement, rows: pl.DataFrame) -> list[Segment]:
    """Bands of amount in the commonest currency. Other currencies and refunds are the rest."""
    names = measurement.names["currency"]
    currency = main_currency(rows, names)
    key = _key_of(currency, names)
    amount, own = pl.col("amount"), pl.col("currency") == pl.lit(key, pl.UInt64)
    edges = zip(_BANDS, (0, *_BAND_EDGES), (*_BAND_EDGES, np.inf), strict=True)
    chosen = [
        (f"{band} {currency or ''}".strip(), own & (low <= amount) & (amount < high))
        for band, low, high in edges
    ]
    events = _band_counts(measurement.parts("amount", "currency"), key)
    return _with_the_rest(measurement, rows, chosen, events)


def _key_of(currency: str | None, names: Mapping[int, str]) -> int:
    return next((key for key, name in names.items() if name == currency), 0)


def _band_counts(parts: Iterable[Arrays], currency: int) -> list[int]:
    at_least = np.zeros(len(_BANDS) + 1, np.int64)
    for part in parts:
        own, amount = part["currency"] == short_key(currency), part["amount"]
        at_least[:-1] += [np.count_nonzero(own & (amount >= low)) for low in (0, *_BAND_EDGES)]
    return list((-np.diff(at_least)).tolist())


def _with_the_rest(
    measurement: Measurement,
    rows: pl.DataFrame,
    chosen: list[tuple[str, pl.Expr]],
    events: list[int],
) -> list[Segment]:
    listed = pl.any_horizontal(False, *(member for _, member in chosen)).fill_null(False)
    every = zip(
        [*chosen, (_REST, ~listed)], [*events, measurement.events - sum(events)], strict=True
    )
    return [
        _segment(name, rows.filter(member), count, labelled=measurement.labelled)
        for (name, member), count in every
        if count
    ]


def _segment(name: str, rows: pl.DataFrame, events: int, *, labelled: bool) -> Segment:
    alerts = rows.filter(flagged)["fraud"]
    frauds, caught = int(rows["fraud"].sum()), int(alerts.sum())
    saved = rows["prevented"].drop_nulls().to_numpy() if "prevented" in rows.columns else None
    return {
        "value": name,
        "events": events,
        "alerts": len(alerts),
        "flagged_share": len(alerts) / events,
        "frauds": frauds if labelled else None,
        "recall": ratio(caught, frauds),
        "precision": ratio(caught, alerts.count()),
        "prevented": None if saved is None else round(float(saved.sum()), 2),
    }
