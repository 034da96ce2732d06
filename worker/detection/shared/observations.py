"""What shared history needs to know of each event. It names no card, and workers exchange it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Bools, Floats, Ints, Keys, Records
from worker.detection.clock import Readings
from worker.events.batch import EventBatch
from worker.native.jit import short_kernel

OBSERVATION = np.dtype(
    [
        ("time", "f8"),  # NaN if it is too far from the clock to move it, or to be in a burst.
        ("amount", "f8"),
        ("offset", "i8"),
        ("partition", "i4"),
        ("declined", "?"),
        ("is_new", "?"),  # It is its card's first event.
        ("is_repeat", "?"),  # Its card was used a moment before.
        ("first_uses", "u1"),  # A bit for each declared entity that is new to its card.
    ],
    align=True,
)
CURRENCY, CATEGORY, MERCHANT, BIN, DECLARED = range(5)
"""The rows of `Observations.keys`. Declared entities take those from DECLARED on."""
MOST_DECLARED = 8 * OBSERVATION["first_uses"].itemsize
FOREIGN = -1


class Observations(NamedTuple):
    facts: Records
    keys: Keys
    """(kinds of key, events). An entity's name is mixed into its keys, so any row can hold them."""

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, OBSERVATION), np.zeros((DECLARED, 0), np.uint64))

    @classmethod
    def of(cls, batch: EventBatch, entities: Sequence[Keys]) -> Self:
        """Observe a batch. What depends on each card's history is filled in when it is scored."""
        facts = np.empty(len(batch), OBSERVATION)
        _fill(facts, batch.time, batch.amount, batch.approved, batch.partition, batch.offset)
        keys = batch.currency, batch.category, batch.merchant, batch.bin, *entities
        return cls(facts, np.array(keys))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenate observations, though their workers declare different numbers of entities."""
        # Joining words is several times quicker than joining records field by field.
        words = np.concatenate([part.facts.view(np.uint64) for part in parts])
        facts, start = words.view(OBSERVATION), 0
        keys = np.zeros((max(len(part.keys) for part in parts), len(facts)), np.uint64)
        for part in parts:
            keys[: len(part.keys), start : start + part.size] = part.keys
            start += part.size
        return cls(facts, keys)

    @property
    def size(self) -> int:
        return len(self.facts)

    def take(self, chosen: Ints) -> Self:
        return type(self)(self.facts.take(chosen), self.keys.take(chosen, axis=1))

    def split(self, count: int) -> tuple[Self, Self]:
        """Return a copy of the first `count`, and a view of the rest."""
        return self.take(np.arange(count)), type(self)(self.facts[count:], self.keys[:, count:])


class Timeline(NamedTuple):
    """A batch's observations, with other workers' of the same span between them."""

    facts: Records
    keys: Keys
    rows: Ints
    """Each one's row in the batch, or FOREIGN."""
    adds: Bools
    """False for an event that is counted already, and is only compared with the history."""
    clock: Readings


def interleaved(ours: Observations, theirs: Observations) -> tuple[Observations, Ints, Ints]:
    """Merge sorted foreign observations into ours by time, keeping the order of ours.

    Also returns the `rows` of a `Timeline`, and the place of each of ours in it.
    """
    rows = np.arange(ours.size)
    if not theirs.size:
        return ours, rows, rows
    reached = np.maximum.accumulate(ours.facts["time"])
    places = rows + np.searchsorted(theirs.facts["time"], reached, "right")
    order = np.full(ours.size + theirs.size, FOREIGN)
    order[places] = rows
    rows = order.copy()
    order[rows == FOREIGN] = np.arange(ours.size, len(order))
    return Observations.joined([ours, theirs]).take(order), rows, places


def in_time_order(batch: EventBatch) -> EventBatch:
    """Merge a batch's partitions by time, keeping the order of each."""
    reached, is_in_order = _reached(batch.partition, batch.time)
    return batch if is_in_order else batch.take(np.argsort(reached, kind="stable"))


@short_kernel
def _reached(partitions: Ints, times: Floats) -> tuple[Floats, bool]:
    """Return the latest time of each event's partition so far, and whether those never fall."""
    latest = np.full(partitions.max() + 1 if len(partitions) else 0, -np.inf)
    reached, is_in_order = np.empty(len(times)), True
    for i, partition in enumerate(partitions):
        reached[i] = latest[partition] = max(latest[partition], times[i])
        is_in_order &= i == 0 or reached[i] >= reached[i - 1]
    return reached, is_in_order


@short_kernel
def _fill(
    facts: Records, time: Floats, amount: Floats, approved: Floats, partition: Ints, offset: Ints
) -> None:
    for i, fact in enumerate(facts):
        fact["time"], fact["amount"], fact["declined"] = time[i], amount[i], approved[i] == 0
        fact["partition"], fact["offset"] = partition[i], offset[i]
        fact["is_new"], fact["is_repeat"], fact["first_uses"] = False, False, 0
