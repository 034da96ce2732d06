"""The markers of forgotten cards, which keep their past out of replays and restored backups."""

import sys
import zlib
from collections.abc import Mapping
from typing import Self

import numpy as np

from worker.arrays import Arrays, Floats, Keys
from worker.native.hash_table import ABSENT, Table, record

_MARKER = record()


class Markers:
    """When each forgotten card was last forgotten, by the wall clock. It never changes.

    No two markers have the same time, so state can list those that it has had by their times alone.
    """

    def __init__(self, times: Mapping[int, float] | None = None) -> None:
        self.by_card = dict(times or {})
        records = np.array(sorted(self.by_card.items(), key=lambda it: it[1]), _MARKER)
        self.cards: Keys = records["key"].copy()
        self.times: Floats = records["touched"].copy()
        self._table = Table(_MARKER, sys.maxsize)
        self._table.load(records)

    def __len__(self) -> int:
        return len(self.cards)

    def forgotten_at(self, cards: Keys) -> Floats:
        """Return when each card was forgotten, or −∞."""
        slots = self._table.find(cards.copy())
        return np.where(slots == ABSENT, -np.inf, self._table.records["touched"][slots])

    def merged(self, others: Mapping[int, float]) -> Self:
        """Return the markers of both. That is this very object if the others add nothing."""
        new = {card: at for card, at in others.items() if at > self.by_card.get(card, -np.inf)}
        return type(self)(self.by_card | new) if new else self

    def to_arrays(self) -> Arrays:
        return {"cards": self.cards, "times": self.times}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(dict(zip(arrays["cards"].tolist(), arrays["times"].tolist(), strict=True)))


def stamp_of(times: Floats) -> int:
    """Hash the times of some markers, for a stored value to say that it has had them. 0 is none."""
    return zlib.crc32(times.tobytes())
