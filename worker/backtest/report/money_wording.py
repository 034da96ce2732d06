"""Sums of money and what they assume, in words, for the report and the terminal."""

from functools import partial
from typing import Any

from worker.backtest.report.wording import MISSING, counted, duration, span

_FATES = {
    "prevented": "Prevented",
    "gone_before_block": "Gone before the block",
    "missed": "Missed: no alert on the card",
    "already_blocked": "Not counted: the card would already be blocked",
    "declined": "Not counted: declined attempts",
}


def amount(value: float | None, currency: str | None = None, *, brief: bool = False) -> str:
    """A sum, whole from 100 up. A `brief` one has three digits from a million up."""
    if value is None:
        return MISSING
    size = abs(value)
    if brief and size >= 1e6:
        digits = f"{float(f'{size / 1e6:.3g}'):,.12g} M"
    else:
        digits = f"{size:,.0f}" if size >= 100 or size == round(size) else f"{size:.2f}"
    return f"{'−' * (value < 0)}{digits} {currency or ''}".strip()


def amounts(interval: list[float] | None) -> str:
    return span(interval, partial(amount, brief=True))


def fates(money: dict[str, Any]) -> list[tuple[str, int, float, float | None]]:
    """What became of the fraud: a title, a count, a value and its share of the whole value."""
    whole = sum(it["value"] for it in money["fraud"].values())
    return [
        (_FATES[fate], it["frauds"], it["value"], it["value"] / whole if whole else None)
        for fate, it in money["fraud"].items()
        if it["frauds"] or fate != "declined"
    ]


def balance(money: dict[str, Any]) -> str:
    """The result in money, with what it assumes."""
    if not any(it["added"] for it in money["currencies"]):
        return f"No fraud is in {money['currency']}, so there is no net: give --exchange-rate."
    shown, cases = partial(amount, currency=money["currency"]), counted(money["cases"], "case")
    prevented = (
        f"Blocking a card {duration(money['block_delay_s'])} after an alert on its fraud would "
        f"have prevented {shown(money['prevented'])}"
    )
    if money["case_cost"] is None:
        each = f", or {shown(money['prevented_per_case'])} a case" * bool(money["cases"])
        return f"{prevented}{each}. Give --case-cost for the net."
    within = f" ({amounts(money['net_interval'])})" * bool(money["net_interval"])
    return (
        f"{prevented}. Blocked cards raise no more alerts, which leaves {cases} at "
        f"{shown(money['case_cost'])} each. The net is {shown(money['net'])}{within}."
    )


def best_rate(metrics: dict[str, Any]) -> dict[str, Any] | None:
    """The row of `rates` with the highest net. Of equals, the lowest rate."""
    priced = [row for row in metrics["rates"] if row["money"] and row["money"]["net"] is not None]
    return max(priced, key=lambda row: row["money"]["net"], default=None)
