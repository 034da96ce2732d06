"""When, where and on what a card is usually used, its runs, and how fast it travels."""

import math
from typing import Any

import numpy as np

from worker.arrays import Floats32, Ints, Records
from worker.detection.features.card_profile import HOUR_BANDS, EventCards
from worker.detection.features.catalog import F
from worker.detection.features.declared import E
from worker.detection.features.kernel_input import Columns, Outputs, first_column
from worker.detection.features.matrix import rounded
from worker.native.addresses import NOWHERE, record_at
from worker.native.hash_table import ABSENT
from worker.native.jit import inlined
from worker.native.prefetch import look_ahead_at
from worker.times import DAY, HOUR, MINUTE, MONTH

_EARTH_RADIUS_KM = 6371.0
SAME_PLACE_KM = 100.0
"""A merchant's coordinates are often only its town's, or its head office's nearby."""


@inlined
def utc_hour(time: float) -> float:
    """Return the hour of the day in UTC, from 0 to 23."""
    return float(np.floor((time - np.floor(time / DAY) * DAY) / HOUR))


@inlined
def _rarity(weights: Floats32, place: int, fading: float, known: bool) -> float:
    """Return ln((total + 1) / (weight + 1)) for one place in a fading histogram, then count it.

    With no history it is 0: a card is not suspicious for being new.
    """
    total = 0.0
    for other in range(len(weights)):
        weights[other] *= fading
        total += weights[other]
    rarity = math.log((total + 1) / (weights[place] * known + 1))
    weights[place] = weights[place] * known + 1
    return rounded(rarity)


@inlined
def _rarity_of(
    key: np.uint64, tags: Records, weights: Floats32, fading: float
) -> tuple[float, bool]:
    """Like `_rarity`, for a histogram of the commonest keys. Also says if the key is new to it."""
    tag, found = np.uint32(key >> np.uint64(32)), ABSENT
    for place in range(len(tags)):
        found = place if tags[place] == tag else found
    place = found if found != ABSENT else int(np.argmin(weights))
    tags[place] = tag
    return _rarity(weights, place, fading, found != ABSENT), found == ABSENT


@inlined
def _is_new(key: np.uint64, recent: Records) -> bool:
    """Whether a key is missing from a most-recent-first list. Also moves it to the front."""
    tag = carried = np.uint16(key >> np.uint64(48))
    for place in range(len(recent)):
        recent[place], carried = carried, recent[place]
        if carried == tag:
            return False
    return True


@inlined
def _distance_km(lat: float, lon: float, other_lat: float, other_lon: float) -> float:
    north = math.sin(math.radians(other_lat - lat) / 2)
    east = math.sin(math.radians(other_lon - lon) / 2)
    haversine = north**2 + math.cos(math.radians(lat)) * math.cos(math.radians(other_lat)) * east**2
    return 2 * _EARTH_RADIUS_KM * math.asin(math.sqrt(min(haversine, 1.0)))


@inlined
def _travel(card: Any, lat: float, lon: float, time: float, late: bool, row: Floats32) -> None:
    """Write the journey from the card's last place, and move the card unless the event is late."""
    if card["placed"]:
        km = _distance_km(card["lat"], card["lon"], lat, lon)
        taken_s = max(abs(time - card["placed_time"]), MINUTE)
        row[F.travel_speed] = np.rint(max(km - SAME_PLACE_KM, 0.0) * HOUR / taken_s)
        row[F.travel_km] = np.rint(km)
    if not late:
        card["placed"], card["lat"], card["lon"], card["placed_time"] = 1, lat, lon, time


@inlined
def _add_to_run(card: Any, time: float, gap_s: float, declined: bool, row: Floats32) -> None:
    """Add an event to the card's run, and write its tallies.

    In a run each event follows the last within an hour, and sooner than is usual for the card.
    """
    if not card["run_events"] or gap_s > HOUR or gap_s * row[F.card_events_1h_usual] > HOUR:
        card["run_start"], card["run_events"], card["run_declines"] = time, 0.0, 0.0
    if time >= card["run_start"]:
        card["run_events"] += 1
        card["run_declines"] += declined
        row[F.card_run_events], row[F.card_run_declines] = card["run_events"], card["run_declines"]
        row[F.card_run_s] = np.ceil(time - card["run_start"] + (-gap_s if gap_s < 0 else 0.0))


@inlined
def observe_habits(cards: EventCards, events: Columns, built_in: Floats32) -> None:
    """Compare each event with its card's habits, then add it to them. Refunds are skipped."""
    like, addresses = cards.like, cards.addresses
    merchants, categories, countries = events.merchant, events.category, events.country
    for i in range(len(addresses)):
        look_ahead_at(like, addresses, i)
        if addresses[i] == NOWHERE or events.amount[i] < 0:
            continue
        card, row = record_at(like, addresses[i]), built_in[i]
        _add_to_run(card, events.time[i], cards.gap_s[i], events.approved[i] == 0, row)
        fading = math.exp(-cards.aged_s[i] / MONTH)
        band = int(utc_hour(events.time[i]) * (HOUR_BANDS / 24)) % HOUR_BANDS
        row[F.hour_rarity] = _rarity(card["hour_weights"], band, fading, True)
        if categories[i]:
            tags, weights = card["categories"], card["category_weights"]
            row[F.category_rarity] = _rarity_of(categories[i], tags, weights, fading)[0]
        if countries[i]:
            tags, weights = card["countries"], card["country_weights"]
            row[F.country_rarity] = _rarity_of(countries[i], tags, weights, fading)[0]
        if merchants[i]:
            has_history = card["merchants"][0] != 0
            is_new = _is_new(merchants[i], card["merchants"])
            row[F.new_merchant] = is_new if has_history else np.nan


@inlined
def observe_card_entities(
    like: Records,
    addresses: Ints,
    cards: EventCards,
    events: Columns,
    out: Outputs,
    first_uses: Ints,
) -> None:
    """Compare each declared entity with the card's usual ones, then add it to them.

    `addresses` is (entities, events). Sets an entity's bit in `first_uses` if it is new to a card.
    """
    for entity, keys in enumerate(events.declared_keys[: len(addresses)]):
        for i, address in enumerate(addresses[entity]):
            look_ahead_at(like, addresses[entity], i)
            if address == NOWHERE or events.amount[i] < 0:
                continue
            known, own = record_at(like, address), out.custom[i, first_column(out, entity) :]
            known["card"] = events.card[i]
            has_history, fading = known["weights"][0] > 0, math.exp(-cards.aged_s[i] / MONTH)
            own[E.rarity], is_new = _rarity_of(keys[i], known["tags"], known["weights"], fading)
            own[E.is_new] = is_new if has_history else np.nan
            first_uses[i] |= is_new << entity


@inlined
def observe_travel(cards: EventCards, events: Columns, built_in: Floats32) -> None:
    """Write the speed needed to get from a card's last card-present event to each new one."""
    addresses, lat, lon = cards.addresses, events.lat, events.lon
    for i, time in enumerate(events.time):
        placed = not events.remote[i] and not np.isnan(lat[i] + lon[i])
        if addresses[i] != NOWHERE and placed:
            card = record_at(cards.like, addresses[i])
            _travel(card, lat[i], lon[i], time, cards.gap_s[i] < 0, built_in[i])
