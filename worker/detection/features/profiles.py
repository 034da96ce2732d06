"""The profiles of a partition's cards."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from worker.arrays import Arrays, Floats, Ints, Keys, Records
from worker.detection.features.amounts import CARD_AMOUNTS
from worker.detection.features.card_profile import CARD, CARD_ENTITIES
from worker.events.mapping.hashing import key_of
from worker.native.hash_table import Table, locate, paired

RECORD_TYPES = {"cards": CARD, "card_amounts": CARD_AMOUNTS, "card_entities": CARD_ENTITIES}
"""A card has one record, one for each of its currencies, and one for each declared entity."""
_ROWS = slice(0, 1), slice(1, 2), slice(2, None)
"""Each table's rows in the result of `profile_keys`."""


@cache
def salt(field: str) -> np.uint64:
    """Return what is mixed into the keys of a declared field, to keep them apart from others'."""
    return np.uint64(key_of(field))


def salted(keys: Keys, field: str) -> Keys:
    return paired(keys, np.full_like(keys, salt(field)), np.uint64(0))


def profile_keys(cards: Keys, currencies: Keys, entities: dict[str, Keys]) -> Keys:
    """Return (records, events): the key of each record that an event has, or 0."""
    known = (salted(cards * (keys != 0), field) for field, keys in entities.items())
    return np.array([cards, paired(cards, currencies, np.uint64(0)), *known])


def owners(name: str, records: Records) -> Keys:
    """Return the card of each record of a table, or 0 if it doesn't say."""
    return records["key" if name == "cards" else "card"]


def forget_cards(tables: dict[str, Table], cards: Keys) -> None:
    """Delete every record of these cards, and any that doesn't say whose it is."""
    for name, table in tables.items():
        if (gone := np.isin(owners(name, table.used), np.append(cards, np.uint64(0)))).any():
            table.load(table.used[~gone])


class Profiles:
    def __init__(self, limit: int, idle_s: float, entity_count: int) -> None:
        limits = limit, limit, limit * max(entity_count, 1)
        self.tables = {
            name: Table(kind, most, idle_s)
            for (name, kind), most in zip(RECORD_TYPES.items(), limits, strict=True)
        }
        self._known = dict.fromkeys(self.tables, 0)

    def locate(self, keys: Keys, elapsed: Floats) -> Sequence[Ints]:
        """Return the address of the record of each of `profile_keys`, adding those that are new."""
        addresses = []
        for (name, table), rows in zip(self.tables.items(), _ROWS, strict=True):
            if len(own := keys[rows]):
                directory = table.opened(own.size, elapsed).directory
                self._known[name] = len(table)
                addresses += [locate(directory, row, elapsed) for row in own]
        return addresses

    def added(self, name: str) -> Records:
        """Return a view of the records that the last `locate` added to a table."""
        return self.tables[name].used[self._known[name] :]

    def found(self, keys: Keys) -> Arrays:
        """Copy the records of these `profile_keys`."""
        tables = zip(self.tables.items(), _ROWS, strict=True)
        return {name: table.having(np.unique(keys[rows])) for (name, table), rows in tables}

    def forget(self, cards: Keys) -> None:
        forget_cards(self.tables, cards)

    def to_arrays(self) -> Arrays:
        return {name: table.copy() for name, table in self.tables.items()}

    def load(self, arrays: Arrays) -> None:
        for name, table in self.tables.items():
            table.load(arrays[name])
