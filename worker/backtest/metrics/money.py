"""The fraud that alerts would have prevented, and what their cases would have cost.

An alert comes after its payment, so it saves only later ones. An alert on a fraud gets the card
blocked after a delay. Without one, the holder has it blocked in the end anyway.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from worker.backtest.metrics.comparison import ratio
from worker.backtest.metrics.intervals import Bootstrap, sums_by_group
from worker.backtest.metrics.measurement import Measurement, flagged
from worker.backtest.money_terms import MoneyTerms
from worker.times import MONTH

FATES = ("prevented", "gone_before_block", "missed", "already_blocked", "declined")
_REPLACED_AFTER_S = MONTH
"""After this long without fraud, a card's next one is on its replacement: a new episode."""

_at, _card, _clock = pl.col("at"), pl.col("card_key"), pl.col("clock")
_declined = pl.col("approved").eq_missing(0)
_prevented = pl.col("fate") == "prevented"


class Money:
    """Values any choice of alerts among the measured events."""

    def __init__(self, measurement: Measurement, terms: MoneyTerms, bootstrap: Bootstrap) -> None:
        self._measurement, self._terms, self._bootstrap = measurement, terms, bootstrap
        names = measurement.names["currency"]
        self.currency = terms.currency or main_currency(measurement.frauds, names)
        # Amounts are taken to be in the cost's currency if no event says otherwise.
        own = (self.currency or "") if names else ""
        rates = {**terms.exchange_rates, own: 1.0}
        known = {key: rates[name] for key, name in {0: "", **names}.items() if name in rates}
        rate = pl.col("currency").replace_strict(known, default=None, return_dtype=pl.Float64)
        value = pl.col("amount").fill_null(0).clip(lower_bound=0)
        self._frauds = (
            _episodes(measurement.frauds_from_the_start, terms.report_delay_s)
            .filter(pl.col("row") >= measurement.first_row)
            .with_columns(value=value, worth=(value * rate).fill_null(0), added=rate.is_not_null())
        )
        if not self._frauds["added"].any():  # The net would be the cost alone, and read as a loss.
            self._terms = replace(terms, case_cost=None)
        self.fates = self._fates(flagged)
        """The measured frauds, each with its `fate` and `worth` under the alerts as raised."""

    def figures(self) -> dict[str, Any]:
        """The money figures of the alerts as they were raised, with rules and the real cases."""
        terms, alerts = self._terms, _still_raised(self._measurement.alerts, self.fates)
        cases = alerts.filter(pl.col("case").is_first_distinct())
        return {
            "currency": self.currency,
            "case_cost": terms.case_cost,
            "block_delay_s": terms.block_delay_s,
            "report_delay_s": terms.report_delay_s,
            "exchange_rates": dict(terms.exchange_rates),
            **self._balance(self.fates, cases),
            "fraud": {fate: self._sum_of(fate) for fate in FATES},
            "currencies": self._by_currency(),
        }

    def at_risk(self, threshold: float, alerts: pl.DataFrame, gap_s: float) -> dict[str, Any]:
        """The figures if `alerts`, the events from that risk on, were flagged."""
        fates = self._fates(pl.col("risk") >= threshold)
        return self._balance(fates, case_openers(_still_raised(alerts, fates), gap_s))

    def _fates(self, raised: pl.Expr) -> pl.DataFrame:
        blocked_at, reported_at = pl.col("blocked_at"), pl.col("reported_at")
        blocks = raised & (_card != 0) & (_at <= reported_at).fill_null(True)
        first_alert = pl.when(blocks).then(_clock).min().over("episode")
        frauds = self._frauds.with_columns(blocked_at=first_alert + self._terms.block_delay_s)
        fate = (
            pl.when(_declined)
            .then(pl.lit("declined"))
            .when(_at > reported_at)
            .then(pl.lit("already_blocked"))
            .when(_at > blocked_at)
            .then(pl.lit("prevented"))
            .when(raised | blocked_at.is_not_null())
            .then(pl.lit("gone_before_block"))
            .otherwise(pl.lit("missed"))
        )
        stopped = _at > pl.min_horizontal(blocked_at, reported_at)
        return frauds.with_columns(fate=fate, stopped=stopped.fill_null(False))

    def _balance(self, fates: pl.DataFrame, cases: pl.DataFrame) -> dict[str, Any]:
        saved, price = sums_by_group(fates.filter(_prevented), "worth"), self._terms.case_cost
        net = None if price is None else saved - price * sums_by_group(cases)
        break_even = ratio(saved.sum(), len(cases))
        return {
            "cases": len(cases),
            "cases_per_day": ratio(len(cases), self._measurement.days),
            "prevented": _cents(saved.sum()),
            "prevented_interval": self._bootstrap.total(saved),
            "prevented_per_case": break_even and _cents(break_even),
            "cost": None if price is None else _cents(price * len(cases)),
            "net": None if net is None else _cents(net.sum()),
            "net_interval": None if net is None else self._bootstrap.total(net),
        }

    def _sum_of(self, fate: str) -> dict[str, float]:
        worth = self.fates.filter(pl.col("fate") == fate)["worth"].to_numpy()
        return {"frauds": len(worth), "value": _cents(worth.sum())}

    def _by_currency(self) -> list[dict[str, Any]]:
        """Each currency's frauds in its own units, and whether they are `added` to the sums."""
        names = self._measurement.names["currency"]
        listed = [
            {
                "currency": names.get(key),
                "frauds": len(frauds),
                "value": _cents(frauds["value"].to_numpy().sum()),
                "prevented": _cents(frauds.filter(_prevented)["value"].to_numpy().sum()),
                "added": frauds["added"][0],
            }
            for (key,), frauds in self.fates.group_by("currency")
        ]
        return sorted(listed, key=lambda it: (-it["frauds"], it["currency"] or ""))


def can_be_valued(measurement: Measurement) -> bool:
    """Whether some fraud has what the figures need: a time, an amount and a card to block."""
    usable = measurement.frauds.filter(_card != 0, pl.col("amount") > 0)
    return measurement.dated and len(usable) > 0


def main_currency(rows: pl.DataFrame, names: Mapping[int, str]) -> str | None:
    """The currency of most of the rows. None stands for that of rows which name none."""
    counts = rows["currency"].value_counts().sort("count", "currency", descending=True)
    return names.get(counts["currency"][0]) if len(counts) else None


def case_openers(alerts: pl.DataFrame, gap_s: float) -> pl.DataFrame:
    """The alerts that would open a case. `alerts` is sorted by card, then row.

    One opens a case after a pause on its card, unless the replay put it in another card's `case`.
    """
    after_a_pause = (_card == 0) | _card.ne_missing(_card.shift()) | (_clock.diff() > gap_s)
    case = pl.col("case")
    return alerts.filter(after_a_pause).filter(case.is_null() | case.is_first_distinct())


def _episodes(frauds: pl.DataFrame, report_delay_s: float) -> pl.DataFrame:
    """Add each fraud's `episode`, and when its card is blocked without an alert.

    A late record's money left at the event's own time. A time in the future is not believed.
    """
    ordered = frauds.with_columns(at=pl.min_horizontal("time", "clock")).sort(_card, _at, "row")
    begins = (_card == 0) | _card.ne_missing(_card.shift()) | (_at.diff() > _REPLACED_AFTER_S)
    # A holder doesn't see a declined attempt.
    reported_at = pl.when(~_declined).then(_at).min().over("episode") + report_delay_s
    return ordered.with_columns(episode=begins.cum_sum()).with_columns(reported_at=reported_at)


def _still_raised(alerts: pl.DataFrame, fates: pl.DataFrame) -> pl.DataFrame:
    """Leave out the alerts on frauds that a blocked card would never have made."""
    return alerts.join(fates.filter("stopped").select("row"), "row", "anti", maintain_order="left")


def _cents(amount: float) -> float:
    return round(float(amount), 2) + 0.0  # Adding zero turns −0 into 0.
