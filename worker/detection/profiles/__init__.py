"""Profiles of a partition's cards, merchants and BINs, and the features that they give."""

import numpy as np

from worker.arrays import Arrays, Floats, Ints, Keys, Records
from worker.detection.features import FEATURES, F, Use
from worker.detection.profiles.amounts import USUAL, borrow_usuals, observe_amounts
from worker.detection.profiles.card import CARD
from worker.detection.profiles.crowds import CROWD, observe_crowds
from worker.detection.profiles.habits import observe_habits, observe_travel
from worker.detection.profiles.memory import remember
from worker.detection.profiles.pace import observe_pace
from worker.detection.rows import Rows
from worker.detection.table import Table, paired
from worker.detection.units import DAY, HOUR
from worker.events.batch import EventBatch

_EVERYONE = np.uint64(0xE7037ED1A0B428DB)
_ROLES = np.array([1, 2, 3], np.uint64) << np.uint64(40)
"""Keeps apart a merchant and a category, or a BIN, that have the same text."""
_NEED_TIME_OF_DAY = [
    column
    for column, feature in enumerate(FEATURES)
    if feature.use is Use.WATCHED or feature.subject.endswith("_burst") or "hour" in feature.name
]


class Profiles:
    def __init__(self, limit: int, idle_s: float) -> None:
        self._tables = {
            "cards": Table(CARD, limit, idle_s),
            "card_amounts": Table(USUAL, limit, idle_s),
            "group_amounts": Table(USUAL, limit, idle_s),
            "crowds": Table(CROWD, limit, idle_s),
        }
        self.cards = self._tables["cards"]

    def observe(
        self, batch: EventBatch, now: Floats, currencies: Records | None
    ) -> tuple[Rows, Ints]:
        """Describe each event by the history before it, and add it. Also gives the cards' slots.

        `currencies` are the deployment's usual amounts, if there is a model to know them.
        """
        rows = Rows.of(batch)
        derived, time, amount, approved = rows.derived, batch.time, batch.amount, batch.approved
        time_of_day = time - np.floor(time / DAY) * DAY
        derived[:, F.hour] = np.floor(time_of_day / HOUR)
        derived[:, F.declined] = 1 - approved
        derived[:, F.remote] = np.where(batch.channel == 0, np.nan, batch.remote)
        self._observe_amounts(batch, now, rows, currencies)
        slots = self.cards.slots(batch.card, now)
        cards = self.cards.records
        observe_pace(cards, slots, time, now, amount, approved, derived)
        habits = batch.merchant, batch.category, batch.country
        observe_habits(cards, slots, amount, *habits, derived)
        observe_travel(cards, slots, time, now, batch.lat, batch.lon, batch.remote, derived)
        crowds = self._tables["crowds"]
        crowd_slots = _group_slots(crowds, batch.merchant, batch.bin, _ROLES, now)
        observe_crowds(crowds.records, crowd_slots, time, now, amount, approved, derived)
        if not time_of_day.all():
            # Midnight after midnight is dates without times, which say nothing of minutes or hours.
            bare_dates = (time_of_day == 0) & ~(derived[:, F.card_gap_s] % DAY > 0)
            derived[np.ix_(bare_dates, _NEED_TIME_OF_DAY)] = np.nan
        return rows, slots

    def remember(self, rows: Rows, card_slots: Ints, event_risk: Floats) -> None:
        remember(self.cards.records, card_slots, event_risk, rows.derived)

    def to_arrays(self) -> Arrays:
        return {name: table.copy() for name, table in self._tables.items()}

    def load(self, arrays: Arrays) -> None:
        for name, table in self._tables.items():
            table.load(arrays[name])

    def _observe_amounts(
        self, batch: EventBatch, now: Floats, rows: Rows, currencies: Records | None
    ) -> None:
        cards, groups = self._tables["card_amounts"], self._tables["group_amounts"]
        card_slots = cards.slots(paired(batch.card, batch.currency), now)
        scopes = batch.currency[:, None] ^ _ROLES
        group_slots = _group_slots(groups, batch.merchant, batch.category, scopes, now)
        if currencies is not None:
            borrow_usuals(groups.records, group_slots, batch.currency, currencies)
        usuals = cards.records, groups.records, card_slots, group_slots
        observe_amounts(*usuals, batch.amount, batch.approved, now, rows.derived)


def _group_slots(table: Table, first: Keys, second: Keys, scopes: Keys, now: Floats) -> Ints:
    """(events, 3): the slots for everyone, and for two groups that each event belongs to."""
    keys = paired(np.column_stack((np.full_like(first, _EVERYONE), first, second)), scopes)
    return table.slots(keys.ravel(), now.repeat(3)).reshape(-1, 3)
