"""Detect cards whose events are spread over partitions, which makes their history wrong.

Cards are hashed into buckets, and each partition tracks the card with the smallest key in each
bucket (a min-hash sample). So every partition that sees a bucket's smallest card tracks it, with no
coordination between workers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worker.arrays import Floats, Ints, Keys, Records
from worker.native.jit import short_kernel

BUCKETS = 256
SIGHTING = np.dtype([("card", "u8"), ("events", "i8"), ("first", "f8"), ("last", "f8")])

_EVENTS_TO_TELL = 4
_STRAY_SHARE = 0.2
_LEAST_SPREAD_CARDS = 6
_LEAST_SPREAD_SHARE = 0.2


class Spread(NamedTuple):
    """How many of the tracked cards are in several partitions at once."""

    spread: int
    followed: int
    """The tracked cards that have enough events to be checked."""

    @property
    def is_widespread(self) -> bool:
        return self.spread >= max(_LEAST_SPREAD_CARDS, _LEAST_SPREAD_SHARE * self.followed)


def empty_sightings(partition_count: int) -> Records:
    return np.zeros((partition_count, BUCKETS), SIGHTING)


@short_kernel
def record_sightings(sightings: Records, partition: Ints, card: Keys, time: Floats) -> None:
    """Update `sightings`, of shape (partitions, BUCKETS), with these events."""
    for row in range(len(card)):
        if card[row] == 0 or partition[row] >= len(sightings):
            continue
        seen = sightings[partition[row], card[row] % np.uint64(BUCKETS)]
        if seen["events"] == 0 or card[row] < seen["card"]:
            seen["card"], seen["events"] = card[row], 0
            seen["first"], seen["last"] = time[row], time[row]
        if card[row] == seen["card"]:
            seen["events"] += 1
            seen["first"] = min(seen["first"], time[row])
            seen["last"] = max(seen["last"], time[row])


def measure_spread(partitions: Sequence[Records]) -> Spread:
    """Count the tracked cards that are in use in several partitions at once.

    A card that moved for good doesn't count, since its time spans don't overlap. Nor does one with
    only a few stray events.
    """
    seen = np.stack(partitions)
    smallest = np.where(seen["events"] > 0, seen["card"], np.iinfo(np.uint64).max).min(axis=0)
    events = np.where(seen["card"] == smallest, seen["events"], 0)
    home = events.argmax(axis=0), np.arange(BUCKETS)
    overlap = np.minimum(seen["last"], seen["last"][home]) - np.maximum(
        seen["first"], seen["first"][home]
    )
    alongside = overlap >= (seen["last"] - seen["first"]) / 2
    away = (events * alongside).sum(axis=0) - events[home]
    total = events.sum(axis=0)
    followed = total >= _EVENTS_TO_TELL
    spread = followed & (away >= np.maximum(2, _STRAY_SHARE * total))
    return Spread(int(spread.sum()), int(followed.sum()))
