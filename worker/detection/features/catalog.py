"""The catalog of built-in features: each one's name, use, meaning and reason text.

A feature is NaN where the input lacks the fields for it, or the entity has no history yet.
"""

import math
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING

from worker.detection.features.feature import Feature, Use

_CONTEXT = math.inf
"""Never notable: such a feature is given as a reason only when there is no other."""


def _amount_against(
    entity: str, use: Use, usual: str, tail_slope: float = 0
) -> tuple[Feature, Feature]:
    """Declare the amount as a multiple of an entity's usual amount, and as a z-score."""
    multiple = f"amount_vs_{entity}"
    reason = f"{{money}} is {{multiple}} {usual}"
    meaning = f"The amount as a multiple of the {entity}'s usual in that currency"
    deviations = f"Standard deviations by which ln(amount) is above the {entity}'s mean"
    about = multiple if entity == "card" else "amount_vs_all"
    return (
        Feature(
            multiple,
            use,
            meaning,
            reason,
            spread=0.25,
            tail_slope=tail_slope,
            basis=multiple,
            about=about,
        ),
        Feature(f"{entity}_deviation", Use.FOREST, deviations, reason, basis=multiple, about=about),
    )


def _burst(name: str, count: str, counted: str, calm: float, about: str) -> tuple[Feature, ...]:
    """Declare a count, its usual value, and the burst score that compares the two."""
    usual = f"{count}_usual"
    reason = f"{{{count}:.0f}} {counted}, against a usual {{usual_count}}"
    burst = f"How far `{count}` is above twice its usual, in standard deviations"
    feature = partial(Feature, reason=reason, basis=usual, about=about, needs_time_of_day=True)
    return (
        feature(count, Use.RANKER, f"The number of {counted}", notable=2.5),
        feature(usual, Use.SHOWN, f"The usual `{count}`"),
        feature(name, Use.WATCHED, burst, spread=0.5, calm=calm, notable=1.5),
    )


def _rarity(name: str, what: str, *, needs_time_of_day: bool = False) -> Feature:
    return Feature(
        name,
        Use.FOREST,
        f"ln of the card's events over those {what}",
        f"About 1 in {{one_in:,.0f}} of this card's events is {what}",
        calm=10,
        notable=2,
        needs_time_of_day=needs_time_of_day,
    )


def _velocity(name: str, what: str, span: str, use: Use = Use.RANKER) -> Feature:
    return Feature(
        name,
        use,
        f"The card's {what} over about a {span}, as a multiple of its usual",
        f"This card's {what} over the last {span} is {{value:.1f}} times its usual",
        spread=0.5,
        notable=1.5,
        about=what,
    )


def _fraud_history(entity: str) -> tuple[Feature, ...]:
    known = f"confirmed fraud on this {entity}"
    return (
        Feature(
            f"{entity}_frauds",
            Use.RANKER,
            f"Confirmed frauds on the {entity}, fading over two weeks",
            f"Recent {known} counts {{value:.1f}}",
            notable=0.1,
            about=known,
        ),
        Feature(
            f"{entity}_quiet_frauds",
            Use.RANKER,
            "Those of them that looked ordinary when they were scored",
            f"Recent {known} that looked ordinary counts {{value:.1f}}",
            notable=0.1,
            about=known,
        ),
        Feature(
            f"{entity}_last_fraud_days",
            Use.RANKER,
            f"Days since the {entity}'s latest confirmed fraud",
            f"The latest {known} was {{value:.1f}} days ago",
            about=known,
        ),
        Feature(
            f"{entity}_first_fraud_days",
            Use.RANKER,
            f"Days since the {entity}'s latest run of confirmed frauds began",
            f"A run of {known} began {{value:.1f}} days ago",
            about=known,
        ),
    )


FEATURES = (
    Feature(
        "amount_vs_all",
        Use.FOREST,
        "The amount as a multiple of the partition's usual in that currency",
        "{money} is {multiple} the usual amount of {usual_amount:,.2f}",
        spread=0.25,
        two_sided=True,
        basis="amount_vs_all",
    ),
    *_amount_against("card", Use.FOREST, "this card's usual {usual_amount:,.2f}", 0.6),
    *_amount_against("merchant", Use.RANKER, "the {usual_amount:,.2f} expected at this merchant"),
    *_amount_against("category", Use.RANKER, "the {usual_amount:,.2f} expected in this category"),
    Feature(
        "card_day_amounts",
        Use.FOREST,
        "The card's mean purchase over about a day, as a multiple of its usual",
        "This card's purchases over the last day average {value:.1f} times its usual amount",
        spread=0.25,
        notable=1.5,
        about="spending",
    ),
    _rarity("hour_rarity", "at this time of day", needs_time_of_day=True),
    _rarity("category_rarity", "in this category"),
    _rarity("country_rarity", "in this country"),
    Feature(
        "card_declines",
        Use.WATCHED,
        "Declines on the card over about an hour",
        "{value:.0f} declines on this card within about an hour",
        calm=3,
        notable=1.5,
        needs_time_of_day=True,
    ),
    Feature(
        "card_tiny_amounts",
        Use.WATCHED,
        "Amounts under a tenth of the usual on the card, over about an hour",
        "{value:.0f} tiny amounts on this card within about an hour",
        calm=3,
        notable=1.5,
        needs_time_of_day=True,
    ),
    *_burst(
        "card_burst_5m",
        "card_events_5m",
        "events on this card within about 5 minutes",
        calm=1.5,
        about="card_burst",
    ),
    *_burst(
        "card_burst_1h",
        "card_events_1h",
        "events on this card within about an hour",
        calm=2.5,
        about="card_burst",
    ),
    *_burst(
        "merchant_burst",
        "merchant_cards",
        "cards like this one at this merchant in a short time",
        calm=3.5,
        about="merchant_burst",
    ),
    *_burst(
        "bin_burst",
        "bin_cards",
        "cards like this one from this BIN in a short time",
        calm=3.5,
        about="bin_burst",
    ),
    Feature(
        "travel_speed",
        Use.WATCHED,
        "km/h needed to come from the card's last card-present event",
        "Coming from where this card was last presented takes {value:,.0f} km/h",
        spread=100,
        calm=700,
        notable=200,
        needs_time_of_day=True,
    ),
    Feature(
        "card_events_day",
        Use.RANKER,
        "The number of events on this card within about a day",
        "{value:.0f} events on this card within about a day",
        since_format=2,
    ),
    Feature(
        "card_events_month",
        Use.RANKER,
        "The number of events on this card within about a month",
        "{value:.0f} events on this card within about a month",
        since_format=2,
    ),
    Feature(
        "card_age_days",
        Use.RANKER,
        "Days since the card was first seen",
        "This card was first seen {value:.1f} days ago",
        since_format=2,
    ),
    _velocity("card_day_events", "activity", "day"),
    _velocity("card_week_events", "activity", "week"),
    _velocity("card_day_spend", "spending", "day", Use.FOREST),
    _velocity("card_week_spend", "spending", "week"),
    Feature(
        "card_gap_s",
        Use.RANKER,
        "Seconds since the card's last event",
        "This card's last event was {duration} earlier",
    ),
    Feature(
        "new_merchant",
        Use.RANKER,
        "1 if the merchant is not among the card's last 16",
        "This merchant is {new_or_familiar} to this card",
        notable=1,
    ),
    Feature(
        "category_size",
        Use.RANKER,
        "The category's usual amount as a multiple of the overall one",
        "Amounts in this category are usually {value:.1f} times the overall usual",
        notable=_CONTEXT,
    ),
    Feature(
        "merchant_volume",
        Use.RANKER,
        "The merchant's purchases in this partition and currency over about a month",
        "This merchant has had about {value:,.0f} recent purchases in this partition",
        notable=_CONTEXT,
    ),
    Feature(
        "hour",
        Use.RANKER,
        "The hour of the day, in UTC",
        "The hour is {value:.0f} UTC",
        notable=_CONTEXT,
        needs_time_of_day=True,
    ),
    Feature("declined", Use.RANKER, "1 if declined", "The payment was {declined_or_approved}"),
    Feature("remote", Use.RANKER, "1 if the card was absent", "The card was {absent_or_present}"),
    Feature(
        "event_risk",
        Use.RANKER,
        "The forest's risk for this event alone, with what is out of range added",
        "The forest alone gives this event a risk of {value:.1f}",
    ),
    Feature(
        "card_memory",
        Use.RANKER,
        "The card's earlier `event_risk` above the ordinary, fading over three days",
        "This card's other recent events were unusual too: their risk adds up to {value:.1f}, "
        "against 0 for most cards",
        notable=0.5,
    ),
    *_fraud_history("card"),
    *_fraud_history("merchant"),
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
