"""Simulated attacks, modelled on how such frauds are carried out. Some are hard to detect.

Each takes a start time and returns its `PAYMENT`s, with `attack` 0 on those that are fraud.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from worker.arrays import Floats, Ints, Records
from worker.demo.cardholders import PAYMENT, Cardholders
from worker.demo.world import CATEGORIES, CITIES
from worker.times import HOUR

_FIRST_GUESSED_CARD = 10_000_000
_EASY_CHECKOUTS = np.flatnonzero(np.isin(CATEGORIES.code, ["5815", "5814", "5311"]))
_RESALABLE = np.flatnonzero(np.isin(CATEGORIES.code, ["5732", "5651", "5311", "4722"]))


def card_testing(people: Cardholders, start: float, rng: Generator) -> Records:
    """Small online attempts to find a stolen card's missing details, then perhaps a purchase."""
    card = _victim(people, start, rng)
    tries = rng.integers(4, 20)
    time = start + rng.exponential(rng.uniform(10, 120), tries).cumsum()
    site = rng.choice(_sites(people, _EASY_CHECKOUTS, rng.integers(1, 4), rng), tries)
    tests = _fraud(people, card, time, site, rng.uniform(0.5, 5, tries), rng.random(tries) > 0.65)
    buys = rng.integers(3)
    time = time[-1] + rng.exponential(3 * HOUR, buys).cumsum()
    return np.concatenate([tests, _spree(people, card, time, rng)])


def bin_attack(people: Cardholders, start: float, rng: Generator) -> Records:
    """Guessed card numbers of one issuer, tried at one web site. Nearly all are declined."""
    tries = rng.integers(25, 100)
    time = start + rng.exponential(rng.uniform(3, 40), tries).cumsum()
    site = _sites(people, _EASY_CHECKOUTS, 1, rng)
    usd = np.full(tries, rng.choice([0.99, 1, 1.99, 4.99, 9.99]))
    payments = _fraud(
        people, _victim(people, start, rng), time, site, usd, rng.random(tries) > 0.95
    )
    payments["card"] = rng.integers(_FIRST_GUESSED_CARD, 10 * _FIRST_GUESSED_CARD, tries)
    return payments


def account_takeover(people: Cardholders, start: float, rng: Generator) -> Records:
    """Goods that can be sold on, bought online over some hours."""
    time = start + rng.exponential(rng.uniform(0.1, 2) * HOUR, rng.integers(2, 8)).cumsum()
    return _spree(people, _victim(people, start, rng), time, rng)


def impossible_travel(people: Cardholders, start: float, rng: Generator) -> Records:
    """The holder pays in a shop, and soon after a copy of the card is used in a distant city."""
    card = _victim(people, start, rng)
    genuine = people.pay(card, np.array([start]), rng, in_person=True)
    far = np.abs(CITIES.lon - people.merchants.lon[genuine["merchant"]]) > 25
    buys = rng.integers(1, 5)
    time = start + rng.uniform(600, 2 * HOUR) + rng.exponential(1200, buys).cumsum()
    city, category = rng.choice(np.flatnonzero(far)), rng.choice(_RESALABLE, buys)
    shop = people.merchants.pick(False, city, category, rng.random(buys))
    usd = rng.lognormal(np.log(120), 0.8, buys)
    return np.concatenate([genuine, _fraud(people, card, time, shop, usd, rng.random(buys) > 0.15)])


ATTACKS: dict[str, Callable[[Cardholders, float, Generator], Records]] = {
    "card testing": card_testing,
    "account takeover": account_takeover,
    "impossible travel": impossible_travel,
    "BIN attack": bin_attack,
}


def _victim(people: Cardholders, start: float, rng: Generator) -> Ints:
    """Pick one card, as an array of shape (1,). Busier cards are likelier to be stolen."""
    return people.shoppers(np.array([start]), rng)


def _sites(people: Cardholders, categories: Ints, count: int | np.int64, rng: Generator) -> Ints:
    city = rng.choice(len(CITIES), count, p=CITIES.residents)
    return people.merchants.pick(True, city, rng.choice(categories, count), rng.random(count))


def _spree(people: Cardholders, card: Ints, time: Floats, rng: Generator) -> Records:
    count = len(time)
    site, usd = _sites(people, _RESALABLE, count, rng), rng.lognormal(np.log(300), 0.8, count)
    return _fraud(people, card, time, site, usd, rng.random(count) > 0.25)


def _fraud(
    people: Cardholders, card: Ints, time: Floats, merchant: Ints, usd: Floats, approved: object
) -> Records:
    payments = np.zeros(len(time), PAYMENT)
    payments["time"], payments["card"], payments["bin"] = time, card, people.bin[card]
    payments["merchant"], payments["usd"], payments["approved"] = merchant, usd, approved
    return payments
