"""Save partitions: copy them on the scoring thread, and write them on another."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import structlog
from numpy.typing import NDArray

from worker.arrays import allocating_from, touched_pages
from worker.detection.detector import Detector
from worker.detection.training.training_data import TrainingData
from worker.store.snapshots import SavedPartitions, Snapshot
from worker.stream.assignment import AssignedPartition, Assignment
from worker.stream.background import BackgroundJob
from worker.stream.monitoring.status import Status

log = structlog.get_logger()

_COPY_FOR_S = 0.003
"""Small partitions are copied together, for about this long."""
_LARGE_COPY_BYTES = 2**24
"""A larger copy waits until another thread has touched its memory, so that scoring pauses less."""


class _Copy(NamedTuple):
    partition: int
    owned: AssignedPartition
    next_offset: int
    version: int
    at: float


class Snapshots:
    """Takes snapshots of committed work, with at most one job's copies in memory at a time."""

    def __init__(
        self,
        detector: Detector,
        assignment: Assignment,
        saved: SavedPartitions,
        every_s: float,
        status: Status,
    ) -> None:
        self._detector, self._assignment, self._saved = detector, assignment, saved
        self._every_s, self._status = every_s, status
        self._write: BackgroundJob[list[_Copy]] = BackgroundJob("snapshot", status)
        self._pages: NDArray[np.uint8] | None = None
        self.is_in_round = False
        """More partitions were due than the last job took."""

    def wants_checkpoint(self) -> bool:
        """Whether the next of a round could be saved now, if its work were committed."""
        if self.is_in_round:
            self._collect(0)
        return self.is_in_round and not self._write.busy

    def save_if_due(self) -> None:
        """Start saving the partitions that have waited longest, if their snapshots are due."""
        self._collect(0)
        if not self._write.busy:
            active, since = self._assignment.active, time.monotonic() - self._every_s
            waits = sorted((it.saved_at, n) for n, it in active.items() if it.saved_at <= since)
            due = [number for _, number in waits]
            self.is_in_round = self._prepares(due) or bool(self._start(due))

    def save_now(self, partitions: list[int], deadline: float) -> None:
        """Save these partitions. Any that miss the monotonic deadline are replayed later."""
        self._collect(deadline - time.monotonic())
        partitions = sorted(self._assignment.active.keys() & partitions)
        while partitions and not self._write.busy:
            partitions = self._start(partitions)
            self._collect(deadline - time.monotonic())

    def _savable(self, number: int) -> bool:
        owned = self._assignment.active[number]
        changed = owned.saved_version != self._detector.version(number)
        committed = owned.next_offset <= owned.committed and not owned.unrecorded
        return committed and (owned.saved < owned.next_offset or changed)

    def _prepares(self, partitions: list[int]) -> bool:
        """Start touching the memory for the next copy, and return True, if it is large."""
        if self._pages is not None or not self._status.redis_up:
            return False
        number = next(filter(self._savable, partitions), None)
        if number is None or not self._is_large(number):
            return False
        self._write.start(partial(self._touch, self._detector.snapshot_bytes(number)))
        return True

    def _is_large(self, number: int) -> bool:
        return self._detector.snapshot_bytes(number) >= _LARGE_COPY_BYTES

    def _touch(self, size: int) -> list[_Copy]:
        self._pages = touched_pages(size)
        return []

    def _start(self, partitions: list[int]) -> list[int]:
        """Copy the first of these that have changed, and start writing them. Returns the rest."""
        pages, self._pages = self._pages, None
        if not self._status.redis_up:
            return []
        writes: list[Callable[[], _Copy]] = []
        left = deque(filter(self._savable, partitions))
        until = time.monotonic() + _COPY_FOR_S
        while left and (not writes or (time.monotonic() < until and not self._is_large(left[0]))):
            with self._status.timing("snapshot"), allocating_from(None if writes else pages):
                writes.append(self._copy(left.popleft()))
        if writes:
            self._write.start(lambda: [write() for write in writes])
        return list(left)

    def _copy(self, number: int) -> Callable[[], _Copy]:
        detector, owned = self._detector, self._assignment.active[number]
        owned.saved_at = time.monotonic()
        about = owned.next_offset, *self._assignment.identity, owned.epoch
        snapshot = Snapshot(detector.snapshot(number), *about)
        copy = _Copy(number, owned, owned.next_offset, detector.version(number), time.time())
        return partial(self._save, copy, snapshot, detector.training_data(number, snapshot.arrays))

    def _save(self, copy: _Copy, snapshot: Snapshot, training_data: TrainingData) -> _Copy:
        stored = self._saved.save(copy.partition, snapshot, training_data)
        event = "partition_saved" if stored else "snapshot_outdated"
        log.info(event, partition=copy.partition, next_offset=copy.next_offset)
        return copy

    def _collect(self, wait_s: float) -> None:
        for copy in self._write.take(max(0, wait_s)) or ():
            if (owned := self._assignment.active.get(copy.partition)) is copy.owned:
                owned.saved, owned.saved_version = copy.next_offset, copy.version
                owned.unsaved_since = copy.at if owned.committed > copy.next_offset else None
