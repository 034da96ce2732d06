"""After partitions are added, give this worker the profiles of the cards that may have moved.

They come from every partition's snapshot. Producers learn of the new partitions one by one, so
while they settle, workers also send each other the profiles that change.
"""

import math
import time
from collections.abc import Sequence
from functools import partial

import numpy as np
import structlog

from worker.arrays import Arrays, unnest
from worker.detection.detector import Detector
from worker.detection.shared.moved_cards import MovedCards
from worker.kafka.polling import BATCH_SIZE
from worker.settings import Settings
from worker.store.snapshots import SavedPartitions
from worker.stream.assignment import Assignment
from worker.stream.background import BackgroundJob
from worker.stream.monitoring.status import Status
from worker.times import DAY, MINUTE

log = structlog.get_logger()

_SETTLE_S = 10 * MINUTE
"""Twice the age at which Kafka's clients renew their metadata."""
_WAIT_FOR_SNAPSHOTS_S = 10.0
_ASK_EVERY_S = 0.25


class Growth:
    def __init__(
        self,
        detector: Detector,
        assignment: Assignment,
        saved: SavedPartitions,
        settings: Settings,
        status: Status,
    ) -> None:
        self._detector, self._assignment, self._saved = detector, assignment, saved
        self._idle_s = settings.history.idle_expiry
        self._loading: BackgroundJob[tuple[int, MovedCards]] = BackgroundJob("moved_cards", status)
        self._count = self._former_count = 0
        self._is_loaded = False
        self._status, self._behind_at = status, -math.inf

    def restart(self) -> None:
        """Follow the detector's shared history, which is new."""
        self._count, self._former_count = self._detector.shared.partition_count, 0
        self._detector.moved, self._is_loaded, self._loading.every_s = None, False, 0
        self._notice()

    def allows(self, partition: int) -> bool:
        """Whether a partition has all the profiles that it may need."""
        has_profiles = self._is_loaded or self._detector.moved is None
        return partition < self._former_count or (has_profiles and partition < self._count)

    def take_changes(self) -> Arrays:
        moved = self._detector.moved
        return moved.take_changes() if moved else {}

    def receive(self, changes: Sequence[Arrays]) -> None:
        self._notice()
        if moved := self._detector.moved:
            for profiles in filter(None, changes):
                moved.add(profiles)

    def update(self) -> None:
        self._notice()
        if (moved := self._detector.moved) is None:
            return
        history = self._detector.shared
        age_s = time.time() - history.grown_at
        if loaded := self._loading.take():
            self._use(moved, *loaded)
        if self._loading.due:
            # Later loads find slow workers' snapshots, and drop the cards that were seen since.
            self._loading.every_s = (
                min(max(age_s, MINUTE), DAY) if self._is_loaded else _ASK_EVERY_S
            )
            awaited = self._former_count if age_s < _WAIT_FOR_SNAPSHOTS_S else 0
            until = math.inf if moved.is_settling else history.settled_date
            self._loading.start(partial(self._stored, self._count, awaited, until))

    def _notice(self) -> None:
        detector, history = self._detector, self._detector.shared
        history.grow(detector.partition_count)
        if history.partition_count > self._count:
            self._former_count, self._count = self._count, history.partition_count
            if self._count % self._former_count and not self._assignment.active:
                self._former_count = 0  # Cards move between the old partitions too, so all wait.
            self._is_loaded, self._loading.every_s = False, 0
            history.grown_at = time.time()
            for owned in self._assignment.active.values():
                owned.save_soon()
        if time.time() - history.grown_at > self._idle_s:
            detector.moved = None
            return
        detector.moved = moved = detector.moved or MovedCards(sends=True)
        moved.is_settling = time.time() - max(history.grown_at, self._behind_at) < _SETTLE_S
        if moved.is_settling:
            if sum(self._status.lag.values()) > BATCH_SIZE:  # The move may still lie ahead.
                self._behind_at = time.time()
            history.settled_date = history.clock.date

    def _use(self, former: MovedCards, count: int, loaded: MovedCards) -> None:
        if count == self._count:
            former.replace_with(loaded)
            self._is_loaded, self._loading.every_s = True, max(self._loading.every_s, MINUTE)
            log.info("moved_cards_loaded", cards=len(former.tables["cards"]))

    def _stored(self, count: int, awaited: int, until: float) -> tuple[int, MovedCards] | None:
        """Load the profiles that were last touched by the date `until`.

        Returns None while one of the first `awaited` partitions lacks a snapshot since the growth.
        """
        if any(self._saved.partition_count(number) != count for number in range(awaited)):
            return None
        moved, later = MovedCards(), []
        for number in range(count):
            if snapshot := self._saved.load(number, sample=False):
                clock, profiles = snapshot.arrays["clock"][0], unnest(snapshot.arrays, "profiles")
                last = until - clock["now"] + clock["elapsed"]
                moved.add({name: it[it["touched"] <= last] for name, it in profiles.items()})
                later.append(profiles["cards"]["key"][profiles["cards"]["touched"] > last])
        moved.drop(np.concatenate([np.zeros(0, np.uint64), *later]))
        return count, moved
