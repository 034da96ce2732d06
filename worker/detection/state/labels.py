"""The label book: the latest label of each event, and the fraud histories that they give."""

import math
import sys
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Keys, Records
from worker.detection.features.catalog import F
from worker.detection.features.fraud_history import (
    EventTimes,
    Fraud,
    FraudHistory,
    write_card_fraud_rate,
)
from worker.detection.features.matrix import Rows
from worker.detection.state.markers import Markers
from worker.events.batch import EventBatch
from worker.native.hash_table import ABSENT, Table, record

_RECENT_VERDICTS = 500
_QUIET_RISK = 2.0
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


class Entry(NamedTuple):
    """A label, with what is known of its event. `time` is NaN until the event is found."""

    id: int
    known_at: float
    fraud: bool
    chargeback: bool
    card: int
    merchant: int
    time: float = math.nan
    quiet: bool = False
    """The event looked ordinary when it was scored."""
    flagged: bool = False
    counts_from: float = math.inf
    """When the current label was first known. `known_at` is when it was last given."""
    sent_at: float = math.inf
    charged_back: bool = False
    """A chargeback says so, whether or not an analyst does too."""

    @property
    def joined(self) -> bool:
        return not math.isnan(self.time)


# The table's key is the id, and it drops entries in the order in which they became known.
_TYPES = "?", "?", "u8", "u8", "f8", "?", "?", "f8", "f8", "?"
ENTRY = record(*zip(Entry._fields[2:], _TYPES, strict=True))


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

    def add(self, label: Label) -> str:
        """Add a label, and return whether it was new, repeated, corrected, outdated or forgotten.

        A forgotten card's label counts only if it is later than the marker. Even then it may be of
        an earlier event, so it is kept without the card, which only its event can give it.
        """
        if label.card in self.markers.by_card:
            if label.known_at <= self.markers.by_card[label.card]:
                return "forgotten"
            label = label._replace(card=0)
        latest = Entry(**label._asdict(), counts_from=label.known_at, charged_back=label.chargeback)
        held = self.get(label.id)
        self._replace(held, _combined(held, latest))
        if held is None:
            return "new"
        if held.fraud == label.fraud:
            return "repeated"
        return "corrected" if label.known_at >= held.known_at else "outdated"

    def forget(self, times: Mapping[int, float]) -> None:
        """Add these markers, by card, and erase what the book holds of their cards' past."""
        if (markers := self.markers.merged(times)) is not self.markers:
            self.markers = markers
            self.version += 1
            self.erase_forgotten()

    def erase_forgotten(self) -> None:
        entries, settled = self._entries.used, self._cards.settled
        if (gone := _are_forgotten(entries, self.markers)).any():
            for entry in _frauds(entries[gone]):
                self._forget_fraud(entry)
            self._entries.load(entries[~gone])
            self.version += 1
        if (gone := _sums_are_forgotten(settled.used, self.markers)).any():
            settled.load(settled.used[~gone])

    def locate(self, rows: Rows) -> None:
        """Record the card, merchant and time of these events in their labels' entries."""
        slots = self._entries.find(rows.meta["id"].copy())
        rows = rows.take((slots != ABSENT) & np.isnan(self._entries.records["time"][slots]))
        facts = rows.meta[["id", "card", "merchant", "time", "flagged"]].tolist()
        quiet = (rows.built_in[:, F.event_risk] < _QUIET_RISK).tolist()
        for (event_id, card, merchant, time, flagged), was_quiet in zip(facts, quiet, strict=True):
            if held := self.get(event_id):
                self._replace(
                    held, Entry(*held[:4], card, merchant, time, was_quiet, flagged, *held[9:])
                )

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
        rows = np.flatnonzero(slots != ABSENT)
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
        verdicts = entries[entries["flagged"] & ~entries["chargeback"]]
        latest = verdicts["fraud"][np.argsort(verdicts["touched"])[-_RECENT_VERDICTS:]]
        return float(latest.mean()) if len(latest) else None

    def to_arrays(self) -> Arrays:
        return {
            "entries": self._entries.copy(),
            "settled_cards": self._cards.settled.copy(),
            "settled_merchants": self._merchants.settled.copy(),
            "settled_through": np.array([self._settled_through]),
        }

    def merge(self, arrays: Arrays) -> bool:
        """Merge another book into this one. True if this one then holds more than the other."""
        stored_size, arrays = _size(arrays), without_forgotten(arrays, self.markers)
        if (through := float(arrays["settled_through"][0])) > self._settled_through:
            self._cards.settled.load(arrays["settled_cards"])
            self._merchants.settled.load(arrays["settled_merchants"])
            self._drop_through(through)
            self.version += 1
        theirs = arrays["entries"]
        theirs = theirs[theirs["touched"] > self._settled_through]
        is_held = self.holds(theirs["key"].copy())
        for fields in theirs[self._differing(theirs) & is_held].tolist():
            held = self.get(fields[0])
            assert held is not None
            # On a tie our own label wins.
            self._replace(held, _combined(Entry(*fields), held))
        self._add(theirs.compress(~is_held))
        held_by_both = self.holds(theirs["key"].copy())
        differing = self._differing(theirs) & held_by_both
        ours = np.count_nonzero(self._entries.used["touched"] > self._settled_through)
        has_more = np.count_nonzero(held_by_both) < ours or through < self._settled_through
        return bool(differing.any() or has_more or _size(arrays) < stored_size)

    def _differing(self, theirs: Records) -> Bools:
        slots = self._entries.find(theirs["key"].copy())
        ours = self._entries.records[slots]
        differing: Bools = (slots == ABSENT) | (np.isnan(ours["time"]) != np.isnan(theirs["time"]))
        for field in (
            "touched",
            "fraud",
            "card",
            "merchant",
            "counts_from",
            "sent_at",
            "charged_back",
        ):
            differing |= ours[field] != theirs[field]
        return differing

    def _replace(self, held: Entry | None, entry: Entry) -> None:
        if held and _comparable(held) == _comparable(entry):
            return
        if held and held.fraud:
            self._forget_fraud(held)
        one = np.zeros(1, ENTRY)  # Zeroed, since its padding is stored too.
        one[0] = entry
        self._add(one)

    def _add(self, entries: Records) -> None:
        """Write entries, whose frauds are not in the histories yet."""
        slots = self._entries.slots(entries["key"].copy(), np.zeros(len(entries)))
        self._entries.records[slots] = entries
        # An older label is in the settled sums already, as when a restart reads it again.
        for entry in _frauds(entries[entries["touched"] > self._settled_through]):
            self._cards.add(entry.card, fraud := _fraud(entry))
            self._merchants.add(entry.merchant, fraud)
            if entry.sent_at < math.inf:
                self._last_sent = max(self._last_sent, entry.counts_from)
        self.version += len(entries)
        if len(self) > self._full_at:
            self._drop_oldest()

    def _forget_fraud(self, entry: Entry) -> None:
        self._cards.remove(entry.card, entry.id)
        self._merchants.remove(entry.merchant, entry.id)

    def _drop_oldest(self) -> None:
        entries = self._entries.used
        known = np.sort(entries["touched"])
        first_kept = known[-math.ceil(self._limit * _KEPT_WHEN_FULL)]
        # A file's labels may share one time. Splitting them would take the rest for settled.
        splits = len(self) > _MOST_OVERFLOW * self._limit
        through = float(first_kept if splits else known[known < first_kept].max(initial=-np.inf))
        unsettled = (entries["touched"] > self._settled_through) & (entries["touched"] <= through)
        dropped = _frauds(entries[unsettled])
        frauds = list(map(_fraud, dropped))
        self._cards.settle([it.card for it in dropped], frauds, through)
        self._merchants.settle([it.merchant for it in dropped], frauds, through)
        self._drop_through(max(through, self._settled_through))
        self._full_at = max(self._limit, int(len(self) / _KEPT_WHEN_FULL))

    def _drop_through(self, known_at: float) -> None:
        entries = self._entries.used
        for entry in _frauds(entries[entries["touched"] <= known_at]):
            self._forget_fraud(entry)
        self._entries.load(entries[entries["touched"] > known_at])
        self._settled_through = known_at


def without_forgotten(book: Arrays, markers: Markers) -> Arrays:
    """Leave the past of forgotten cards out of a stored book."""
    if not len(markers):
        return book
    entries, settled = book["entries"], book["settled_cards"]
    return book | {
        "entries": entries[~_are_forgotten(entries, markers)],
        "settled_cards": settled[~_sums_are_forgotten(settled, markers)],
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


def _fraud(entry: Entry) -> Fraud:
    time = entry.time if entry.joined else entry.counts_from
    return Fraud(time, entry.quiet, entry.id, entry.counts_from, entry.sent_at)


def _arrivals(batch: EventBatch) -> Floats:
    return np.full(len(batch.id), -np.inf) if batch.arrived is None else batch.arrived


def _comparable(entry: Entry) -> tuple[object, ...]:
    return *entry[:6], entry.joined, entry.counts_from, entry.sent_at, entry.charged_back


def _frauds(entries: Records) -> list[Entry]:
    return list(map(Entry._make, entries.compress(entries["fraud"]).tolist()))


def _combined(first: Entry | None, second: Entry) -> Entry:
    """Combine two entries of one event: the later label, and what either knows of the event.

    On a tie the second label wins.
    """
    if first is None:
        return second
    latest = second if second.known_at >= first.known_at else first
    event, other = (first, second) if first.joined or not second.joined else (second, first)
    agreeing = [it for it in (first, second) if it.fraud == latest.fraud]
    return event._replace(
        known_at=latest.known_at,
        counts_from=min(it.counts_from for it in agreeing),
        sent_at=min(it.sent_at for it in agreeing),
        fraud=latest.fraud,
        # A chargeback that agrees with an analyst leaves it an analyst's verdict.
        chargeback=all(it.chargeback for it in agreeing),
        charged_back=any(it.charged_back for it in agreeing),
        card=event.card or other.card,
        merchant=event.merchant or other.merchant,
    )
