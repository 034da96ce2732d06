"""The sentences that reasons are made of, and the features that each one speaks for.

A sentence states a fact that a card's timeline bears out, or is None where that fact is absent or
unremarkable. Only exact values are quoted. The counts of a merchant, a BIN, a category or an entity
fade, and may lack other workers' latest events, so sentences about those give no figure.

A feature takes the first of its sentences that holds. One that no sentence names is never a reason.
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from worker.detection.alerting.wording import duration, money, times
from worker.detection.features.card_profile import HOUR_BANDS, RECENT_MERCHANTS
from worker.detection.features.catalog import NAMES
from worker.detection.features.declared import Declared
from worker.detection.features.habits import SAME_PLACE_KM
from worker.times import DAY, HOUR

_MORE, _CLEARLY_MORE, _FAR_MORE = 1.5, 2.0, 4.0
"""Multiples of what is usual."""
_KNOWN_MERCHANT = 10
"""Recent purchases. Fewer say little of what is usual there."""
_SELDOM = math.log(15)
_BURST = 1.5
_FAST_KM_H = 200
_AT = {
    "card": "on this card",
    "merchant": "at this merchant",
    "bin": "from this BIN",
    "category": "in this category",
    "country": "in this country",
    "channel": "on this channel",
}
_CARD_KINDS = "cards", "declined cards", "cards never seen before"


def _at(field: str) -> str:
    return _AT.get(field) or f"with this {field.replace('_', ' ')}"


class Facts(dict[str, float]):
    """An event's features. A missing one is NaN, so that every comparison with it is false."""

    def __init__(self, features: Mapping[str, float], currency: str | None) -> None:
        super().__init__(features)
        self.currency = currency

    def __missing__(self, name: str) -> float:
        return math.nan

    def money(self, name: str = "amount") -> str:
        return money(self[name], self.currency)


_Write = Callable[[Facts], str | None]


class Sentence(NamedTuple):
    write: _Write
    subject: str
    """An alert has only one sentence on each subject."""
    is_context: bool
    """It is true of many honest payments, so it is given last, and never alone."""


SENTENCES: dict[str, list[Sentence]] = {}
"""By feature, in order of preference."""


def _says(subject: str, *features: str, is_context: bool = False) -> Callable[[_Write], _Write]:
    def register(write: _Write) -> _Write:
        for name in features:
            SENTENCES.setdefault(name, []).append(Sentence(write, subject, is_context))
        return write

    return register


_CARD_AMOUNT = "amount_vs_card", "card_deviation"
_MERCHANT_AMOUNT = "amount_vs_merchant", "merchant_deviation"
_SPENDING = "card_day_amounts", "card_day_spend", "card_week_spend", "card_memory"
_ACTIVITY = "card_day_events", "card_week_events", "card_events_day"
_CARD_BURST = "card_burst_5m", "card_burst_1h", "card_events_5m", "card_events_1h"


@_says("spree", *_SPENDING, *_ACTIVITY)
def _spree(it: Facts) -> str | None:
    purchases, average = it["card_spree_purchases"], it["card_average_amount"]
    are_large = it["card_spree_total"] - it["amount"] > _MORE * average * (purchases - 1)
    are_many = purchases >= 4 and it["card_day_events"] >= _MORE and it["card_spree_total"] > 0
    is_in_order = it["card_gap_s"] >= 0 and it["card_spree_s"] >= 0
    if not (purchases > 1 and (are_large or are_many) and is_in_order):
        return None
    days = round(it["card_spree_s"] / DAY) + 1
    by_dates = f"over {days} days" if days > 1 else "in one day"
    span = f"within {duration(it['card_spree_s'])}" if "hour" in it else by_dates
    total = it.money("card_spree_total")
    spent = f"This card's last {purchases:,.0f} purchases came to {total} {span}"
    is_known = it["card_purchases"] >= 2 * purchases and average >= 0.01
    return f"{spent}. Its average purchase is {money(average)}" if is_known else spent


@_says("run", *_CARD_BURST, *_ACTIVITY, "card_declines", "card_tiny_amounts", "card_memory")
@_says("run", "card_gap_s", "declined")
def _run(it: Facts) -> str | None:
    events, declines = it["card_run_events"], it["card_run_declines"]
    if not ((events >= 3 or events >= declines >= 2) and it["card_run_s"] >= 0):
        return None
    used = f"This card was used {events:,.0f} times within {duration(it['card_run_s'])}"
    if declines == events:
        return f"{used}, and declined each time"
    return f"{used}, and declined {declines:,.0f} times" if declines > 1 else used


@_says("card amount", *_CARD_AMOUNT, *_SPENDING)
def _above_average(it: Facts) -> str | None:
    average = it["card_average_amount"]
    if not (it["card_purchases"] > 1 and it["amount"] / _MORE >= average >= 0.01):
        return None
    return (
        f"{it.money()} is {times(it['amount'] / average)} the average of this card's "
        f"previous {it['card_purchases']:,.0f} purchases, {money(average)}"
    )


def _large_among(it: Facts, multiple: str, purchases: str) -> str | None:
    if not it[multiple] >= _CLEARLY_MORE:
        return None
    more = "far more" if it[multiple] >= _FAR_MORE else "more"
    return f"{it.money()} is {more} than most {purchases}"


@_says("amount", *_MERCHANT_AMOUNT)
def _large_for_merchant(it: Facts) -> str | None:
    is_known = it["merchant_volume"] >= _KNOWN_MERCHANT
    return (
        _large_among(it, "amount_vs_merchant", "purchases at this merchant") if is_known else None
    )


@_says("amount", "amount_vs_category", "category_deviation", *_MERCHANT_AMOUNT)
def _large_for_category(it: Facts) -> str | None:
    return _large_among(it, "amount_vs_category", "purchases in this category")


@_says("amount", "amount_vs_all", *_CARD_AMOUNT, *_MERCHANT_AMOUNT)
def _large(it: Facts) -> str | None:
    return _large_among(it, "amount_vs_all", "purchases overall")


@_says("amount", "amount_vs_all", "card_tiny_amounts")
def _small(it: Facts) -> str | None:
    is_small = it["amount_vs_all"] <= 1 / _FAR_MORE
    return f"{it.money()} is far less than most purchases overall" if is_small else None


def _rush(it: Facts, entity: str) -> str | None:
    kind = it[f"{entity}_cards_kind"]
    if not (it[f"{entity}_burst"] >= _BURST and kind in range(len(_CARD_KINDS))):
        return None
    return f"Unusually many {_CARD_KINDS[int(kind)]} have just been used {_at(entity)}"


@_says("merchant rush", "merchant_burst", "merchant_cards")
def _merchant_rush(it: Facts) -> str | None:
    return _rush(it, "merchant")


@_says("BIN rush", "bin_burst", "bin_cards")
def _bin_rush(it: Facts) -> str | None:
    return _rush(it, "bin")


@_says("travel", "travel_speed")
def _travel(it: Facts) -> str | None:
    km, speed = it["travel_km"], it["travel_speed"]
    if not (speed >= _FAST_KM_H and km > SAME_PLACE_KM + 5):
        return None
    taken = duration((km - SAME_PLACE_KM) / speed * HOUR)
    return f"This card was presented in two places {km:,.0f} km apart within {taken}"


@_says("country", "country_rarity")
def _rare_country(it: Facts) -> str | None:
    return "This card is seldom used in this country" if it["country_rarity"] >= _SELDOM else None


@_says("category", "category_rarity")
def _rare_category(it: Facts) -> str | None:
    return "This card is seldom used in this category" if it["category_rarity"] >= _SELDOM else None


@_says("hour", "hour_rarity", "hour", is_context=True)
def _rare_hour(it: Facts) -> str | None:
    if not (it["hour_rarity"] >= _SELDOM and "hour" in it):
        return None
    hours = 24 // HOUR_BANDS
    start = it["hour"] // hours * hours
    return f"This card is seldom used between {start:02.0f}:00 and {start + hours:02.0f}:00 UTC"


@_says("run", "card_gap_s", *_CARD_BURST, is_context=True)
def _soon_after(it: Facts) -> str | None:
    is_soon = 0 <= it["card_gap_s"] <= HOUR and "hour" in it
    return f"This card was last used {duration(it['card_gap_s'])} earlier" if is_soon else None


@_says("merchant", "new_merchant", is_context=True)
def _other_merchant(it: Facts) -> str | None:
    other = f"This merchant is not among the last {RECENT_MERCHANTS} that this card used"
    return other if it["new_merchant"] == 1 else None


@_says("decline", "declined", "card_declines", is_context=True)
def _declined(it: Facts) -> str | None:
    return "The payment was declined" if it["declined"] == 1 else None


@_says("channel", "remote", is_context=True)
def _remote(it: Facts) -> str | None:
    return "The card was not present" if it["remote"] == 1 else None


def _confirmed_fraud(it: Facts, entity: str) -> str | None:
    """A fraud whose event no worker held is dated by its label. The wording is true of both."""
    if not (days := it[f"{entity}_last_fraud_days"]) >= 0:
        return None
    span = duration(days * DAY) if days * DAY > HOUR else "hour"
    return f"Fraud was confirmed {_AT[entity]} within the last {span}"


def _fraud_history(entity: str) -> list[str]:
    return [name for name in NAMES if name.startswith(f"{entity}_") and "fraud" in name]


@_says("card fraud", *_fraud_history("card"))
def _card_fraud(it: Facts) -> str | None:
    return _confirmed_fraud(it, "card")


@_says("merchant fraud", *_fraud_history("merchant"))
def _merchant_fraud(it: Facts) -> str | None:
    return _confirmed_fraud(it, "merchant")


def _more_fraud(it: Facts, field: str) -> str | None:
    is_high = it[f"{field}_fraud_rate"] >= _CLEARLY_MORE
    return f"Confirmed fraud is more common {_at(field)} than overall" if is_high else None


for _field in ("category", "country", "channel", "bin"):
    _says("fraud rate", f"{_field}_fraud_rate", is_context=True)(partial(_more_fraud, field=_field))


def _rare_entity(it: Facts, entity: str) -> str | None:
    is_seldom = it[f"{entity}_rarity"] >= _SELDOM
    if it[f"{entity}_is_new"] == 1 and it[f"{entity}_all_cards"] == 1:
        return f"No earlier payment is known {_at(entity)}"
    return f"This card is seldom used {_at(entity)}" if is_seldom else None


@lru_cache(maxsize=16)
def sentences_with(declared: Declared) -> dict[str, list[Sentence]]:
    """Return SENTENCES, and an entry for every feature of the declared entities and codes."""
    own: dict[str, list[Sentence]] = {name: [] for name in declared.features}
    for entity in declared.entities:
        rush = Sentence(partial(_rush, entity=entity), f"{entity} rush", False)
        rare = Sentence(partial(_rare_entity, entity=entity), entity, False)
        own |= {f"{entity}_{it}": [rush] for it in ("burst", "cards")}
        own |= {f"{entity}_{it}": [rare] for it in ("rarity", "is_new", "age_days", "all_cards")}
    for field, rate in zip(declared.entities + declared.codes, declared.rates, strict=True):
        own[rate] = [Sentence(partial(_more_fraud, field=field), rate, field in declared.codes)]
    return SENTENCES | own
