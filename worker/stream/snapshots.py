"""Save partitions: copy one on the scoring thread, and write it on another."""

import time
from functools import partial
from typing import NamedTuple

import structlog

from worker.detection.detector import Detector
from worker.detection.training.training_data import TrainingData
from worker.store.snapshots import SavedPartitions, Snapshot
from worker.stream.assignment import AssignedPartition, Assignment
from worker.stream.background import BackgroundJob
from worker.stream.monitoring.status import Status

log = structlog.get_logger()


class _Copy(NamedTuple):
    partition: int
    owned: AssignedPartition
    next_offset: int
    labels_version: int
    at: float


class Snapshots:
    """Takes snapshots of committed work, with at most one copy in memory at a time."""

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
        self._write: BackgroundJob[_Copy] = BackgroundJob("snapshot", status)

    def save_if_due(self) -> None:
        """Start saving the partition that has waited longest, if its snapshot is due."""
        self._collect(0)
        if self._write.busy or not self._status.redis_up:
            return
        waits = [
            (owned.saved_at, n)
            for n, owned in self._assignment.active.items()
            if self._savable(owned)
        ]
        if waits and time.monotonic() >= min(waits)[0] + self._every_s:
            self._start(min(waits)[1])

    def save_now(self, partitions: list[int], deadline: float) -> None:
        """Save these partitions. Any that miss the monotonic deadline are replayed later."""
        self._collect(deadline - time.monotonic())
        for number in partitions:
            owned = self._assignment.active.get(number)
            if owned and self._savable(owned) and self._status.redis_up and not self._write.busy:
                self._start(number)
                self._collect(deadline - time.monotonic())

    def _savable(self, owned: AssignedPartition) -> bool:
        labelled = owned.saved_labels != self._detector.labels.version
        committed = owned.next_offset <= owned.committed and not owned.unrecorded
        return committed and (owned.saved < owned.next_offset or labelled)

    def _start(self, number: int) -> None:
        owned = self._assignment.active[number]
        owned.saved_at = time.monotonic()
        with self._status.timing("snapshot"):
            arrays, training_data = (
                self._detector.snapshot(number),
                self._detector.training_data(number),
            )
        snapshot = Snapshot(arrays, owned.next_offset, *self._assignment.identity, owned.epoch)
        copy = _Copy(number, owned, owned.next_offset, self._detector.labels.version, time.time())
        self._write.start(partial(self._save, copy, snapshot, training_data))

    def _save(self, copy: _Copy, snapshot: Snapshot, training_data: TrainingData) -> _Copy:
        stored = self._saved.save(copy.partition, snapshot, training_data)
        event = "partition_saved" if stored else "snapshot_outdated"
        log.info(event, partition=copy.partition, next_offset=copy.next_offset)
        return copy

    def _collect(self, wait_s: float) -> None:
        copy = self._write.take(max(0, wait_s))
        if copy and self._assignment.active.get(copy.partition) is copy.owned:
            copy.owned.saved, copy.owned.saved_labels = copy.next_offset, copy.labels_version
            copy.owned.unsaved_since = copy.at if copy.owned.committed > copy.next_offset else None
