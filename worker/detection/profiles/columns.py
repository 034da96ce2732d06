"""A batch as the kernels of profiles take it."""

from operator import attrgetter
from typing import NamedTuple, Self

from worker.arrays import Bools, Floats, Ints, Keys
from worker.events.batch import EventBatch

GroupSlots = tuple[Ints, Ints, Ints]
"""For each event: the slots of all traffic, of its merchant, and of its category or BIN."""


class Columns(NamedTuple):
    now: Floats
    """The partition's clock at each event. The rest are as in `EventBatch`."""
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
    def of(cls, batch: EventBatch, now: Floats) -> Self:
        return cls(now, *attrgetter(*cls._fields[1:])(batch))
