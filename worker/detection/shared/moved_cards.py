"""Carry a card's profile to its new partition after partitions are added.

Nobody here knows the producers' partitioner. So when a partition meets a card for the first time,
it looks for the card's records in the worker's other partitions, and among those of other workers.
"""

import sys
from collections.abc import Sequence
from typing import Self

import numpy as np

from worker.arrays import Arrays, Keys, Records
from worker.detection.features.profiles import RECORD_TYPES, Profiles, forget_cards, owners
from worker.detection.state.markers import Markers
from worker.native.hash_table import ABSENT, Table


class MovedCards:
    def __init__(self, *, sends: bool = False) -> None:
        self.tables = {name: Table(kind, sys.maxsize) for name, kind in RECORD_TYPES.items()}
        """Records from partitions that other workers may hold."""
        self.is_settling = True
        """Cards may still be moving, so `tables` may lack their latest events."""
        self._sends = sends
        self._changes: list[Arrays] = []
        self._markers = Markers()

    def note(self, profiles: Profiles, keys: Keys) -> None:
        """Keep a copy of the records of these `profile_keys`, if other workers need them."""
        if self._sends and self.is_settling:
            self._changes.append(profiles.found(keys))

    def take_changes(self) -> Arrays:
        changes, self._changes = self._changes, []
        return {
            name: np.concatenate([it[name] for it in changes], dtype=kind)
            for name, kind in RECORD_TYPES.items()
            if changes
        }

    def replace_with(self, loaded: Self) -> None:
        """Take the tables of `loaded`, and while cards are moving, keep our later records."""
        if self.is_settling:
            loaded.add({name: table.used for name, table in self.tables.items()})
        self.tables = loaded.tables
        self.drop(self._markers.cards)

    def drop(self, cards: Keys) -> None:
        forget_cards(self.tables, cards)

    def add(self, profiles: Arrays) -> None:
        """Take in the records of some partition. Of two with one key, the later touched stays."""
        for name, table in self.tables.items():
            if len(records := profiles[name]):
                keys, touched = records["key"].copy(), records["touched"].copy()
                slots = table.find(keys)
                is_later = (slots == ABSENT) | (touched >= table.records["touched"][slots])
                is_later &= self._markers.forgotten_at(owners(name, records)) == -np.inf
                slots = table.slots(keys[is_later], touched[is_later])
                table.records[slots] = records[is_later]

    def forget(self, markers: Markers) -> None:
        if markers is not self._markers:
            self._markers = markers
            self.drop(markers.cards)

    def fill(self, located: Sequence[Profiles], held: Sequence[Profiles]) -> None:
        """Fill in the records that `located` have just added, from those `held` or from others'."""
        held = held if self.is_settling else ()
        for name, foreign in self.tables.items():
            blanks = [added for profiles in located if len(added := profiles.added(name))]
            if not blanks:
                continue
            keys = np.concatenate([added["key"] for added in blanks])
            latest = _latest([foreign, *(profiles.tables[name] for profiles in held)], keys)
            for added, found in zip(
                blanks, np.split(latest, np.cumsum([*map(len, blanks)])), strict=False
            ):
                found["touched"] = added["touched"]
                np.copyto(added, found, where=found["key"] != 0)


def _latest(tables: Sequence[Table], keys: Keys) -> Records:
    """Return the latest touched record of each key that isn't blank, or one of zeros."""
    latest = np.zeros(len(keys), tables[0].records.dtype)
    latest["touched"] = -np.inf
    for table in tables:
        slots = table.find(keys)
        if len(at := np.flatnonzero(slots != ABSENT)):
            found = table.records.take(slots[at])
            is_filled = found.view(np.uint64).reshape(len(at), -1)[:, 2:].any(axis=1)
            is_later = is_filled & (found["touched"] > latest["touched"][at])
            latest[at[is_later]] = found[is_later]
    return latest
