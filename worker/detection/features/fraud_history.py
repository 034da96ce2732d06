"""Confirmed fraud on each card and merchant, as features for the whole deployment.

An event sees only the frauds that were known by its time, or whose labels were sent before its own
record was. So its features don't depend on how far the worker is behind.

Frauds are listed one by one while the label book holds them, since a label can be corrected. Older
ones are settled: added up in one record for each card and merchant.
"""

import math
import sys
from typing import Any, Literal, NamedTuple

import numpy as np

from worker.arrays import Bools, Floats, Floats32, Ints, Keys, Records, lazy_zeros
from worker.detection.features.catalog import NAMES, F
from worker.detection.features.matrix import rounded
from worker.native.hash_table import ABSENT, Table, record
from worker.native.jit import inlined, kernel, short_kernel
from worker.times import DAY, WEEK

_SPAN_S = 2 * WEEK
"""Frauds fade over this span, and a gap this long ends a run of them."""
_SPARE_FRAUDS = 4096
Sums = tuple[float, float, float, float]


class EventTimes(NamedTuple):
    """The columns of a batch that decide which frauds each event sees."""

    id: Keys
    time: Floats
    arrived: Floats
    labelled: Bools


class FraudColumns(NamedTuple):
    """The columns of the four features that one kind of entity has."""

    frauds: int
    quiet_frauds: int
    last_fraud_days: int
    first_fraud_days: int


_FRAUD = [("time", "f8"), ("id", "u8"), ("counts_from", "f8"), ("sent_at", "f8"), ("quiet", "?")]
CHANGE = np.dtype([*_FRAUD, ("counts", "?"), ("card", "u8"), ("merchant", "u8")], align=True)
"""A confirmed fraud that now counts, or no longer does. The rest is as in its label's entry."""
_SUMMARY = record(
    # Where the entity's frauds are listed, and the latest `counts_from` and `sent_at` among them.
    *(("start", "i8"), ("stop", "i8"), ("counts_from", "f8"), ("sent_at", "f8")),
    # The result of `_sum_up` over all of them.
    *(("frauds", "f8"), ("quiet", "f8"), ("last", "f8"), ("first", "f8")),
)

SETTLED = record(
    *((name, "f8") for name in ("counts_from", "sent_at", "frauds", "quiet", "last", "first"))
)
_SETTLED_FOR_S = 6 * _SPAN_S
"""By then a fraud has faded to a four-hundredth."""


class FraudHistory:
    """The confirmed frauds of each card, or of each merchant."""

    def __init__(self, entity: Literal["card", "merchant"]) -> None:
        columns = (NAMES.index(f"{entity}_{name}") for name in FraudColumns._fields)
        self._columns = FraudColumns(*columns)
        self._entity = entity
        self._summaries = Table(_SUMMARY, sys.maxsize)
        self._listed, self._filled = np.zeros(0, CHANGE), 0
        self.settled = Table(SETTLED, sys.maxsize)

    def change(self, changes: Records) -> None:
        """Apply these changes in order. Each entity's frauds are listed anew, latest first."""
        entities = changes[self._entity]
        order = np.lexsort((~changes["id"], -changes["time"], entities))
        changes, entities = changes.take(order), entities[order]
        while True:
            slots = self._summaries.slots(entities, np.zeros(len(entities)))
            filled = _relist(self._summaries.records, slots, changes, self._listed, self._filled)
            if filled <= len(self._listed):
                self._filled = filled
                return
            self._make_room(filled - self._filled)

    def settle(self, frauds: Records, through: float) -> None:
        """Add removed frauds, which were known by the time `through`, to their entities' sums."""
        used = self.settled.used
        if not (current := used["counts_from"] > through - _SETTLED_FOR_S).all():
            self.settled.load(used.compress(current))
        frauds = frauds.take(np.argsort(frauds["time"], kind="stable"))
        slots = self.settled.slots(frauds[self._entity].copy(), np.zeros(len(frauds)))
        _settle(self.settled.records, slots, frauds)

    def write_features(self, entities: Keys, events: EventTimes, built_in: Floats32) -> None:
        """Write the features of events whose entity had a confirmed fraud by then."""
        if len(self._summaries) or len(self.settled):
            held = self._summaries.records, self._summaries.find(entities), self._listed
            settled = self.settled.records, self.settled.find(entities)
            _write_features(*held, *settled, events, built_in, self._columns)

    def _make_room(self, count: int) -> None:
        """Drop the list's outdated parts and the entities that have no fraud, and lengthen it."""
        summaries = self._summaries.used
        summaries = summaries.compress(summaries["stop"] > summaries["start"])
        counts = summaries["stop"] - summaries["start"]
        stops, self._filled = counts.cumsum(), int(counts.sum())
        kept = np.repeat(summaries["stop"] - stops, counts) + np.arange(self._filled)
        listed = lazy_zeros((2 * (self._filled + count) + _SPARE_FRAUDS,), CHANGE)
        self._listed.take(kept, out=listed[: self._filled], mode="clip")
        self._listed = listed
        summaries["start"], summaries["stop"] = stops - counts, stops
        self._summaries.load(summaries)


@short_kernel
def write_card_fraud_rate(built_in: Floats32) -> None:
    for row in built_in:
        if row[F.card_frauds] > 0:
            row[F.card_fraud_rate] = rounded(row[F.card_frauds] / (row[F.card_events_month] + 5))


@inlined
def _is_visible(frauds: Any, time: float, arrived: float) -> bool:
    """Whether a fraud, or every fraud of a summary, was known to an event."""
    return bool(time >= frauds["counts_from"] or arrived >= frauds["sent_at"])


@inlined
def _sum_up(latest_first: Records, event_id: np.uint64, time: float, arrived: float) -> Sums:
    """Sum up the frauds that an event sees, which never include itself.

    Returns the faded counts of all and of quiet frauds as of the latest fraud, that fraud's time,
    and the time at which its run began.
    """
    frauds = quiet = last = first = 0.0
    for fraud in latest_first:
        if fraud["id"] == event_id or not _is_visible(fraud, time, arrived):
            continue
        if frauds == 0:
            last = first = fraud["time"]
        weight = math.exp((fraud["time"] - last) / _SPAN_S)
        frauds += weight
        quiet += weight * fraud["quiet"]
        first = fraud["time"] if first - fraud["time"] < _SPAN_S else first
    return frauds, quiet, last, first


@short_kernel
def _relist(summaries: Records, slots: Ints, changes: Records, listed: Records, filled: int) -> int:
    """Merge sorted changes with their entities' frauds, into new parts of the list from `filled`.

    Returns where those end. If that may be past the list's end, it changes nothing.
    """
    needed = filled + len(slots)
    for i, slot in enumerate(slots):
        if slot != ABSENT and (i == 0 or slot != slots[i - 1]):
            needed += summaries[slot]["stop"] - summaries[slot]["start"]
    if needed > len(listed):
        return needed
    first = 0
    for i, slot in enumerate(slots):
        if i + 1 == len(slots) or slot != slots[i + 1]:
            if slot != ABSENT:
                filled = _merge(summaries[slot], changes[first : i + 1], listed, filled)
                _complete(summaries[slot], listed)
            first = i + 1
    return filled


@inlined
def _merge(summary: Any, changes: Records, listed: Records, filled: int) -> int:
    at, stop, start = summary["start"], summary["stop"], filled
    for change in changes:
        while at < stop and not _is_later(change, listed[at]):
            listed[filled] = listed[at]
            at, filled = at + 1, filled + 1
        if filled > start and listed[filled - 1]["id"] == change["id"]:
            filled -= listed[filled - 1]["time"] == change["time"]
        if change["counts"]:
            listed[filled] = change
            filled += 1
    for rest in range(at, stop):
        listed[filled] = listed[rest]
        filled += 1
    summary["start"], summary["stop"] = start, filled
    return filled


@inlined
def _is_later(one: Any, other: Any) -> bool:
    is_tied = one["time"] == other["time"]
    return bool(one["id"] > other["id"] if is_tied else one["time"] > other["time"])


@inlined
def _complete(it: Any, listed: Records) -> None:
    """Compute a summary from all its listed frauds."""
    frauds = listed[it["start"] : it["stop"]]
    sums = _sum_up(frauds, np.uint64(0), np.inf, np.inf)
    it["frauds"], it["quiet"], it["last"], it["first"] = sums
    it["counts_from"] = it["sent_at"] = -np.inf
    for fraud in frauds:
        it["counts_from"] = max(it["counts_from"], fraud["counts_from"])
        it["sent_at"] = max(it["sent_at"], fraud["sent_at"])


@short_kernel
def _with_settled(sums: Sums, settled: Any) -> Sums:
    """Add an entity's settled frauds to a result of `_sum_up`."""
    frauds, quiet, last, first = sums
    if settled["frauds"] == 0:
        return sums
    if frauds == 0:
        last = first = settled["last"]
    latest = max(last, settled["last"])
    new, old = math.exp((last - latest) / _SPAN_S), math.exp((settled["last"] - latest) / _SPAN_S)
    if first - settled["last"] < _SPAN_S:
        first = min(first, settled["first"])
    return (
        new * frauds + old * settled["frauds"],
        new * quiet + old * settled["quiet"],
        latest,
        first,
    )


@short_kernel
def _settle(settled: Records, slots: Ints, frauds: Records) -> None:
    for i, fraud in enumerate(frauds):
        if slots[i] != ABSENT:
            it = settled[slots[i]]
            sums = _with_settled((1.0, 1.0 * fraud["quiet"], fraud["time"], fraud["time"]), it)
            it["frauds"], it["quiet"], it["last"], it["first"] = sums
            it["counts_from"] = max(it["counts_from"], fraud["counts_from"])
            it["sent_at"] = max(it["sent_at"], fraud["sent_at"])


@short_kernel
def _visible_sums(it: Any, listed: Records, events: EventTimes, i: int) -> Sums:
    """Return `_sum_up` for event `i`, from the summary if the event sees every fraud in it."""
    if _is_visible(it, events.time[i], events.arrived[i]) and not events.labelled[i]:
        return it["frauds"], it["quiet"], it["last"], it["first"]
    frauds = listed[it["start"] : it["stop"]]
    return _sum_up(frauds, events.id[i], events.time[i], events.arrived[i])


@kernel
def _write_features(
    summaries: Records,
    slots: Ints,
    listed: Records,
    settled: Records,
    settled_slots: Ints,
    events: EventTimes,
    built_in: Floats32,
    columns: FraudColumns,
) -> None:
    for i, slot in enumerate(slots):
        sums = 0.0, 0.0, 0.0, 0.0
        if slot != ABSENT:
            sums = _visible_sums(summaries[slot], listed, events, i)
        if settled_slots[i] != ABSENT:
            older = settled[settled_slots[i]]
            if _is_visible(older, events.time[i], events.arrived[i]):
                sums = _with_settled(sums, older)
        frauds, quiet, last, first = sums
        if frauds == 0:
            continue
        since_last_s = max(events.time[i] - last, 0.0)
        fading = math.exp(-since_last_s / _SPAN_S)
        built_in[i, columns.frauds] = rounded(frauds * fading)
        built_in[i, columns.quiet_frauds] = rounded(quiet * fading)
        built_in[i, columns.last_fraud_days] = rounded(since_last_s / DAY)
        built_in[i, columns.first_fraud_days] = rounded((since_last_s + last - first) / DAY)
