"""The label book: the latest label of each event, and the fraud histories that they give."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Ints, Keys, Records
from worker.detection.features.fraud_history import EventTimes, FraudHistory, write_card_fraud_rate
from worker.detection.features.matrix import Rows
from worker.detection.state import label_entries
from worker.detection.state.label_entries import ENTRY, FORGOTTEN, Entry, combine, removals
from worker.detection.state.markers import Markers
from worker.events.batch import EventBatch
from worker.native.hash_table import ABSENT, Table

_RECENT_VERDICTS = 500
_KEPT_WHEN_FULL = 0.9
_MOST_OVERFLOW = 10


class Label(NamedTuple):
    """An analyst's verdict or a chargeback. Ids are keys, as in an EventBatch; 0 is unknown."""

    id: int
    fraud: bool
    chargeback: bool
    known_at: float
    card: int = 0
    merchant: int = 0
    sent_at: float = math.inf
    """When the label was sent, if that was as soon as it was known.

    It then counts for every record sent after it too, however old the record's event.
    """


LABEL = np.dtype(list(zip(Label._fields, ("u8", "?", "?", "f8", "u8", "u8", "f8"), strict=True)))
Labels = Sequence[Label] | Records
"""Many labels may also come as an array of LABEL."""


class Merged(NamedTuple):
    changed: Keys
    """The events whose entries the other book changed."""
    ahead: bool
    """Our book now holds what the other doesn't."""


class LabelBook:
    """Holds the latest `limit` labels, and sums of the frauds before them.

    Books merge, in any order, to the same contents.
    """

    def __init__(self, limit: int) -> None:
        self.version = 0
        self.markers = Markers()
        self._limit = self._full_at = limit
        self._last_sent = self._settled_through = -math.inf
        self._entries = Table(ENTRY, sys.maxsize)
        self._cards = FraudHistory("card")
        self._merchants = FraudHistory("merchant")

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def ids(self) -> Keys:
        return self._entries.used["key"].copy()

    def get(self, event_id: int) -> Entry | None:
        slot = self._entries.find(np.array([event_id], np.uint64))[0]
        return None if slot == ABSENT else Entry(*self._entries.records[slot].item())

    def holds(self, ids: Keys) -> Bools:
        held: Bools = self._entries.find(ids) != ABSENT
        return held

    def confirms(self, ids: Keys) -> Bools:
        """Return which of these events are labelled as fraud."""
        if not len(self):
            return np.zeros(len(ids), bool)
        slots = self._entries.find(np.ascontiguousarray(ids))
        confirmed: Bools = (slots != ABSENT) & self._entries.records["fraud"][slots]
        return confirmed

    def entries(self, ids: Keys) -> Records:
        """Return the entries of these events, which the book must hold."""
        return self._entries.records.take(self._entries.find(ids.copy()))

    def is_settled(self, ids: Keys) -> Bools:
        """Return which of these held labels are as old as those that the book has dropped."""
        settled: Bools = self.entries(ids)["touched"] <= self._settled_through
        return settled

    def add(self, labels: Labels) -> tuple[Keys, Ints]:
        """Add labels in order. Returns their events' ids, and their places in OUTCOMES.

        A forgotten card's label counts only if it is later than the marker. Even then it may be of
        an earlier event, so it is kept without the card, which only its event can give it.
        """
        entries = _as_entries(np.asarray(labels, LABEL))
        ids, kept = entries["key"].copy(), np.ones(len(entries), bool)
        if len(self.markers):
            forgotten_at = self.markers.forgotten_at(entries["card"])
            entries["card"] *= forgotten_at == -np.inf
            entries = entries.compress(kept := entries["touched"] > forgotten_at)
        outcomes = np.full(len(ids), FORGOTTEN)
        outcomes[kept] = self._combine(entries, win_ties=True)[0]
        return ids, outcomes

    def forget(self, times: Mapping[int, float]) -> None:
        """Add these markers, by card, and erase what the book holds of their cards' past."""
        if (markers := self.markers.merged(times)) is not self.markers:
            self.markers = markers
            self.version += 1
            self.erase_forgotten()

    def erase_forgotten(self) -> None:
        if (gone := _are_forgotten(self._entries.used, self.markers)).any():
            self._drop(gone)
            self.version += 1
        settled = self._cards.settled
        if (gone := _sums_are_forgotten(settled.used, self.markers)).any():
            settled.load(settled.used.compress(~gone))

    def locate(self, rows: Rows) -> None:
        """Record the card, merchant and time of these events in their labels' entries."""
        slots = self._entries.find(rows.meta["id"].copy())
        located, changes = label_entries.locate(
            self._entries.records, slots, rows.meta, rows.built_in, self._settled_through
        )
        self._change_histories(changes)
        self.version += located

    def write_features(self, batch: EventBatch, rows: Rows) -> None:
        """Write each event's fraud-history features, from the labels that count for it."""
        if len(self) or self._settled_through > -math.inf:
            events = EventTimes(batch.id, batch.time, _arrivals(batch), self.holds(batch.id))
            self._cards.write_features(batch.card, events, rows.built_in)
            write_card_fraud_rate(rows.built_in)
            self._merchants.write_features(batch.merchant, events, rows.built_in)

    def any_sent_after(self, time: float) -> bool:
        """Whether an event of this time needs its record's arrival time to see every fraud."""
        return self._last_sent > time

    def count_ready(self, batch: EventBatch) -> int:
        """Count the leading events whose features can be computed in one piece.

        A label that came before its event gets the card and merchant from it. So that event must be
        scored before the first one that the label counts for.
        """
        slots = self._entries.find(batch.id)
        if not len(rows := (slots != ABSENT).nonzero()[0]):
            return len(batch)
        entries = self._entries.records[slots[rows]]
        if not (early := entries["fraud"] & np.isnan(entries["time"])).any():
            return len(batch)
        must_wait = np.zeros(len(batch), bool)
        for field, times in (("counts_from", batch.time), ("sent_at", _arrivals(batch))):
            due = np.full(len(batch) + 1, np.inf)
            due[rows[early] + 1] = entries[field][early]
            must_wait |= times >= np.minimum.accumulate(due[:-1])
        return int(must_wait.argmax()) if must_wait.any() else len(batch)

    def precision(self) -> float | None:
        """Return the share of fraud among analysts' latest verdicts on flagged events."""
        entries = self._entries.used
        at = np.flatnonzero(entries["flagged"] & ~entries["chargeback"])
        if len(at) > _RECENT_VERDICTS:
            at = at[np.argpartition(-entries["touched"][at], _RECENT_VERDICTS)[:_RECENT_VERDICTS]]
        return float(entries["fraud"][at].mean()) if len(at) else None

    def to_arrays(self) -> Arrays:
        return {
            "entries": self._entries.copy(),
            "settled_cards": self._cards.settled.copy(),
            "settled_merchants": self._merchants.settled.copy(),
            "settled_through": np.array([self._settled_through]),
        }

    def merge(self, arrays: Arrays) -> Merged:
        """Merge another book into this one. On a tie our own label wins."""
        stored_size, arrays = _size(arrays), without_forgotten(arrays, self.markers)
        if (through := float(arrays["settled_through"][0])) > self._settled_through:
            self._cards.settled.load(arrays["settled_cards"])
            self._merchants.settled.load(arrays["settled_merchants"])
            self._drop(self._entries.used["touched"] <= through)
            self._settled_through = through
            self.version += 1
        theirs = arrays["entries"].compress(arrays["entries"]["touched"] > self._settled_through)
        _, changed, differs = self._combine(theirs, win_ties=False)
        in_both, ours = (
            np.count_nonzero(it["touched"] > self._settled_through)
            for it in (theirs, self._entries.used)
        )
        has_more = in_both < ours or through < self._settled_through
        ahead = differs.any() or has_more or _size(arrays) < stored_size
        return Merged(theirs["key"][changed], bool(ahead))

    def _combine(self, entries: Records, *, win_ties: bool) -> tuple[Ints, Bools, Bools]:
        table, count, ids = self._entries, len(self), entries["key"].copy()
        slots = table.find(ids)
        if len(new := (slots == ABSENT).nonzero()[0]):  # Claiming a held one would change its time.
            slots[new] = table.slots(ids[new], np.zeros(len(new)))
        outcomes, changed, differs, changes = combine(
            table.records, count, slots, entries, win_ties, self._settled_through
        )
        self._change_histories(changes)
        self.version += int(np.count_nonzero(changed))
        if len(self) > self._full_at:
            self._settle_oldest()
        return outcomes, changed, differs

    def _change_histories(self, changes: Records) -> None:
        if len(changes):
            self._cards.change(changes)
            self._merchants.change(changes)
            if len(sent := changes["counts_from"][changes["sent_at"] < np.inf]):
                self._last_sent = max(self._last_sent, float(sent.max()))

    def _settle_oldest(self) -> None:
        entries = self._entries.used
        known, kept = entries["touched"].copy(), math.ceil(self._limit * _KEPT_WHEN_FULL)
        first_kept = np.partition(known, -kept)[-kept]
        # A file's labels may share one time. Splitting them would take the rest for settled.
        splits = len(self) > _MOST_OVERFLOW * self._limit
        through = float(first_kept if splits else known[known < first_kept].max(initial=-np.inf))
        frauds = self._drop(known <= max(through, self._settled_through))
        self._cards.settle(frauds, through)
        self._merchants.settle(frauds, through)
        self._settled_through = max(through, self._settled_through)
        self._full_at = max(self._limit, int(len(self) / _KEPT_WHEN_FULL))

    def _drop(self, gone: Bools) -> Records:
        """Drop these entries, and return the frauds that this takes out of the histories."""
        entries = self._entries.used
        self._change_histories(frauds := removals(entries.compress(gone), self._settled_through))
        self._entries.load(entries.compress(~gone))
        return frauds


def _as_entries(labels: Records) -> Records:
    entries = np.zeros(len(labels), ENTRY)
    entries["key"], entries["time"] = labels["id"], np.nan
    entries["touched"] = entries["counts_from"] = labels["known_at"]
    entries["chargeback"] = entries["charged_back"] = labels["chargeback"]
    for field in ("fraud", "card", "merchant", "sent_at"):
        entries[field] = labels[field]
    return entries


def without_forgotten(book: Arrays, markers: Markers) -> Arrays:
    """Leave the past of forgotten cards out of a stored book."""
    if not len(markers):
        return book
    entries, settled = book["entries"], book["settled_cards"]
    return book | {
        "entries": entries.compress(~_are_forgotten(entries, markers)),
        "settled_cards": settled.compress(~_sums_are_forgotten(settled, markers)),
    }


def _are_forgotten(entries: Records, markers: Markers) -> Bools:
    at = markers.forgotten_at(entries["card"])
    is_since: Bools = (entries["time"] > at) & (entries["counts_from"] > at)
    return (at > -np.inf) & ~is_since


def _sums_are_forgotten(settled: Records, markers: Markers) -> Bools:
    earliest = np.minimum(settled["first"], settled["counts_from"])
    is_past: Bools = earliest <= markers.forgotten_at(settled["key"])
    return is_past


def _size(book: Arrays) -> int:
    return len(book["entries"]) + len(book["settled_cards"])


def _arrivals(batch: EventBatch) -> Floats:
    return np.full(len(batch.id), -np.inf) if batch.arrived is None else batch.arrived
