"""Profiles of a partition's cards, merchants and BINs, and the features that they give."""

from typing import NamedTuple

import numpy as np

from worker.arrays import Arrays, Floats, Floats32, Ints, Keys, Records
from worker.compiled import inlined, kernel, short_kernel
from worker.detection.features import FEATURES, NAMES, F, Use
from worker.detection.profiles.amounts import USUAL, borrow_usuals, observe_amounts
from worker.detection.profiles.card import CARD
from worker.detection.profiles.columns import Columns, GroupSlots
from worker.detection.profiles.crowds import CROWD, observe_crowds
from worker.detection.profiles.habits import observe_habits, observe_travel
from worker.detection.profiles.pace import observe_pace
from worker.detection.rows import Rows, given_names
from worker.detection.table import Directory, Opened, Table, claim, paired
from worker.detection.units import DAY, HOUR
from worker.events.batch import EventBatch

_EVERYONE = np.uint64(0xE7037ED1A0B428DB)
_NO_USUALS = np.zeros(0, USUAL)
_WIDTH = len(NAMES)
_NEED_TIME_OF_DAY = tuple(
    column
    for column, feature in enumerate(FEATURES)
    if feature.use is Use.WATCHED or feature.subject.endswith("_burst") or "hour" in feature.name
)
_TABLES = {
    "cards": (CARD, 1),
    "card_amounts": (USUAL, 1),
    "group_amounts": (USUAL, 3),
    "crowds": (CROWD, 3),
}
"""Each table's record, and how many of them an event touches, in the order of `Observation`."""


class Observation(NamedTuple):
    """What `observe` reads and writes."""

    events: Columns
    currencies: Records
    notes: Records
    derived: Floats32
    given: Floats
    cards: Opened
    card_amounts: Opened
    group_amounts: Opened
    crowds: Opened


class Profiles:
    def __init__(self, limit: int, idle_s: float) -> None:
        self._tables = {name: Table(kind, limit, idle_s) for name, (kind, _) in _TABLES.items()}

    def prepare(
        self, batch: EventBatch, now: Floats, currencies: Records | None
    ) -> tuple[Rows, Observation]:
        """Rows that `observe` will fill in. `currencies` are a model's usual amounts."""
        rows = Rows.blank(len(batch), given_names(batch.feature_names))
        usuals = _NO_USUALS if currencies is None else currencies
        parts = Columns.of(batch, now), usuals, rows.notes, rows.derived, rows.given
        tables = [
            self._tables[name].opened(n * len(batch), now) for name, (_, n) in _TABLES.items()
        ]
        return rows, Observation._make((*parts, *tables))

    def to_arrays(self) -> Arrays:
        return {name: table.copy() for name, table in self._tables.items()}

    def load(self, arrays: Arrays) -> None:
        for name, table in self._tables.items():
            table.load(arrays[name])


@kernel
def observe(work: Observation) -> Ints:
    """Describe each event by the history before it, and add it. Gives the cards' slots."""
    events, derived = work.events, work.derived
    _describe(events, work.notes, derived, work.given)
    now, anywhere = events.now, np.zeros_like(events.card)
    cards, groups = work.card_amounts, work.group_amounts
    slots = claim(cards.directory, paired(events.card, events.currency, np.uint64(0)), now)
    group_slots = _claim_groups(groups.directory, events, events.category, events.currency)
    borrow_usuals(groups.records, group_slots[0], events.currency, work.currencies)
    observe_amounts(cards.records, groups.records, slots, group_slots, events, derived)
    slots = claim(work.cards.directory, events.card, now)
    observe_pace(work.cards.records, slots, events, derived)
    observe_habits(work.cards.records, slots, events, derived)
    observe_travel(work.cards.records, slots, events, derived)
    group_slots = _claim_groups(work.crowds.directory, events, events.bin, anywhere)
    observe_crowds(work.crowds.records, group_slots, events, derived)
    _blank_for_bare_dates(events.time, derived)
    return slots


@inlined
def _time_of_day(time: float) -> float:
    return float(time - np.floor(time / DAY) * DAY)


@inlined
def _describe(events: Columns, notes: Records, derived: Floats32, given: Floats) -> None:
    """Fill in what needs no history, and make the other features NaN."""
    notes.view(np.uint8)[:] = 0
    for i, time in enumerate(events.time):
        note = notes[i]
        note["id"], note["card"], note["time"] = events.id[i], events.card[i], time
        note["merchant"], note["currency"] = events.merchant[i], events.currency[i]
        given[i, 0] = events.amount[i]
        for column in range(events.features.shape[1]):
            given[i, column + 1] = events.features[i, column]
        for column in range(_WIDTH):
            derived[i, column] = np.nan
        derived[i, F.hour] = np.floor(_time_of_day(time) / HOUR)
        derived[i, F.declined] = 1 - events.approved[i]
        derived[i, F.remote] = events.remote[i] if events.channel[i] else np.nan


@inlined
def _blank_for_bare_dates(times: Floats, derived: Floats32) -> None:
    """Midnight after midnight is dates without times, which say nothing of minutes or hours."""
    for i, time in enumerate(times):
        if _time_of_day(time) == 0 and not derived[i, F.card_gap_s] % DAY > 0:
            for column in _NEED_TIME_OF_DAY:
                derived[i, column] = np.nan


@short_kernel
def _claim_groups(table: Directory, events: Columns, groups: Keys, scopes: Keys) -> GroupSlots:
    """Within each event's scope: the slots for everyone, for its merchant and for its group."""
    return (
        claim(table, paired(np.full_like(groups, _EVERYONE), scopes, np.uint64(1)), events.now),
        claim(table, paired(events.merchant, scopes, np.uint64(2)), events.now),
        claim(table, paired(groups, scopes, np.uint64(3)), events.now),
    )
