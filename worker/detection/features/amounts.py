"""Usual amounts: overall and for each card, merchant and category, always within one currency.

A usual amount is a geometric mean that fades over a month, which one huge payment barely moves.
Nobody could check it against a card's timeline, so reasons quote a plain average and total instead.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Floats, Floats32, Ints, Keys, Records
from worker.detection.features.catalog import F
from worker.detection.features.matrix import Rows, rounded
from worker.detection.shared.observations import CATEGORY, CURRENCY, FOREIGN, MERCHANT, Timeline
from worker.native.addresses import NOWHERE, record_at
from worker.native.hash_table import ABSENT, Opened, claim, paired, record
from worker.native.jit import inlined, kernel
from worker.native.prefetch import look_ahead, look_ahead_at
from worker.times import DAY, MONTH

_USUAL = ("faded_at", "f8"), ("weight", "f8"), ("log_mean", "f8"), ("log_variance", "f8")
USUAL = record(*_USUAL)
CARD_TALLIES = {
    "average": "f8",
    "spree_start": "f8",
    "spree_centre_s": "f4",  # From its start to the mean of its times, weighted by amount.
    "spree_purchases": "f4",
    "spree_total": "f4",
    "purchases": "f4",
}
CARD_AMOUNTS = record(*CARD_TALLIES.items(), *_USUAL, ("card", "u8"))
"""A card's usual amount in one currency, and its exact tallies.

The tallies come first, or numba would take it for a subtype of USUAL, and warn.
"""

EVERYONE = np.uint64(0xE7037ED1A0B428DB)
"""Stands for all traffic, where a key names a merchant or a category."""
_KNOWN = 1.5
"""The weight from which a profile is used: two recent purchases."""
_PRIOR_WEIGHT = 3.0
_PRIOR_VARIANCE = 1.0
_LEAST_VARIANCE = 0.04
_CLIP_DEVIATIONS = 2.5
_MOST_BORROWED_WEIGHT = 1000
_BIG_SPENDER = math.log(2)


class AmountRatios(NamedTuple):
    """Each event's amount as a multiple of a usual amount. NaN where that is unknown."""

    vs_card: Floats32
    vs_all: Floats32


class CardAmounts(NamedTuple):
    """Where each event of a batch finds its card's CARD_AMOUNTS record."""

    like: Records
    addresses: Ints
    keys: Keys
    elapsed: Floats
    """On the clock of the card's partition."""


def usual_by_currency(sample: Rows) -> Records:
    """Compute each currency's USUAL record, from which a deployment without history can start."""
    purchases = sample.custom[:, 0] > 0
    currencies, which = np.unique(sample.meta["currency"][purchases], return_inverse=True)
    logs = np.log(sample.custom[purchases, 0])
    usuals = np.zeros(len(currencies), USUAL)
    counts = np.bincount(which, minlength=len(currencies))
    usuals["key"], usuals["weight"] = currencies, np.minimum(counts, _MOST_BORROWED_WEIGHT)
    usuals["log_mean"] = np.bincount(which, logs) / counts
    usuals["log_variance"] = np.bincount(which, (logs - usuals["log_mean"][which]) ** 2) / counts
    return usuals


@inlined
def _borrow_usuals(groups: Records, slots: Ints, currencies: Keys, usuals: Records) -> None:
    """Start each currency that has no history from the model's usual amount."""
    for i, currency in enumerate(currencies):
        if slots[i] != ABSENT and groups[slots[i]]["weight"] == 0:
            own = groups[slots[i]]
            for usual in usuals:
                if usual["key"] == currency:
                    own["faded_at"], own["weight"] = np.inf, usual["weight"]
                    own["log_mean"], own["log_variance"] = usual["log_mean"], usual["log_variance"]


@inlined
def _deviation(usual: Any) -> float:
    """Return the standard deviation of ln(amount), shrunk towards a prior of 1."""
    pooled = usual["weight"] * usual["log_variance"] + _PRIOR_WEIGHT * _PRIOR_VARIANCE
    return math.sqrt(max(pooled / (usual["weight"] + _PRIOR_WEIGHT), _LEAST_VARIANCE))


@inlined
def _level(usual: Any, overall: float) -> float:
    """Return ln(usual amount). A low mean of few purchases is shrunk towards the overall one."""
    shortfall = max(overall - usual["log_mean"], 0.0)
    return float(usual["log_mean"] + shortfall / (usual["weight"] + 1))


@inlined
def _compared(usual: Any, log_amount: float, overall: float, least: float) -> tuple[float, float]:
    """Return the amount as a multiple of the usual one, and as a z-score."""
    excess = log_amount - max(_level(usual, overall), least)
    return rounded(math.exp(excess)), rounded(excess / _deviation(usual))


@inlined
def _write_features(
    cards: Records,
    groups: Records,
    address: int,
    slots: tuple[int, ...],
    log_amount: float,
    row: Floats32,
) -> None:
    if groups[slots[0]]["weight"] <= _KNOWN:
        return
    overall, least = groups[slots[0]]["log_mean"], -math.inf
    row[F.amount_vs_all] = rounded(math.exp(log_amount - overall))
    card = record_at(cards, address)
    if address != NOWHERE and card["weight"] > _KNOWN:
        compared = _compared(card, log_amount, overall, least)
        row[F.amount_vs_card], row[F.card_deviation] = compared
        # What is routine for a big spender isn't large at a merchant either.
        if card["log_mean"] > overall + _BIG_SPENDER:
            least = card["log_mean"] - _BIG_SPENDER
    if slots[1] != ABSENT and groups[slots[1]]["weight"] > _KNOWN:
        compared = _compared(groups[slots[1]], log_amount, overall, least)
        row[F.amount_vs_merchant], row[F.merchant_deviation] = compared
        row[F.merchant_volume] = np.rint(groups[slots[1]]["weight"])
    if slots[2] != ABSENT and groups[slots[2]]["weight"] > _KNOWN:
        compared = _compared(groups[slots[2]], log_amount, overall, least)
        row[F.amount_vs_category], row[F.category_deviation] = compared
        row[F.category_size] = rounded(math.exp(groups[slots[2]]["log_mean"] - overall))


@inlined
def _add_purchase(usual: Any, log_amount: float, now: float) -> None:
    """Update a fading mean and variance of ln(amount)."""
    if now > usual["faded_at"]:
        usual["weight"] *= math.exp((usual["faded_at"] - now) / MONTH)
    usual["faded_at"] = now
    if usual["weight"] == 0:
        usual["log_mean"] = log_amount
    # Clipped, so that a fraud barely moves the mean.
    reach = _CLIP_DEVIATIONS * _deviation(usual)
    step = min(max(log_amount - usual["log_mean"], -reach), reach)
    usual["weight"] += 1
    share = 1 / usual["weight"]
    usual["log_mean"] += share * step
    usual["log_variance"] = (1 - share) * (usual["log_variance"] + share * step * step)


@inlined
def _add_to_spree(card: Any, amount: float, time: float, row: Floats32) -> None:
    """Add a purchase to the card's spree, and write its tallies.

    A new spree starts once the money of the last is on average a day old. So large purchases stay
    together, where a window of fixed hours would cut between them.
    """
    if not card["spree_total"] or abs(time - card["spree_start"] - card["spree_centre_s"]) > DAY:
        card["spree_start"], card["spree_centre_s"] = time, 0.0
        card["spree_purchases"] = card["spree_total"] = 0.0
    since_s, total = time - card["spree_start"], min(card["spree_total"] + amount, 1e30)
    if since_s >= 0:
        card["spree_purchases"], card["spree_total"] = card["spree_purchases"] + 1, total
        card["spree_centre_s"] += (since_s - card["spree_centre_s"]) * min(amount / total, 1.0)
        row[F.card_spree_purchases] = card["spree_purchases"]
        row[F.card_spree_total], row[F.card_spree_s] = rounded(total), np.ceil(since_s)


@inlined
def _tally(card: Any, amount: float, time: float, is_purchase: bool, row: Floats32) -> None:
    """Write the average of the card's earlier purchases, then add this one to its tallies."""
    if card["purchases"]:
        row[F.card_purchases] = card["purchases"]
        row[F.card_average_amount] = rounded(card["average"])
    if is_purchase:
        card["purchases"] += 1
        card["average"] += (amount - card["average"]) / card["purchases"]
        _add_to_spree(card, amount, time, row)


@inlined
def _compare_amounts(
    groups: Records,
    slots: tuple[Ints, Ints, Ints],
    cards: CardAmounts,
    line: Timeline,
    built_in: Floats32,
) -> None:
    currencies, merchants, categories = slots
    for i, fact in enumerate(line.facts):
        look_ahead(groups, merchants, i)
        amount, row = fact["amount"], line.rows[i]
        if not amount >= 0:
            continue
        log_amount = math.log(max(amount, 1e-4))
        own = currencies[i], merchants[i], categories[i]
        is_purchase = amount > 0 and not fact["declined"]
        if row != FOREIGN:
            look_ahead_at(cards.like, cards.addresses, row)
            address = cards.addresses[row]
            _write_features(cards.like, groups, address, own, log_amount, built_in[row])
            if address != NOWHERE:
                card = record_at(cards.like, address)
                card["card"] = cards.keys[row]
                _tally(card, amount, fact["time"], is_purchase, built_in[row])
                if is_purchase:
                    _add_purchase(card, log_amount, cards.elapsed[row])
        if is_purchase and line.adds[i]:
            for slot in own:
                if slot != ABSENT:
                    _add_purchase(groups[slot], log_amount, line.clock.elapsed[i])


@kernel
def observe_amounts(
    groups: Opened, usuals: Records, cards: CardAmounts, line: Timeline, built_in: Floats32
) -> None:
    """Compare each purchase of the batch with the usual amounts, and add every purchase to them.

    `usuals` are a model's, for currencies without history. Refunds are skipped. Declined and zero
    amounts are compared but not added.
    """
    table, now, currencies = groups.directory, line.clock.elapsed, line.keys[CURRENCY]
    slots = (
        claim(table, paired(np.full_like(currencies, EVERYONE), currencies, np.uint64(1)), now),
        claim(table, paired(line.keys[MERCHANT], currencies, np.uint64(2)), now),
        claim(table, paired(line.keys[CATEGORY], currencies, np.uint64(3)), now),
    )
    _borrow_usuals(groups.records, slots[0], currencies, usuals)
    _compare_amounts(groups.records, slots, cards, line, built_in)
