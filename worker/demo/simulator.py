"""Seeded card traffic with planted attacks, in the default event shape.

It is for demonstrations, tests and measuring speed. It says nothing about accuracy on real fraud.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import cycle, islice

import numpy as np
import polars as pl

from worker.arrays import Floats, Ints, Records
from worker.demo.attacks import ATTACKS
from worker.demo.cardholders import PAYMENT, Cardholders
from worker.demo.world import BINS, CATEGORIES, CITIES
from worker.times import DAY, HOUR

EVENTS_PER_CARD_DAY = 2.5
MAX_CARDS = 10_000_000
_CHUNK_EVENTS = 50_000
_EVENTS_PER_ATTACK = 5000
_CALM_SHARE = 0.15
_MONDAY = datetime(2025, 1, 6, tzinfo=UTC)


@dataclass(frozen=True)
class Traffic:
    """Consecutive events, in time order, with their labels kept apart."""

    frame: pl.DataFrame
    """One column for each field of the event."""
    time: Floats
    """Seconds since the epoch."""
    attack: Ints
    """Each fraud's index in `Simulator.attacks`; -1 for a genuine event."""

    def __len__(self) -> int:
        return len(self.frame)

    def slice(self, first: int, count: int) -> "Traffic":
        rows = slice(first, first + count)
        return Traffic(self.frame[rows], self.time[rows], self.attack[rows])

    def keys(self) -> list[bytes]:
        """Each event's card, as a Kafka key."""
        return self.frame["card"].cast(pl.Binary).to_list()

    def values(self) -> list[bytes]:
        """Each event as JSON."""
        return self.frame.write_ndjson().encode().splitlines()

    def labelled(self) -> pl.DataFrame:
        """The events with a `label` column, as a file for a backtest has."""
        return self.frame.with_columns(label=pl.Series(self.attack >= 0, dtype=pl.Int8))


class Simulator:
    """Generates exactly `events` events from `cards` cards over `days` days, repeatably.

    `EVENTS_PER_CARD_DAY` is a realistic rate. It plants `attacks` attacks, by default one for every
    5,000 events, taking the kinds in turn. None starts in the first 15% of the span. Event n has
    the id "tx_n". Iterating gives `Traffic`, in chunks of about 50,000 events.
    """

    def __init__(
        self,
        *,
        cards: int = 2000,
        events: int = 150_000,
        days: float = 30,
        attacks: int | None = None,
        seed: int = 0,
        start: datetime = _MONDAY,
    ) -> None:
        if not (1 <= cards <= MAX_CARDS and events >= 0 and days > 0):
            raise ValueError(f"simulate 1 to {MAX_CARDS:,} cards, over more than 0 days")
        rng = np.random.default_rng(seed)
        self.events, self._seed = events, seed
        self._start, self._end = start.timestamp(), start.timestamp() + days * DAY
        self._people = Cardholders(cards, rng)
        count = events // _EVENTS_PER_ATTACK if attacks is None else attacks
        self.attacks: list[str] = list(islice(cycle(ATTACKS), count))
        """The kind of each planted attack, in the order that they begin."""
        self._planted = self._plant(rng)
        if len(self._planted) > events:
            raise ValueError(f"{count} attacks need more than {events} events")

    def __iter__(self) -> Iterator[Traffic]:
        rng = np.random.default_rng([self._seed, 1])
        genuine = self.events - len(self._planted)
        hours, share = self._clock()
        next_id = planted_to = 0
        for first in range(0, genuine, _CHUNK_EVENTS):
            last = min(first + _CHUNK_EVENTS, genuine)
            time = np.interp(
                np.sort(rng.uniform(first, last, last - first)) / genuine, share, hours
            )
            until = np.inf if last == genuine else time[-1]
            planted_from, planted_to = planted_to, int(self._planted["time"].searchsorted(until))
            usual = self._people.pay(self._people.shoppers(time, rng), time, rng)
            payments = _by_time([usual, self._planted[planted_from:planted_to]])
            yield self._traffic(payments, next_id)
            next_id += len(payments)

    def _clock(self) -> tuple[Floats, Floats]:
        """Times an hour apart, and the share of genuine traffic that comes before each."""
        hours = np.append(np.arange(self._start, self._end, HOUR), self._end)
        weight = self._people.hourly_weight[(hours[:-1] // HOUR % 24).astype(np.int64)]
        passed = np.append(0, (weight * np.diff(hours)).cumsum())
        return hours, passed / passed[-1]

    def _plant(self, rng: np.random.Generator) -> Records:
        span_s = self._end - self._start
        turns = (np.arange(len(self.attacks)) + rng.random(len(self.attacks))) / len(self.attacks)
        starts = self._start + span_s * (_CALM_SHARE + (0.98 - _CALM_SHARE) * turns)
        planted = [np.empty(0, PAYMENT)]
        for number, (kind, start) in enumerate(zip(self.attacks, starts, strict=True)):
            payments = ATTACKS[kind](self._people, start, rng)
            payments["attack"][payments["attack"] == 0] = number
            planted.append(payments[payments["time"] < self._end])
        return _by_time(planted)

    def _traffic(self, payments: Records, first_id: int) -> Traffic:
        merchants, merchant = self._people.merchants, payments["merchant"]
        city, online = merchants.city[merchant], merchants.online[merchant]
        second = payments["time"].astype(np.int64)
        columns = {
            "id": _named("tx_", np.arange(first_id, first_id + len(payments))),
            "time": pl.Series(second * 1000).cast(pl.Datetime("ms")).dt.strftime("%FT%TZ"),
            # The multiplier shuffles the numbers, so that a token tells nothing about its card.
            "card": _named("tok_", (payments["card"] + 1) * 38_196_601 % 10**8),
            "amount": (payments["usd"] * CITIES.per_usd[city]).round(2),
            "currency": pl.Series(CITIES.currency).gather(city),
            "merchant": _named("m_", merchant),
            "category": pl.Series(CATEGORIES.code).gather(merchants.category[merchant]),
            "country": pl.Series(CITIES.country).gather(city),
            "channel": pl.Series(["chip", "online"]).gather(online.astype(np.int64)),
            "approved": payments["approved"].copy(),
            "bin": pl.Series(BINS).gather(payments["bin"].copy()),
            "lat": np.where(online, np.nan, merchants.lat[merchant].round(4)),
            "lon": np.where(online, np.nan, merchants.lon[merchant].round(4)),
        }
        frame = pl.DataFrame(columns, nan_to_null=True)
        return Traffic(frame, second.astype(np.float64), payments["attack"].copy())


def _by_time(parts: list[Records]) -> Records:
    payments = np.concatenate(parts)
    return payments.take(payments["time"].argsort(kind="stable"))


def _named(prefix: str, numbers: Ints) -> pl.Series:
    return prefix + pl.Series(np.ascontiguousarray(numbers)).cast(pl.String)
