"""Simulated cardholders and their genuine purchases."""

import numpy as np

from worker.arrays import Bools, Floats, Ints, Records
from worker.demo.world import BINS, CATEGORIES, CITIES, Merchants
from worker.native.splitmix import GAMMA, MULTIPLIERS
from worker.times import DAY, HOUR

PAYMENT = np.dtype(
    [
        ("time", "f8"),
        ("card", "i8"),
        ("bin", "i8"),
        ("merchant", "i8"),
        ("usd", "f8"),
        ("approved", "?"),
        ("attack", "i8"),  # The attack's number, or -1 for a genuine payment.
    ]
)
_TASTES = 256
_JOURNEY_S = 16 * HOUR
_MORNING = [3, 2, 1, 1, 1, 2, 5, 11, 17, 19, 21, 26]
_AFTERNOON = [31, 28, 24, 24, 27, 31, 31, 26, 19, 13, 9, 5]
_RHYTHMS = np.array([np.roll(_MORNING + _AFTERNOON, shift) for shift in range(24)])
"""(rhythm, hour in UTC): one daily curve of activity, shifted by 0 to 23 hours."""


class Cardholders:
    """Each has a home, a budget, waking hours, tastes, favourite merchants and regular trips."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self.count = count
        self.merchants = Merchants(max(3, count // 1000), rng)
        home = rng.choice(len(CITIES), count, p=CITIES.residents)
        rhythm = (rng.normal(0, 1.5, count).round().astype(int) - CITIES.utc_offset_h[home]) % 24
        order = np.argsort(rhythm, kind="stable")
        self.home = home[order]
        self.bin = rng.choice(len(BINS), count, p=rng.dirichlet(np.full(len(BINS), 3)))
        self.budget = rng.lognormal(0, 0.45, count)
        self._salt = np.uint64(rng.integers(2**63))
        self._taste = rng.integers(_TASTES, size=count)
        self._tastes = rng.dirichlet(CATEGORIES.share * 25, _TASTES).cumsum(axis=1)[:, :-1]
        self._trip_every_s = rng.uniform(60, 700, count) * DAY
        self._trip_phase_s = rng.random(count) * self._trip_every_s
        activity = rng.gamma(2.5, size=count)
        self._activity_to = activity.cumsum()
        self._rhythm_size = np.bincount(rhythm[order], activity, 24)
        self._by_hour = (_RHYTHMS * self._rhythm_size[:, None]).T.cumsum(axis=1)

    @property
    def hourly_weight(self) -> Floats:
        """(24,): how busy each hour of the UTC day is."""
        return self._by_hour[:, -1]  # type: ignore[no-any-return]

    def shoppers(self, time: Floats, rng: np.random.Generator) -> Ints:
        """Pick the card that pays at each of the sorted times. Some repeat a recent shopper."""
        weights = self._by_hour[(time // HOUR % 24).astype(np.int64)]
        rhythm = (weights <= (rng.random(len(time)) * weights[:, -1])[:, None]).sum(axis=1)
        size = self._rhythm_size
        place = size.cumsum()[rhythm] - rng.random(len(time)) * size[rhythm]
        card: Ints = np.searchsorted(self._activity_to, place).clip(max=self.count - 1)
        earlier = np.searchsorted(time, time - rng.exponential(1200, len(time))) - 1
        again = (rng.random(len(time)) < 0.15) & (earlier >= 0)
        card[again] = card[earlier[again]]
        return card

    def pay(
        self, card: Ints, time: Floats, rng: np.random.Generator, *, in_person: bool = False
    ) -> Records:
        """Make one genuine `PAYMENT` for each card and time."""
        count = len(card)
        category = (self._tastes[self._taste[card]] < rng.random((count, 1))).sum(axis=1)
        city, travelling = self._whereabouts(card, time)
        online = (travelling | (rng.random(count) < CATEGORIES.online[category])) & (not in_person)
        site = np.where(
            rng.random(count) < 0.04, rng.integers(len(CITIES), size=count), self.home[card]
        )
        favourite = self._habit(card, category * 64 + rng.geometric(0.65, count))
        draw = np.where(rng.random(count) < 0.8, favourite, rng.random(count))
        merchant = self.merchants.pick(online, np.where(online, site, city), category, draw)
        usual = CATEGORIES.median_usd[category] * self.merchants.price_level[merchant]
        usual *= self.budget[card] * (0.6 + 0.8 * self._habit(card, category + 5000))
        payments = np.empty(count, PAYMENT)
        payments["time"], payments["card"], payments["bin"] = time, card, self.bin[card]
        payments["merchant"], payments["attack"] = merchant, -1
        payments["usd"] = np.maximum(0.49, usual * rng.lognormal(0, CATEGORIES.spread[category]))
        payments["approved"] = rng.random(count) > np.where(online, 0.045, 0.015)
        payments["usd"][payments["approved"] & (rng.random(count) < 0.012)] *= -1
        return payments

    def _whereabouts(self, card: Ints, time: Floats) -> tuple[Ints, Bools]:
        """The city that each cardholder is in, and whether they are on their way to or from it."""
        trip, since_s = np.divmod(time + self._trip_phase_s[card], self._trip_every_s[card])
        trip = 10_000 + 2 * trip.astype(np.int64)
        length_s = (3 + 8 * self._habit(card, trip)) * DAY
        destination = (self._habit(card, trip + 1) * len(CITIES)).astype(np.int64)
        away = since_s < length_s
        travelling = away & ((since_s < _JOURNEY_S) | (since_s > length_s - _JOURNEY_S))
        return np.where(away, destination, self.home[card]), travelling

    def _habit(self, card: Ints, topic: Ints) -> Floats:
        """Hash a card and a topic to a number in [0, 1), so that a habit needs no storage."""
        mixed = (card << 32 | topic).astype(np.uint64) ^ self._salt
        for multiplier in (*MULTIPLIERS, GAMMA):
            mixed = (mixed ^ (mixed >> np.uint64(31))) * multiplier
        return (mixed >> np.uint64(11)) / 2.0**53
