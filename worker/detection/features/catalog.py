"""The catalog of built-in features: each one's name, use and meaning.

A feature is NaN where the input lacks the fields for it, or the entity has no history yet.
"""

from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING

from worker.detection.features.feature import Feature, Use

_timed = partial(Feature, needs_time_of_day=True)


def _amount_against(entity: str, use: Use, tail_slope: float = 0) -> tuple[Feature, Feature]:
    """Declare the amount as a multiple of an entity's usual amount, and as a z-score."""
    meaning = f"The amount as a multiple of the {entity}'s usual in that currency"
    deviations = f"Standard deviations by which ln(amount) is above the {entity}'s mean"
    return (
        Feature(f"amount_vs_{entity}", use, meaning, spread=0.25, tail_slope=tail_slope),
        Feature(f"{entity}_deviation", Use.FOREST, deviations),
    )


def _burst(name: str, count: str, counted: str, calm: float) -> tuple[Feature, ...]:
    """Declare a count, its usual value, and the burst score that compares the two."""
    burst = f"How far `{count}` is above twice its usual, in standard deviations"
    return (
        _timed(count, Use.RANKER, f"The number of {counted}"),
        _timed(f"{count}_usual", Use.SHOWN, f"The usual `{count}`"),
        _timed(name, Use.WATCHED, burst, spread=0.5, calm=calm),
    )


def _rarity(name: str, what: str, *, needs_time_of_day: bool = False) -> Feature:
    meaning = f"ln of the card's events over those {what}"
    return Feature(name, Use.FOREST, meaning, calm=10, needs_time_of_day=needs_time_of_day)


def _velocity(name: str, what: str, span: str, use: Use = Use.RANKER) -> Feature:
    meaning = f"The card's {what} over about a {span}, as a multiple of its usual"
    return Feature(name, use, meaning, spread=0.5)


def _fact(name: str, meaning: str, *, timed: bool = False) -> Feature:
    """Declare an exact value that reasons quote, where a model's feature is fading or smoothed."""
    return Feature(name, Use.SHOWN, meaning, needs_time_of_day=timed, since_format=2)


def _fraud_history(entity: str) -> tuple[Feature, ...]:
    meanings = {
        "frauds": f"Confirmed frauds on the {entity}, fading over two weeks",
        "quiet_frauds": "Those of them that looked ordinary when they were scored",
        "last_fraud_days": f"Days since the {entity}'s latest confirmed fraud",
        "first_fraud_days": f"Days since the {entity}'s latest run of confirmed frauds began",
    }
    return tuple(Feature(f"{entity}_{name}", Use.RANKER, it) for name, it in meanings.items())


RATED_FIELDS = ("merchant", "category", "country", "channel", "bin")


def _learned(name: str, meaning: str) -> Feature:
    return Feature(name, Use.RANKER, meaning, since_format=2)


def _fraud_rate(field: str) -> Feature:
    what = "BIN" if field == "bin" else field
    meaning = f"The share of fraud in the {what}'s past events, as a multiple of the overall share"
    return _learned(f"{field}_fraud_rate", meaning)


FEATURES = (
    Feature(
        "amount_vs_all",
        Use.FOREST,
        "The amount as a multiple of the overall usual in that currency",
        spread=0.25,
        two_sided=True,
    ),
    *_amount_against("card", Use.FOREST, 0.6),
    *_amount_against("merchant", Use.RANKER),
    *_amount_against("category", Use.RANKER),
    Feature(
        "card_day_amounts",
        Use.FOREST,
        "The card's mean purchase over about a day, as a multiple of its usual",
        spread=0.25,
    ),
    _rarity("hour_rarity", "at this time of day", needs_time_of_day=True),
    _rarity("category_rarity", "in this category"),
    _rarity("country_rarity", "in this country"),
    _timed("card_declines", Use.WATCHED, "Declines on the card over about an hour", calm=3),
    _timed(
        "card_tiny_amounts",
        Use.WATCHED,
        "Amounts under a tenth of the usual on the card, over about an hour",
        calm=3,
    ),
    *_burst("card_burst_5m", "card_events_5m", "events on this card within about 5 minutes", 1.5),
    *_burst("card_burst_1h", "card_events_1h", "events on this card within about an hour", 2.5),
    *_burst(
        "merchant_burst",
        "merchant_cards",
        "cards like this one at this merchant in a short time",
        3.5,
    ),
    *_burst("bin_burst", "bin_cards", "cards like this one from this BIN in a short time", 3.5),
    _timed(
        "travel_speed",
        Use.WATCHED,
        "km/h needed to come from the card's last card-present event",
        spread=100,
        calm=700,
    ),
    Feature(
        "card_events_day",
        Use.RANKER,
        "The number of events on this card within about a day",
        since_format=2,
    ),
    Feature(
        "card_events_month",
        Use.RANKER,
        "The number of events on this card within about a month",
        since_format=2,
    ),
    Feature(
        "card_age_days",
        Use.RANKER,
        "Days since the card was first seen",
        since_format=2,
    ),
    _velocity("card_day_events", "activity", "day"),
    _velocity("card_week_events", "activity", "week"),
    _velocity("card_day_spend", "spending", "day", Use.FOREST),
    _velocity("card_week_spend", "spending", "week"),
    Feature("card_gap_s", Use.RANKER, "Seconds since the card's last event"),
    Feature("new_merchant", Use.RANKER, "1 if the merchant is not among the card's last 16"),
    Feature(
        "category_size", Use.RANKER, "The category's usual amount as a multiple of the overall one"
    ),
    Feature(
        "merchant_volume",
        Use.RANKER,
        "The merchant's purchases in this currency over about a month",
    ),
    _timed("hour", Use.RANKER, "The hour of the day, in UTC"),
    Feature("declined", Use.RANKER, "1 if declined"),
    Feature("remote", Use.RANKER, "1 if the card was absent"),
    Feature(
        "event_risk",
        Use.SHOWN,
        "The forest's risk for this event alone, with what is out of range added",
    ),
    Feature(
        "card_memory",
        Use.RANKER,
        "The card's earlier `event_risk` above the ordinary, fading over three days",
    ),
    *_fraud_history("card"),
    *_fraud_history("merchant"),
    _learned("card_fraud_rate", "`card_frauds` / (`card_events_month` + 5)"),
    *map(_fraud_rate, RATED_FIELDS),
    _learned(
        "card_cleared_risk",
        "The highest label-free risk among the card's cleared alerts, for a week after the last",
    ),
    _fact("card_purchases", "The number of the card's earlier purchases in this currency"),
    _fact("card_average_amount", "Their plain average"),
    _fact("card_spree_purchases", "The purchases in the card's spree, with this one"),
    _fact("card_spree_total", "Their total amount"),
    _fact("card_spree_s", "Seconds since the first of them"),
    _fact("card_run_events", "The events in the card's run, with this one", timed=True),
    _fact("card_run_declines", "Those of them that were declined", timed=True),
    _fact("card_run_s", "Seconds from the first of them to the last", timed=True),
    _fact("travel_km", "The distance from the card's last card-present event", timed=True),
    _fact(
        "merchant_cards_kind", "What `merchant_cards` counts: 0 all, 1 declined, 2 new", timed=True
    ),
    _fact("bin_cards_kind", "The same for `bin_cards`", timed=True),
)

BY_NAME = {feature.name: feature for feature in FEATURES}
NAMES = tuple(BY_NAME)

if TYPE_CHECKING:

    class _Columns:
        def __getattr__(self, name: str) -> int: ...

    F = _Columns()
else:
    F = IntEnum("F", NAMES, start=0)
"""Each feature's column, for kernels: `built_in[row, F.amount_vs_card]`."""
