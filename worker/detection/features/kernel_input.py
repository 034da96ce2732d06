"""A batch's columns as a named tuple, since numba's kernels can't take a dataclass."""

from operator import attrgetter
from typing import NamedTuple, Self

from worker.arrays import Bools, Floats, Ints, Keys
from worker.detection.clock import Readings
from worker.events.batch import EventBatch

GroupSlots = tuple[Ints, Ints, Ints]
"""For each event: the slots of all traffic, of its merchant, and of its category or BIN."""


class Columns(NamedTuple):
    """What the feature kernels read. An input field that no feature uses need not be here."""

    clock: Readings
    dates_only: Bools
    """The time is a bare date. The rest are as in `EventBatch`."""
    id: Keys
    card: Keys
    merchant: Keys
    category: Keys
    country: Keys
    currency: Keys
    channel: Keys
    bin: Keys
    time: Floats
    amount: Floats
    approved: Floats
    lat: Floats
    lon: Floats
    remote: Bools
    features: Floats

    @classmethod
    def of(cls, batch: EventBatch, clock: Readings, dates_only: Bools) -> Self:
        return cls(clock, dates_only, *attrgetter(*cls._fields[2:])(batch))
