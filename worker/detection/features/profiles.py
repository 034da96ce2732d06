"""The profiles of a partition's cards, merchants and BINs, and the order of the feature steps."""

from typing import NamedTuple

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Floats32, Keys, Records
from worker.detection.clock import Readings
from worker.detection.features.amounts import (
    CARD_AMOUNTS,
    USUAL,
    AmountRatios,
    borrow_usuals,
    compare_amounts,
)
from worker.detection.features.bare_dates import BareDates
from worker.detection.features.bursts import BURST_COUNTS, observe_bursts
from worker.detection.features.card_profile import CARD, EventCards
from worker.detection.features.catalog import FEATURES, NAMES, F
from worker.detection.features.code_limits import CodesInUse, code_tables, within_limit
from worker.detection.features.habits import observe_habits, observe_travel, utc_hour
from worker.detection.features.kernel_input import Columns, GroupSlots
from worker.detection.features.matrix import Rows, custom_names
from worker.detection.features.velocity import observe_velocity
from worker.events.batch import EventBatch
from worker.native.hash_table import ABSENT, Directory, Opened, Table, claim, paired
from worker.native.jit import inlined, kernel, short_kernel
from worker.times import MINUTE

_EVERYONE = np.uint64(0xE7037ED1A0B428DB)
_NO_USUALS = np.zeros(0, USUAL)
_WIDTH = len(NAMES)
_NEED_TIME_OF_DAY = tuple(column for column, it in enumerate(FEATURES) if it.needs_time_of_day)
_TABLES = {
    "cards": (CARD, 1),
    "card_amounts": (CARD_AMOUNTS, 1),
    "group_amounts": (USUAL, 3),
    "crowds": (BURST_COUNTS, 3),
}
"""Each table's record, and how many of them an event touches, in the order of `Workspace`."""


class Workspace(NamedTuple):
    """The arrays and tables that `observe` reads and writes for one batch."""

    events: Columns
    usuals: Records
    meta: Records
    built_in: Floats32
    custom: Floats
    cards: Opened
    card_amounts: Opened
    group_amounts: Opened
    bursts: Opened
    currencies: CodesInUse
    categories: CodesInUse


class Profiles:
    def __init__(self, limit: int, idle_s: float, time_zone: str) -> None:
        self._idle_s = idle_s
        self._bare_dates = BareDates(time_zone)
        self._tables = {name: Table(kind, limit, idle_s) for name, (kind, _) in _TABLES.items()}
        self._codes = code_tables()
        self._refused_at = np.full((len(self._codes), 1), -np.inf)

    def prepare(
        self, batch: EventBatch, clock: Readings, currencies: Records | None
    ) -> tuple[Rows, Workspace]:
        """Allocate a batch's rows, and the workspace with which `observe` fills them in.

        `currencies` are a model's usual amounts, for currencies that are new to this partition.
        """
        rows = Rows.blank(len(batch), custom_names(batch.feature_names))
        usuals = _NO_USUALS if currencies is None else currencies
        events = Columns.of(batch, clock, self._bare_dates.among(batch.time))
        tables = [
            self._tables[name].opened(per_event * len(batch), clock.elapsed)
            for name, (_, per_event) in _TABLES.items()
        ]
        codes = [
            CodesInUse(table.opened(len(batch), clock.elapsed), refused_at)
            for table, refused_at in zip(self._codes.values(), self._refused_at, strict=True)
        ]
        parts = events, usuals, rows.meta, rows.built_in, rows.custom
        return rows, Workspace._make((*parts, *tables, *codes))

    def forget(self, cards: Keys) -> None:
        """Delete every record of these cards."""
        amounts, groups = self._tables["card_amounts"], self._tables["group_amounts"]
        # A currency's key is kept only as part of that of everyone's usual amount in it. Pairing
        # again undoes that. The other groups' keys give nonsense, which finds no record.
        currencies = paired(
            np.full(len(groups), _EVERYONE), groups.used["key"].copy(), np.uint64(1)
        )
        found = [np.zeros(0, np.uint64)]
        for card in cards:
            keys = paired(np.full(len(currencies), card), currencies, np.uint64(0))
            found.append(keys[amounts.find(keys) != ABSENT])
        for table, keys in ((amounts, np.concatenate(found)), (self._tables["cards"], cards)):
            # Idle records go too, since one may have outlasted its currency's.
            touched = table.used["touched"]
            is_idle = touched < touched.max(initial=-np.inf) - self._idle_s
            if (gone := np.isin(table.used["key"], keys) | is_idle).any():
                table.load(table.used[~gone])

    def to_arrays(self) -> Arrays:
        tables = {name: table.copy() for name, table in (self._tables | self._codes).items()}
        times = {"latest_times": self._bare_dates.latest, "refused_at": self._refused_at}
        return tables | {name: array.copy() for name, array in times.items()}

    def load(self, arrays: Arrays) -> None:
        for name, table in (self._tables | self._codes).items():
            table.load(arrays[name])
        self._bare_dates.latest[:] = arrays["latest_times"]
        self._refused_at[:] = arrays["refused_at"]


@kernel
def observe(work: Workspace) -> EventCards:
    """Write each event's features from the profiles, and add the event to the profiles.

    A step that depends on an earlier one takes what that one returned.
    """
    events, built_in = work.events, work.built_in
    _write_features(events, work.meta, built_in, work.custom)
    ratios = _observe_amounts(work)
    cards = observe_velocity(work.cards, ratios, events, built_in)
    observe_habits(cards, events, built_in)
    observe_travel(cards, events, built_in)
    no_scopes, every_event = np.zeros_like(events.card), np.ones(len(events.card), np.bool_)
    slots = _claim_groups(work.bursts.directory, events, events.bin, no_scopes, every_event)
    observe_bursts(work.bursts.records, slots, cards, events, built_in)
    _blank_for_bare_dates(cards, events.dates_only, built_in)
    return cards


@kernel
def _observe_amounts(work: Workspace) -> AmountRatios:
    """Find each event's usual amounts in its currency, and compare the event with them."""
    events, cards, groups = work.events, work.card_amounts, work.group_amounts
    now = events.clock.elapsed
    currencies = within_limit(work.currencies, events.currency, now, work.meta)
    categories = within_limit(work.categories, events.category, now, work.meta)
    wanted = currencies == events.currency
    slots = claim(cards.directory, paired(events.card * wanted, currencies, np.uint64(0)), now)
    group_slots = _claim_groups(groups.directory, events, categories, currencies, wanted)
    borrow_usuals(groups.records, group_slots[0], currencies, work.usuals)
    compare_amounts(cards.records, groups.records, slots, group_slots, events, work.built_in)
    return AmountRatios(work.built_in[:, F.amount_vs_card], work.built_in[:, F.amount_vs_all])


@inlined
def _write_features(events: Columns, meta: Records, built_in: Floats32, custom: Floats) -> None:
    """Write the META records and the features that need no history. Make the others NaN."""
    meta.view(np.uint8)[:] = 0
    for i, time in enumerate(events.time):
        event = meta[i]
        event["id"], event["card"], event["time"] = events.id[i], events.card[i], time
        event["merchant"], event["currency"] = events.merchant[i], events.currency[i]
        event["elapsed"] = events.clock.elapsed[i]
        # In the order of RATED_FIELDS.
        keys = events.merchant, events.category, events.country, events.channel, events.bin
        for field in range(len(keys)):
            event["tags"][field] = keys[field][i] >> np.uint64(32)
        custom[i, 0] = events.amount[i]
        for column in range(events.features.shape[1]):
            custom[i, column + 1] = events.features[i, column]
        for column in range(_WIDTH):
            built_in[i, column] = np.nan
        built_in[i, F.hour] = utc_hour(time)
        built_in[i, F.declined] = 1 - events.approved[i]
        built_in[i, F.remote] = events.remote[i] if events.channel[i] else np.nan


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


@short_kernel
def _claim_groups(
    table: Directory, events: Columns, groups: Keys, scopes: Keys, wanted: Bools
) -> GroupSlots:
    """Claim each wanted event's slots for all traffic, its merchant and its group.

    Each of the `scopes`, such as a currency, has records of its own.
    """
    now = events.clock.elapsed
    return (
        claim(table, paired(_EVERYONE * wanted, scopes, np.uint64(1)), now),
        claim(table, paired(events.merchant * wanted, scopes, np.uint64(2)), now),
        claim(table, paired(groups * wanted, scopes, np.uint64(3)), now),
    )
