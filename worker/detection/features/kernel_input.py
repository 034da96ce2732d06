"""A batch's columns as a named tuple, since numba's kernels can't take a dataclass."""

from operator import attrgetter
from typing import Any, NamedTuple, Self

from worker.arrays import Bools, Floats, Floats32, Keys
from worker.detection.clock import Readings
from worker.detection.features.declared import ENTITY_WIDTH
from worker.events.batch import EventBatch
from worker.native.jit import inlined


class Columns(NamedTuple):
    """What the feature kernels read. An input field that no feature uses need not be here."""

    clock: Readings
    """Of each event's own partition."""
    dates_only: Bools
    """The time is a bare date."""
    over_limit: Bools
    """Its currency or category was one too many."""
    declared_keys: Keys
    """(declared entities and then codes, events), salted. The rest are as in `EventBatch`."""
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
    def of(cls, batch: EventBatch, *first: Any) -> Self:
        """Take the first fields as given, and the rest from the batch."""
        return cls._make((*first, *attrgetter(*cls._fields[len(first) :])(batch)))


class Outputs(NamedTuple):
    """The features of a batch's `Rows`, which the kernels write."""

    built_in: Floats32
    custom: Floats
    declared_from: int
    """The custom column at which those of declared entities begin."""


@inlined
def first_column(out: Outputs, entity: int) -> int:
    """Return the custom column from which a declared entity's features follow, in `E`'s order."""
    return out.declared_from + entity * ENTITY_WIDTH
