"""A card's velocity and spending over minutes to weeks, against its own usual."""

import math
from typing import Any

import numpy as np

from worker.arrays import Floats32, Ints, Records
from worker.detection.clock import LATE_S, LONGEST_STEP_S
from worker.detection.features.amounts import AmountRatios
from worker.detection.features.card_profile import EventCards
from worker.detection.features.catalog import F
from worker.detection.features.kernel_input import Columns
from worker.detection.features.matrix import rounded
from worker.native.addresses import NOWHERE, record_at
from worker.native.jit import inlined, kernel
from worker.native.prefetch import look_ahead_at
from worker.times import DAY, HOUR, MINUTE, MONTH, WEEK

_TOLERANCE = 2.0
"""Real traffic is burstier than Poisson's, so up to this many times the usual count is no burst."""
_TINY = 0.1
_LARGEST_MULTIPLE = 50.0
_LARGEST_BURST = 30.0
"""A cap on burst scores, so that a card which is always this busy doesn't exceed the sample."""


@kernel
def observe_velocity(
    like: Records, addresses: Ints, ratios: AmountRatios, events: Columns, built_in: Floats32
) -> EventCards:
    """Count each event on its card, and write the velocity features, which include the event.

    Refunds are not counted. A late event is counted, but gets only `card_gap_s`, since the counts
    include events that came after it.
    """
    aged_s, is_new = np.zeros(len(addresses)), np.zeros(len(addresses), np.bool_)
    cards = EventCards(like, addresses, aged_s, built_in[:, F.card_gap_s], is_new)
    _count_events(cards, ratios, events, built_in)
    return cards


@inlined
def burst_score(count: float, usual: float) -> float:
    """Return the Poisson z-score of a count against twice its usual value."""
    return (count - _TOLERANCE * usual) / math.sqrt(usual + 1)


@inlined
def _fading(elapsed_s: float, span_s: float) -> float:
    """Return exp(−elapsed / span), or 0 once that is negligible."""
    return math.exp(-elapsed_s / span_s) if elapsed_s < 20 * span_s else 0.0


@inlined
def _peak(peak: float, count: float, ended: bool, fading: float) -> float:
    """Update the card's largest finished burst. One burst can at most double it."""
    return max(peak * fading, min(count, 2 * max(peak, 1.0))) if ended else peak


@inlined
def _age(card: Any, elapsed_s: float) -> None:
    """Fade a card's counts by the time that has passed."""
    hour, day = _fading(elapsed_s, HOUR), _fading(elapsed_s, DAY)
    week, month = _fading(elapsed_s, WEEK), _fading(elapsed_s, MONTH)
    card["peak_5m"] = _peak(card["peak_5m"], card["events_5m"], elapsed_s > 5 * MINUTE, month)
    card["peak_1h"] = _peak(card["peak_1h"], card["events_1h"], elapsed_s > HOUR, month)
    card["age_s"] += elapsed_s
    card["events_5m"] *= _fading(elapsed_s, 5 * MINUTE)
    card["events_1h"] *= hour
    card["declines_1h"] *= hour
    card["tiny_1h"] *= hour
    card["events_day"] *= day
    card["purchases_day"] *= day
    card["spend_day"] *= day
    card["events_week"] *= week
    card["spend_week"] *= week
    card["events_month"] *= month
    card["spend_month"] *= month


@inlined
def _count(card: Any, late_s: float, declined: bool, tiny: bool, multiple: float) -> None:
    """Add an event to a card's counts, faded if it is late. Only a purchase has a `multiple`."""
    five_minutes = hour = day = week = month = 1.0
    if late_s > 0:
        five_minutes, hour = _fading(late_s, 5 * MINUTE), _fading(late_s, HOUR)
        day, week, month = _fading(late_s, DAY), _fading(late_s, WEEK), _fading(late_s, MONTH)
    card["events_5m"] += five_minutes
    card["events_1h"] += hour
    card["declines_1h"] += hour * declined
    card["tiny_1h"] += hour * tiny
    card["events_day"] += day
    card["events_week"] += week
    card["events_month"] += month
    if multiple > 0:
        multiple = min(multiple, _LARGEST_MULTIPLE)
        card["purchases_day"] += day
        card["spend_day"] += day * multiple
        card["spend_week"] += week * multiple
        card["spend_month"] += month * multiple


@inlined
def _exposure(age_s: float, span_s: float) -> float:
    """Return span × (1 − exp(−age / span)): a fading count at one event a second for `age_s`."""
    return span_s * (1 - _fading(max(age_s, DAY), span_s))


@inlined
def _burst(count: float, peak: float, steady: float) -> tuple[float, float, float]:
    """Return the count, its usual value and its burst score, rounded as features are."""
    usual = max(peak / 2, steady, 0.5)
    return rounded(count), rounded(usual), rounded(min(burst_score(count, usual), _LARGEST_BURST))


@inlined
def _write_features(card: Any, row: Floats32) -> None:
    month = _exposure(card["age_s"], MONTH)
    day, week = _exposure(card["age_s"], DAY) / month, _exposure(card["age_s"], WEEK) / month
    rate = card["events_month"] / month
    burst = _burst(card["events_5m"], card["peak_5m"], rate * 5 * MINUTE)
    row[F.card_events_5m], row[F.card_events_5m_usual], row[F.card_burst_5m] = burst
    burst = _burst(card["events_1h"], card["peak_1h"], rate * HOUR)
    row[F.card_events_1h], row[F.card_events_1h_usual], row[F.card_burst_1h] = burst
    row[F.card_tiny_amounts] = rounded(card["tiny_1h"])
    row[F.card_events_day] = rounded(card["events_day"])
    row[F.card_events_month] = rounded(card["events_month"])
    row[F.card_age_days] = rounded(card["age_s"] / DAY)
    row[F.card_day_events] = rounded(card["events_day"] / (card["events_month"] * day + 1))
    row[F.card_week_events] = rounded(card["events_week"] / (card["events_month"] * week + 1))
    if card["spend_month"] > 0:
        row[F.card_day_amounts] = rounded((card["spend_day"] + 1) / (card["purchases_day"] + 1))
        row[F.card_day_spend] = rounded(card["spend_day"] / (card["spend_month"] * day + 1))
        row[F.card_week_spend] = rounded(card["spend_week"] / (card["spend_month"] * week + 1))


@inlined
def _catch_up(card: Any, time: float, date: float, elapsed: float) -> tuple[float, float]:
    """Age a card up to its new event. Return the gap since its last event, and the time aged.

    It ages by the gap, but by at most a day more than the partition's clock has, so that one wrong
    timestamp can't erase its history.
    """
    gap_s = time - card["last_time"]
    # Of two times that are out of order, trust the one that agrees with the clock.
    was_misdated = gap_s < -LATE_S and time >= date - LATE_S
    if gap_s <= 0 and not was_misdated:
        return gap_s, 0.0
    aged_s = min(abs(gap_s), max(elapsed - card["last_elapsed"], 0.0) + LONGEST_STEP_S)
    _age(card, aged_s)
    card["last_time"], card["last_elapsed"] = time, elapsed
    return (aged_s if was_misdated else gap_s), aged_s


@inlined
def _count_events(
    cards: EventCards, ratios: AmountRatios, events: Columns, built_in: Floats32
) -> None:
    like, addresses = cards.like, cards.addresses
    date, elapsed, approved = events.clock.date, events.clock.elapsed, events.approved
    for i, time in enumerate(events.time):
        look_ahead_at(like, addresses, i)
        if addresses[i] == NOWHERE or events.amount[i] < 0:
            continue
        card, row = record_at(like, addresses[i]), built_in[i]
        if card["events_month"] == 0:
            cards.is_new[i] = True
            card["last_time"], card["last_elapsed"] = time, elapsed[i]
        else:
            gap_s, aged_s = _catch_up(card, time, date[i], elapsed[i])
            row[F.card_gap_s], cards.aged_s[i] = np.rint(gap_s), np.rint(aged_s)
        declined, late_s = approved[i] == 0, card["last_time"] - time
        multiple = np.nan if declined else ratios.vs_card[i]
        tiny = ratios.vs_all[i] < _TINY and not ratios.vs_card[i] > 0.5
        _count(card, late_s, declined, tiny, multiple)
        if late_s <= LATE_S:
            _write_features(card, row)
            if not np.isnan(approved[i]):
                row[F.card_declines] = rounded(card["declines_1h"])
