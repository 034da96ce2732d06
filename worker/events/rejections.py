"""What becomes of each record: an event, a skip or a rejection."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from worker.arrays import Bools, Ints
from worker.errors import MalformedEvent
from worker.events.batch import EventBatch


class Reject(MalformedEvent):
    """Reject the record. `cause` is a fixed code, and the message quotes no payload."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


class Skip(Exception):
    """Skip the record, and count it under the cause that is this exception's message."""


@dataclass(frozen=True, slots=True)
class Rejection:
    partition: int
    offset: int
    cause: str
    """One of a fixed set of codes."""
    detail: str
    """A sentence that quotes no payload."""


@dataclass(frozen=True, slots=True)
class Decoded:
    """The outcome of decoding: every input row is an event, a rejection or a counted skip."""

    events: EventBatch
    rejected: list[Rejection]
    skipped: Counter[str]


@dataclass(frozen=True, slots=True)
class Places:
    """Where each row came from: its partition and offset, or its file and row number."""

    partition: Ints
    offset: Ints
    index: Ints
    """The event's place in its record, from 0."""
    origin: Ints
    """The partition, or for files the file's number. It begins the id of an event without one."""

    @classmethod
    def in_file(cls, number: int, first_row: int, count: int) -> "Places":
        zeros = np.zeros(count, np.int64)
        return cls(zeros, first_row + np.arange(count), zeros.copy(), zeros + number)


@dataclass(slots=True)
class DroppedRows:
    """The rows of a batch that were rejected or skipped so far. A row keeps its first cause."""

    by_row: dict[int, Reject | Skip] = field(default_factory=dict)

    def add(self, rows: Bools | Ints, why: Reject | Skip) -> None:
        for row in (rows.nonzero()[0] if rows.dtype == np.bool_ else rows).tolist():
            self.by_row.setdefault(row, why)

    def add_row(self, row: int, why: Reject | Skip) -> None:
        # A traceback would keep the payload alive, and grow each time that a constant is raised.
        why.__context__ = None
        self.by_row.setdefault(row, why.with_traceback(None))

    def kept(self, count: int) -> Bools:
        """Tell which of `count` rows have not been dropped."""
        kept = np.ones(count, np.bool_)
        kept[list(self.by_row)] = False
        return kept

    def remove_from(self, events: EventBatch, places: Places) -> Decoded:
        """Take the dropped rows out of a batch, and report each as a rejection or a skip."""
        rejected: list[Rejection] = []
        skipped: Counter[str] = Counter()
        for row, why in sorted(self.by_row.items()):
            if isinstance(why, Skip):
                skipped[str(why)] += 1
                continue
            detail = f"Event {places.index[row]}: {why}" if places.index[row] else str(why)
            place = int(places.partition[row]), int(places.offset[row])
            rejected.append(Rejection(*place, why.cause, detail))
        if self.by_row:
            events = events.take(self.kept(len(events)).nonzero()[0])
        return Decoded(events, rejected, skipped)
