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
    held: AssignedPartition
    next_offset: int
    labels_version: int
    at: float


class Snapshots:
    """At most one copy exists at a time, and only ever of committed work."""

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

    def tend(self) -> None:
        """Start on the partition that has waited longest, if its time has come."""
        self._collect(0)
        if self._write.busy or not self._status.redis_up:
            return
        waits = [
            (held.saved_at, n) for n, held in self._assignment.active.items() if self._savable(held)
        ]
        if waits and time.monotonic() >= min(waits)[0] + self._every_s:
            self._start(min(waits)[1])

    def save_now(self, partitions: list[int], deadline: float) -> None:
        """Those that miss the monotonic deadline are replayed by their next owner."""
        self._collect(deadline - time.monotonic())
        for number in partitions:
            held = self._assignment.active.get(number)
            if held and self._savable(held) and self._status.redis_up and not self._write.busy:
                self._start(number)
                self._collect(deadline - time.monotonic())

    def _savable(self, held: AssignedPartition) -> bool:
        labelled = held.saved_labels != self._detector.labels.version
        committed = held.next_offset <= held.committed and not held.unrecorded
        return committed and (held.saved < held.next_offset or labelled)

    def _start(self, number: int) -> None:
        held = self._assignment.active[number]
        held.saved_at = time.monotonic()
        with self._status.timing("snapshot"):
            arrays, training_data = (
                self._detector.snapshot(number),
                self._detector.training_data(number),
            )
        snapshot = Snapshot(arrays, held.next_offset, *self._assignment.identity, held.epoch)
        copy = _Copy(number, held, held.next_offset, self._detector.labels.version, time.time())
        self._write.start(partial(self._save, copy, snapshot, training_data))

    def _save(self, copy: _Copy, snapshot: Snapshot, training_data: TrainingData) -> _Copy:
        stored = self._saved.save(copy.partition, snapshot, training_data)
        event = "partition_saved" if stored else "snapshot_outdated"
        log.info(event, partition=copy.partition, next_offset=copy.next_offset)
        return copy

    def _collect(self, wait_s: float) -> None:
        copy = self._write.take(max(0, wait_s))
        if copy and self._assignment.active.get(copy.partition) is copy.held:
            copy.held.saved, copy.held.saved_labels = copy.next_offset, copy.labels_version
            copy.held.unsaved_since = copy.at if copy.held.committed > copy.next_offset else None
