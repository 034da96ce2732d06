"""Card features from dictionaries, one event at a time.

There are 13, where our worker has more. Nothing ever expires, and nothing is checked.
"""

from datetime import datetime
from math import cos, exp, hypot, log1p, radians, sqrt

_KM_A_DEGREE = 111.2


def new_card() -> list:
    """Plain values, so that a state store can keep them as JSON."""
    return [0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, None, {}]


class CardFeatures:
    def __init__(self) -> None:
        self._cards: dict[str, list] = {}
        self._merchants: dict[str, list] = {}
        self._categories: dict[str, float] = {}

    def of(self, event: dict) -> tuple:
        card = self._cards.get(event["card"])
        if card is None:
            card = self._cards[event["card"]] = new_card()
        return self.observe(event, card)

    def observe(self, event: dict, card: list) -> tuple:
        """The event's features, from history before it. Updates `card` in place."""
        now, amount = datetime.fromisoformat(event["time"]).timestamp(), log1p(abs(event["amount"]))
        count, mean, squares, last, burst, spend, declines, place, countries = card
        gap_s, excess = max(now - last, 0.0), amount - mean
        decay = exp(-gap_s / 3600)
        burst, declines = burst * decay + 1, declines * decay + (not event["approved"])
        spend = spend * exp(-gap_s / 86400) + amount
        speed, lat, lon = 0.0, event["lat"], event["lon"]
        if lat is not None:
            if place:
                degrees = hypot(lat - place[0], (lon - place[1]) * cos(radians(lat)))
                speed = degrees * _KM_A_DEGREE * 3600 / max(now - place[2], 60)
            place = (lat, lon, now)
        visits = countries[event["country"]] = countries.get(event["country"], 0) + 1
        count += 1
        score = excess / (sqrt(squares / count) + 0.5)
        mean += excess / count
        card[:8] = (
            count,
            mean,
            squares + excess * (amount - mean),
            now,
            burst,
            spend,
            declines,
            place,
        )
        own = (amount, excess, score, burst, spend, declines, log1p(gap_s), log1p(speed))
        return (*own, visits / count, now % 86400, *self._at_merchant(event, amount, now))

    def _at_merchant(self, event: dict, amount: float, now: float) -> tuple:
        merchant = self._merchants.get(event["merchant"])
        if merchant is None:
            merchant = self._merchants[event["merchant"]] = [amount, 0.0, now]
        usual, burst, last = merchant
        burst = burst * exp(min(last - now, 0.0) / 3600) + 1
        merchant[:] = usual + 0.05 * (amount - usual), burst, now
        typical = self._categories.get(event["category"], amount)
        self._categories[event["category"]] = typical + 0.01 * (amount - typical)
        return amount - usual, burst, amount - typical
