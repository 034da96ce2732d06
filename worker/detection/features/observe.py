"""The order of the feature steps, which take a batch from all partitions in one pass."""

from typing import NamedTuple

import numpy as np

from worker.arrays import Bools, Floats32, Ints, Records
from worker.detection.features.amounts import AmountRatios, CardAmounts, observe_amounts
from worker.detection.features.card_profile import EventCards
from worker.detection.features.catalog import FEATURES, NAMES, F
from worker.detection.features.habits import (
    observe_card_entities,
    observe_habits,
    observe_travel,
    utc_hour,
)
from worker.detection.features.kernel_input import Columns, Outputs
from worker.detection.features.profiles import RECORD_TYPES
from worker.detection.features.velocity import observe_velocity
from worker.detection.shared.entities import observe_entities
from worker.detection.shared.history import Step
from worker.native.jit import inlined, kernel
from worker.times import MINUTE

_WIDTH = len(NAMES)
_NEED_TIME_OF_DAY = tuple(column for column, it in enumerate(FEATURES) if it.needs_time_of_day)
_REPEAT_S = 10 * MINUTE
LIKE = tuple(np.zeros(0, kind) for kind in RECORD_TYPES.values())


class Workspace(NamedTuple):
    """The arrays and tables that `observe` reads and writes for one batch."""

    events: Columns
    meta: Records
    out: Outputs
    shared: Step
    usuals: Records
    """A model's usual amounts, for currencies without history."""
    addresses: Ints
    """Of the records of `profile_keys`."""
    like: tuple[Records, ...] = LIKE


@kernel
def observe(work: Workspace) -> EventCards:
    """Write each event's features from its history, and add the event to that history.

    A step that depends on an earlier one takes what that one returned.
    """
    events, built_in, shared, addresses = (
        work.events,
        work.out.built_in,
        work.shared,
        work.addresses,
    )
    _write_features(events, work.meta, work.out)
    amounts = CardAmounts(work.like[1], addresses[1], events.card, events.clock.elapsed)
    observe_amounts(shared.usuals, work.usuals, amounts, shared.line, built_in)
    ratios = AmountRatios(built_in[:, F.amount_vs_card], built_in[:, F.amount_vs_all])
    cards = observe_velocity(work.like[0], addresses[0], ratios, events, built_in)
    observe_habits(cards, events, built_in)
    observe_travel(cards, events, built_in)
    first_uses = np.zeros(len(built_in), np.int64)
    observe_card_entities(work.like[2], addresses[2:], cards, events, work.out, first_uses)
    _describe_cards(shared, cards, first_uses)
    observe_entities(shared.entities, shared.line, work.out)
    _blank_for_bare_dates(cards, events.dates_only, built_in)
    return cards


@inlined
def _write_features(events: Columns, meta: Records, out: Outputs) -> None:
    """Write the META records and the features that need no history. Make the others NaN."""
    built_in, custom = out.built_in, out.custom
    meta.view(np.uint8)[:] = 0
    for i, time in enumerate(events.time):
        event = meta[i]
        event["id"], event["card"], event["time"] = events.id[i], events.card[i], time
        event["merchant"], event["currency"] = events.merchant[i], events.currency[i]
        event["elapsed"], event["over_limit"] = events.clock.elapsed[i], events.over_limit[i]
        # In the order of RATED_FIELDS.
        keys = events.merchant, events.category, events.country, events.channel, events.bin
        for field in range(len(keys)):
            event["tags"][field] = keys[field][i] >> np.uint64(32)
        custom[i, 0] = events.amount[i]
        for column in range(events.features.shape[1]):
            custom[i, column + 1] = events.features[i, column]
        for column in range(out.declared_from, custom.shape[1]):
            custom[i, column] = np.nan
        for field, declared in enumerate(events.declared_keys):
            if declared[i]:
                custom[i, field - len(events.declared_keys)] = declared[i] >> np.uint64(32)
        for column in range(_WIDTH):
            built_in[i, column] = np.nan
        built_in[i, F.hour] = utc_hour(time)
        built_in[i, F.declined] = 1 - events.approved[i]
        built_in[i, F.remote] = events.remote[i] if events.channel[i] else np.nan


@inlined
def _describe_cards(shared: Step, cards: EventCards, first_uses: Ints) -> None:
    """Complete the batch's observations with what their cards' profiles say."""
    for i, place in enumerate(shared.places):
        fact = shared.line.facts[place]
        fact["is_new"], fact["first_uses"] = cards.is_new[i], first_uses[i]
        fact["is_repeat"] = abs(cards.gap_s[i]) < _REPEAT_S


@inlined
def _blank_for_bare_dates(cards: EventCards, dates_only: Bools, built_in: Floats32) -> None:
    """Blank the features that need a time of day, for events whose time is a bare date.

    A midnight is taken as a real time if the card's last event had a time of day. The gap shows
    that: two midnights are whole half hours apart, even across a change of daylight saving.
    """
    for i, is_bare in enumerate(dates_only):
        if is_bare and not cards.gap_s[i] % (30 * MINUTE) > 0:
            for column in _NEED_TIME_OF_DAY:
                built_in[i, column] = np.nan
