"""Which of the user's features get a column in a partition's stored rows.

A column costs memory in every stored row, however few events have a value for it. So when records
name their own features, the columns are bounded by what an average event brings, and the commonest
names get them. Every feature of an event is still in its alert, and open to rules.
"""

import math

import numpy as np

from worker.detection.rows import Rows
from worker.detection.scaling import LEAST_VALUES

_FREE_COLUMNS = 32
_COLUMNS_PER_VALUE = 4
"""Beyond the free ones, for each value that an average event has."""
_SPAN_EVENTS = 100_000
"""Counts fade over this many events."""
_MOST_COUNTED = 2048


class KeptFeatures:
    def __init__(self) -> None:
        self.names: tuple[str, ...] = ("amount",)
        self._values: dict[str, float] = {}
        self._events = 0.0

    def restore(self, recent: Rows) -> None:
        """Start from the columns and values of a snapshot's recent events."""
        self.names, self._values = recent.given_names, dict.fromkeys(recent.given_names[1:], 0.0)
        self._count(recent)

    def observe(self, rows: Rows) -> bool:
        """Count the values of each feature in these rows. True if that has changed `names`."""
        if not len(rows) or (len(rows.given_names) == 1 and not self._values):
            return False
        self._count(rows)
        wanted = set(self._commonest())
        if wanted == set(self.names[1:]):
            return False
        self.names = ("amount", *sorted(wanted))
        return True

    def _count(self, rows: Rows) -> None:
        fading = math.exp(-len(rows) / _SPAN_EVENTS)
        counts = {name: count * fading for name, count in self._values.items()}
        present = len(rows) - np.count_nonzero(np.isnan(rows.given), axis=0)
        for name, count in zip(rows.given_names[1:], present[1:].tolist(), strict=True):
            if count:
                counts[name] = counts.get(name, 0) + count
        ranked = sorted(counts, key=counts.__getitem__, reverse=True)[:_MOST_COUNTED]
        self._values = {name: counts[name] for name in ranked}
        self._events = self._events * fading + len(rows)

    def _commonest(self) -> list[str]:
        """All the names if they fit. Otherwise those with enough values to learn from."""
        counts = list(self._values.values())
        room = _FREE_COLUMNS + int(_COLUMNS_PER_VALUE * sum(counts) / self._events)
        if len(counts) <= room:
            return list(self._values)
        # Names that tie with the first one left out came with it, and go with it.
        least = max(counts[room], LEAST_VALUES)
        return [name for name, count in self._values.items() if count > least]
