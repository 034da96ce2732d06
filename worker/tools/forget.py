"""Forget cards: publish their markers, and see that nothing in Redis holds them any more."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from redis import Redis

from worker.arrays import Keys
from worker.detection.state.markers import Markers, stamp_of
from worker.errors import SetupError
from worker.kafka.producer import Sender
from worker.kafka.topics import MissingTopic, require_topics
from worker.settings import Settings
from worker.store.erasure import (
    MarkerStore,
    erase_from_labels,
    erase_from_sightings,
    erase_from_snapshot,
    stored_partitions,
)
from worker.store.snapshots import SavedPartitions
from worker.stream.feedback_format import MarkerRecord

_TICK_S = 1e-6
_LOOK_EVERY_S = 0.1
_HEARD_S = 1.5
"""Workers look for markers every second."""
_ATTEMPTS = 10

_Place = tuple[SavedPartitions, int]


class Erased(NamedTuple):
    by_workers: int
    """Partitions whose workers saved them again."""
    rewritten: int
    """Those that we rewrote."""


def new_markers(cards: Sequence[int]) -> Markers:
    now = time.time()
    return Markers({card: now + number * _TICK_S for number, card in enumerate(cards)})


def count_known(redis: Redis, settings: Settings, cards: Keys) -> int:
    """Count the cards that have a profile in some snapshot."""
    known = np.zeros(len(cards), bool)
    for saved, partition in stored_partitions(redis, settings):
        if snapshot := saved.load(partition, sample=False):
            known |= np.isin(cards, snapshot.arrays["profiles.cards"]["key"])
        if known.all():
            break
    return int(np.count_nonzero(known))


def send_markers(settings: Settings, markers: Markers) -> bool:
    """Write the markers to the feedback topic. False if there is no such topic."""
    try:
        require_topics(settings, settings.kafka.feedback_topic)
    except MissingTopic:
        return False
    sender = Sender(settings, settings.kafka.feedback_topic)
    sender.send(MarkerRecord.of(*marker).record() for marker in markers.by_card.items())
    sender.finish()
    return True


def erase_from_redis(redis: Redis, settings: Settings, markers: Markers, wait_s: float) -> Erased:
    """Store the markers, let running workers save their partitions, and rewrite the others.

    Workers get until `wait_s` has passed in which none has saved one.
    """
    store = MarkerStore(redis, settings)
    store.add(markers)
    deadline = time.monotonic() + wait_s
    time.sleep(min(wait_s, _HEARD_S))
    places = stored_partitions(redis, settings)
    pending = _not_erased(places, store)
    while pending and time.monotonic() < deadline:
        time.sleep(_LOOK_EVERY_S)
        if len(left := _not_erased(pending, store)) < len(pending):
            pending, deadline = left, time.monotonic() + wait_s
    erased = Erased(len(places) - len(pending), len(pending))
    for _ in range(_ATTEMPTS):
        # All of them again: a worker that hadn't heard yet may have saved one meanwhile.
        pending = _not_erased(stored_partitions(redis, settings), store)
        for place in pending:
            erase_from_snapshot(*place, store.read(), settings)
        if erase_from_labels(redis, settings, store.read()) and not pending:
            erase_from_sightings(redis, settings, markers.cards)
            return erased
    raise SetupError(
        "The markers are stored, but a worker keeps saving state that hasn't had them: "
        "upgrade or stop every worker of an older release, and run this again."
    )


def _not_erased(places: list[_Place], store: MarkerStore) -> list[_Place]:
    stamp = stamp_of(store.read().times)
    return [place for place in places if not place[0].is_erased(place[1], stamp)]
