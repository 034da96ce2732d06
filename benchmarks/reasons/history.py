"""A file's raw rows, and what came before any one of them. It uses nothing of the worker's."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

MINUTE, HOUR, DAY = 60, 3600, 86400
_DEFAULTS = {"approved": True, "currency": "", "fraud": False}


class History:
    """Rows in order of time, under the names of an alert's fields, with `time` in seconds.

    `row` is the place in the file, and `confirmed` the time from which a fraud was known.
    """

    def __init__(self, table: pl.DataFrame, columns: Mapping[str, str]) -> None:
        rows = table.rename({theirs: ours for ours, theirs in columns.items()}).with_row_index(
            "row"
        )
        if rows["time"].dtype == pl.String:
            rows = rows.with_columns(pl.col("time").str.to_datetime(time_zone="UTC"))
        if rows["time"].dtype.is_temporal():
            rows = rows.with_columns(pl.col("time").dt.epoch("ms") / 1000)
        absent = {name: pl.lit(it) for name, it in _DEFAULTS.items() if name not in rows}
        self.rows = rows.with_columns(**absent, confirmed=np.inf).sort("time", maintain_order=True)
        self._places = np.argsort(self.rows["row"].to_numpy())

    def confirm(
        self, flagged: list[int], verdict_s: float | None, chargeback_s: float | None
    ) -> None:
        """Confirm each fraud by a verdict if its row was flagged, or else by a chargeback."""
        verdict = pl.when(pl.col("row").is_in(flagged)).then(pl.lit(verdict_s, pl.Float64))
        delay = pl.min_horizontal(verdict, pl.lit(chargeback_s, pl.Float64))
        confirmed = pl.when(pl.col("fraud").cast(pl.Boolean)).then(pl.col("time") + delay)
        self.rows = self.rows.with_columns(confirmed=confirmed.fill_null(np.inf))

    def at(self, row: int) -> "Moment":
        return Moment(self.rows.head(int(self._places[row]) + 1))


@dataclass(frozen=True)
class Moment:
    """The rows up to an event, which is the last of them."""

    rows: pl.DataFrame

    @cached_property
    def event(self) -> dict:
        return self.rows.row(-1, named=True)

    def payments(self, *alike: str, within_s: float = np.inf) -> pl.DataFrame:
        """The rows that share these fields with the event, itself included, less refunds."""
        start = self.rows["time"].search_sorted(self.event["time"] - within_s, "left")
        same = (pl.col(field) == self.event[field] for field in alike)
        return self.rows[start:].filter(pl.col("amount") >= 0, *same)

    def purchases(self, *alike: str, within_s: float = np.inf) -> pl.DataFrame:
        """Those of them that were approved and not for nothing, in the event's currency."""
        payments = self.payments("currency", *alike, within_s=within_s)
        return payments.filter(pl.col("approved").fill_null(True), pl.col("amount") > 0)

    def earlier(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(pl.col("row") != self.event["row"])
