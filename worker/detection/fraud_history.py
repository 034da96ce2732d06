"""Confirmed fraud on each card and merchant, as features for the whole deployment."""

import math
import sys
from collections import defaultdict

import numpy as np

from worker.arrays import Floats, Floats32, Ints, Keys, Records
from worker.compiled import kernel
from worker.detection.features import F
from worker.detection.rows import rounded
from worker.detection.table import ABSENT, Table, record
from worker.detection.units import DAY, WEEK

_SUMMARY = record(("frauds", "f8"), ("quiet", "f8"), ("last", "f8"), ("first", "f8"))
_SPAN_S = 2 * WEEK
"""Frauds fade over this span, and a gap this long ends a run of them."""


class FraudHistory:
    """The frauds of one kind of entity. Its four features start at column `first_feature`."""

    def __init__(self, first_feature: int) -> None:
        self._first_feature = first_feature
        self._frauds: defaultdict[int, dict[int, tuple[float, bool]]] = defaultdict(dict)
        self._changed: set[int] = set()
        self._summaries = Table(_SUMMARY, sys.maxsize)

    def add(self, entity: int, event_id: int, time: float, quiet: bool) -> None:
        if entity:
            self._frauds[entity][event_id] = time, quiet
            self._changed.add(entity)

    def remove(self, entity: int, event_id: int) -> None:
        if entity:
            del self._frauds[entity][event_id]
            self._changed.add(entity)

    def describe(self, entities: Keys, times: Floats, derived: Floats32) -> None:
        """Fill in the features of events whose entity has a confirmed fraud."""
        if self._changed:
            self._summarise()
        if len(self._summaries):
            slots = self._summaries.find(entities)
            _describe(self._summaries.records, slots, times, derived, self._first_feature)

    def _summarise(self) -> None:
        entities = list(self._changed)
        self._changed.clear()
        slots = self._summaries.slots(np.array(entities, np.uint64), np.zeros(len(entities)))
        for entity, slot in zip(entities, slots.tolist(), strict=True):
            summary = _summary(sorted(self._frauds[entity].values(), reverse=True))
            self._summaries.records[slot] = (entity, 0.0, *summary)
            if not self._frauds[entity]:
                del self._frauds[entity]
        if len(self._summaries) > 2 * len(self._frauds):
            summaries = self._summaries.used
            self._summaries.load(summaries[summaries["frauds"] > 0])


def _summary(latest_first: list[tuple[float, bool]]) -> tuple[float, float, float, float]:
    """The faded counts as of the latest fraud, its time, and the time at which its run began."""
    frauds = quiet = 0.0
    last = first = latest_first[0][0] if latest_first else 0.0
    for time, was_quiet in latest_first:
        weight = math.exp((time - last) / _SPAN_S)
        frauds += weight
        quiet += weight * was_quiet
        first = time if first - time < _SPAN_S else first
    return frauds, quiet, last, first


@kernel
def _describe(summaries: Records, slots: Ints, times: Floats, derived: Floats32, at: int) -> None:
    for i, slot in enumerate(slots):
        if slot == ABSENT or summaries[slot]["frauds"] == 0:
            continue
        summary = summaries[slot]
        since_last_s = max(times[i] - summary["last"], 0.0)
        fading = math.exp(-since_last_s / _SPAN_S)
        derived[i, at] = rounded(summary["frauds"] * fading)
        derived[i, at + 1] = rounded(summary["quiet"] * fading)
        derived[i, at + 2] = rounded(since_last_s / DAY)
        derived[i, at + 3] = rounded((since_last_s + summary["last"] - summary["first"]) / DAY)


def forget_fraud_history(derived: Floats32) -> None:
    """Blank the features that come from labels."""
    derived[:, F.card_frauds : F.merchant_first_fraud_days + 1] = np.nan
