"""Save partitions: copy one on the scoring thread, and write it on another."""

import time
from functools import partial

import structlog

from worker.detection.detector import Detector
from worker.detection.evidence import Evidence
from worker.store.partitions import SavedPartitions, Snapshot
from worker.stream.chore import Chore
from worker.stream.holdings import Holding, Holdings
from worker.stream.status import Status

log = structlog.get_logger()


class Snapshots:
    """At most one copy exists at a time, and only ever of committed work."""

    def __init__(
        self,
        detector: Detector,
        holdings: Holdings,
        saved: SavedPartitions,
        every_s: float,
        status: Status,
    ) -> None:
        self._detector, self._holdings, self._saved = detector, holdings, saved
        self._every_s, self._status = every_s, status
        self._write: Chore[tuple[int, Holding, int]] = Chore("snapshot", status)

    def tend(self) -> None:
        """Start on the partition that has waited longest, if its time has come."""
        self._collect(0)
        if self._write.busy or not self._status.redis_up:
            return
        waits = [(held.saved_at, n) for n, held in self._holdings.active.items() if _savable(held)]
        if waits and time.monotonic() >= min(waits)[0] + self._every_s:
            self._start(min(waits)[1])

    def save_now(self, partitions: list[int], deadline: float) -> None:
        """Those that miss the monotonic deadline are replayed by their next owner."""
        self._collect(deadline - time.monotonic())
        for number in partitions:
            held = self._holdings.active.get(number)
            if held and _savable(held) and self._status.redis_up and not self._write.busy:
                self._start(number)
                self._collect(deadline - time.monotonic())

    def close(self) -> None:
        self._write.close()

    def _start(self, number: int) -> None:
        held = self._holdings.active[number]
        held.saved_at = time.monotonic()
        with self._status.timing("snapshot"):
            arrays, evidence = self._detector.snapshot(number), self._detector.evidence(number)
        snapshot = Snapshot(arrays, held.next_offset, *self._holdings.identity)
        self._write.start(partial(self._save, number, held, snapshot, evidence))

    def _save(
        self, number: int, held: Holding, snapshot: Snapshot, evidence: Evidence
    ) -> tuple[int, Holding, int]:
        stored = self._saved.save(number, snapshot, evidence)
        event = "partition_saved" if stored else "snapshot_outdated"
        log.info(event, partition=number, next_offset=snapshot.next_offset)
        return number, held, snapshot.next_offset

    def _collect(self, wait_s: float) -> None:
        if written := self._write.take(max(0, wait_s)):
            number, held, offset = written
            held.saved = offset
            if self._holdings.active.get(number) is held:
                self._status.saved_at[number] = time.time()


def _savable(held: Holding) -> bool:
    return held.saved < held.next_offset <= held.committed and not held.unrecorded
