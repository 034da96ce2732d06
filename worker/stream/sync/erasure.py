"""Erase forgotten cards from a running worker, and keep their earlier events out."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import structlog
from redis import Redis

from worker.detection.detector import Detector
from worker.detection.state.markers import Markers
from worker.events.rejections import Decoded
from worker.kafka.polling import Records
from worker.settings import Settings
from worker.store.erasure import MarkerStore, erase_from_sightings
from worker.stream.assignment import Assignment
from worker.stream.background import BackgroundJob
from worker.stream.key_check import KeyCheck
from worker.stream.monitoring.status import Status

log = structlog.get_logger()

_LOOK_EVERY_S = 1.0


def without_forgotten(decoded: Decoded, records: Records, markers: Markers) -> Decoded:
    """Skip the events that were sent before their card was forgotten.

    One that was sent afterwards is always scored. If it is dated before, as an old event that is
    sent again would be, it is scored as an event without a card.
    """
    if not len(markers):
        return decoded
    events = decoded.events
    forgotten_at = markers.forgotten_at(events.card)
    if not len(rows := np.flatnonzero(forgotten_at > -np.inf)):
        return decoded
    sent_at = records.timestamps_s(events.partition[rows], events.offset[rows])
    kept = np.ones(len(events), bool)
    kept[rows] = (sent_at > forgotten_at[rows]) | (sent_at < 0)
    events = replace(events, card=events.card * (events.time > forgotten_at)).take(kept)
    skipped = decoded.skipped.copy()
    skipped["forgotten"] += len(kept) - len(events)
    return replace(decoded, events=events, skipped=+skipped)


class _Exchange(NamedTuple):
    stored: Markers
    was_behind: bool
    """Redis lacked some of our markers, so it may be from before their cards were erased."""


class Erasure:
    """Follows the markers in Redis, and applies them and those of the feedback topic."""

    def __init__(
        self,
        detector: Detector,
        assignment: Assignment,
        key_check: KeyCheck,
        redis: Redis,
        settings: Settings,
        status: Status,
    ) -> None:
        self._detector, self._assignment, self._key_check = detector, assignment, key_check
        self._store, self._status = MarkerStore(redis, settings), status
        self._erase_from_sightings = partial(erase_from_sightings, redis, settings)
        self._background: BackgroundJob[_Exchange] = BackgroundJob("markers", status, _LOOK_EVERY_S)
        self._stored = self._store.read()
        self._applied = self._out_of_sightings = detector.labels.markers
        detector.labels.forget(self._stored.by_card)

    def update(self) -> None:
        """Call it between adopting a partition and scoring any of its events."""
        book, due = self._detector.labels, []
        if exchange := self._background.take():
            if exchange.stored is not self._stored:
                self._stored = exchange.stored
                book.forget(self._stored.by_card)
            if exchange.was_behind:
                due = list(self._assignment.active)
        if book.markers is not self._applied:
            self._applied = book.markers
            self._key_check.forget(book.markers.cards)
            log.info("cards_forgotten", markers=len(book.markers))
        for partition in (*due, *self._detector.forget()):
            self._assignment.active[partition].save_soon()
        if self._background.due and self._status.redis_up:
            self._background.start(partial(self._exchange, book.markers))

    def _exchange(self, ours: Markers) -> _Exchange:
        was_behind = self._store.add(ours)
        if was_behind or ours is not self._out_of_sightings:
            self._erase_from_sightings(ours.cards)
            self._out_of_sightings = ours
        return _Exchange(self._store.read(), was_behind)
