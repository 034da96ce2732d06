"""Which of the user's features get a column in a partition's stored rows.

A column costs memory in every stored row, however few events have a value for it. So when records
name their own features, the columns are bounded by what an average event brings, and the commonest
names get them. Every feature of an event is still in its alert, and open to rules.
"""

import math

import numpy as np

from worker.arrays import Floats
from worker.detection.scoring.scaling import LEAST_VALUES

_FREE_COLUMNS = 32
_COLUMNS_PER_VALUE = 4
"""Columns beyond the free ones, for each value that an average event has."""
_SPAN_EVENTS = 100_000
"""Counts fade over this many events."""
_MOST_COUNTED = 2048


class KeptFeatures:
    def __init__(self) -> None:
        self.names: tuple[str, ...] = ()
        self._values: dict[str, float] = {}
        self._events = 0.0

    @property
    def is_counting(self) -> bool:
        return bool(self._values)

    def restore(self, names: tuple[str, ...], values: Floats) -> None:
        """Start from the columns of a snapshot's recent events, empty ones included."""
        self.names, self._values = names, dict.fromkeys(names, 0.0)
        self._count(names, values)

    def observe(self, names: tuple[str, ...], values: Floats) -> bool:
        """Count the values in (events, names). True if the set of kept names has changed."""
        if not len(values) or not (names or self._values):
            return False
        self._count(names, values)
        wanted = set(self._commonest())
        if wanted == set(self.names):
            return False
        self.names = tuple(sorted(wanted))
        return True

    def _count(self, names: tuple[str, ...], values: Floats) -> None:
        fading = math.exp(-len(values) / _SPAN_EVENTS)
        counts = {name: count * fading for name, count in self._values.items()}
        present = len(values) - np.count_nonzero(np.isnan(values), axis=0)
        for name, count in zip(names, present.tolist(), strict=True):
            if count:
                counts[name] = counts.get(name, 0) + count
        ranked = sorted(counts, key=counts.__getitem__, reverse=True)[:_MOST_COUNTED]
        self._values = {name: counts[name] for name in ranked}
        self._events = self._events * fading + len(values)

    def _commonest(self) -> list[str]:
        """Return all the names if they fit, or else the commonest that have enough values."""
        counts = list(self._values.values())
        room = _FREE_COLUMNS + int(_COLUMNS_PER_VALUE * sum(counts) / self._events)
        if len(counts) <= room:
            return list(self._values)
        # Names that tie with the first one left out probably came in the same records: drop all.
        least = max(counts[room], LEAST_VALUES)
        return [name for name, count in self._values.items() if count > least]
