"""Learn what became of labels from the label book, which running workers share through Redis."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from worker.arrays import Keys, Records
from worker.events.mapping.hashing import key_of
from worker.settings import Settings
from worker.store.codec import Damaged
from worker.store.coordination import label_blobs
from worker.store.redis import connect

_LOOK_EVERY_S = 0.2


class Outcome(NamedTuple):
    """The ids of labelled events, by how far their labels have come."""

    joined: list[str]
    unmatched: list[str]
    """A worker has read the label, and none has found its event."""
    unread: list[str]


def await_joins(settings: Settings, event_ids: Sequence[str], wait_s: float) -> Outcome:
    """Watch the book until all these events are found, or for `wait_s`."""
    ids = list(dict.fromkeys(event_ids))
    keys = np.fromiter(map(key_of, ids), np.uint64, len(ids))
    blobs, deadline = label_blobs(connect(settings), settings), time.monotonic() + wait_s
    # A full book drops its oldest labels, so each look adds to what the earlier ones saw.
    read, joined, seen = np.zeros(len(ids), bool), np.zeros(len(ids), bool), None
    while True:
        stored = next(iter(blobs.manifest().entries), None)
        if stored and stored != seen:
            with suppress(Damaged):  # As when a worker has just replaced it.
                entries, seen = blobs.read(stored)["entries"], stored
                read |= np.isin(keys, entries["key"])
                joined |= np.isin(keys, _found(entries))
        if joined.all() or time.monotonic() >= deadline:
            groups = joined, read & ~joined, ~read
            return Outcome(*([ids[at] for at in np.flatnonzero(group)] for group in groups))
        time.sleep(_LOOK_EVERY_S)


def _found(entries: Records) -> Keys:
    """Return the keys of the entries whose event a worker has found, and so knows the time of."""
    keys: Keys = entries["key"][~np.isnan(entries["time"])]
    return keys
