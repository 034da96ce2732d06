"""What a backtest is told about money: the cost of a case, two delays and exchange rates."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from worker.errors import SetupError
from worker.times import DAY, MINUTE

_NUMBER = r"(\d{1,11}(?:\.\d{1,11})?)"
_CURRENCY = r"([A-Z][A-Z0-9]{2,9})"


@dataclass(frozen=True)
class MoneyTerms:
    case_cost: float | None = None
    currency: str | None = None
    """That of the cost and of every sum. None is the one that most frauds are in."""
    block_delay_s: float = 30 * MINUTE
    """From an alert on a fraud until its card is blocked."""
    report_delay_s: float = 7 * DAY
    """From a card's first fraud until its holder has it blocked, without any alert."""
    exchange_rates: Mapping[str, float] = field(default_factory=dict)
    """What one unit of each other currency is worth in `currency`."""


def parse_cost(text: str | None) -> tuple[float | None, str | None]:
    """Read `--case-cost`, such as "5" or "4.50 EUR", as an amount and a currency."""
    if text is None:
        return None, None
    if not (match := re.fullmatch(rf"{_NUMBER} *{_CURRENCY}?", text.strip().upper())):
        raise SetupError("Write --case-cost as an amount, such as 5 or 4.50EUR.")
    return float(match[1]), match[2]


def parse_exchange_rates(texts: Sequence[str], into: str | None) -> dict[str, float]:
    """Read each `--exchange-rate`, such as "USD=0.92"."""
    if texts and not into:
        raise SetupError(
            "--exchange-rate converts to the currency of --case-cost: write it as 5EUR."
        )
    rates: dict[str, float] = {}
    for text in texts:
        match = re.fullmatch(rf"{_CURRENCY} *= *{_NUMBER}", text.strip().upper())
        if not (match and float(match[2])):
            raise SetupError(f"Write --exchange-rate as the worth of a unit in {into}: USD=0.92.")
        if rates.get(match[1], 1 if match[1] == into else float(match[2])) != float(match[2]):
            raise SetupError(f"--exchange-rate gives {match[1]} two values: remove one.")
        rates[match[1]] = float(match[2])
    return dict(sorted(rates.items()))
