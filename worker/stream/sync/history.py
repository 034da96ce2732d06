"""Keep this worker's shared history in step with the deployment's, without waiting for Redis."""

import time
from functools import partial
from typing import NamedTuple

from worker.arrays import Arrays, nest, unnest
from worker.detection.detector import Detector
from worker.detection.shared.history import SharedHistory
from worker.settings import Settings
from worker.store.history_log import HistoryLog, Received
from worker.store.partition_histories import added_up, is_of_one_partition
from worker.store.snapshots import SavedPartitions
from worker.stream.assignment import Assignment
from worker.stream.background import BackgroundJob
from worker.stream.monitoring.status import Status
from worker.stream.sync.growth import Growth

EXCHANGE_EVERY_S = 0.1
_RETRY_S = 1.0


class _Round(NamedTuple):
    history: SharedHistory
    received: Received


class HistorySync:
    """Loads the history before a worker's first partition starts, and then exchanges blocks.

    With one partition there is nothing to exchange, and the history comes with its snapshot.
    """

    def __init__(
        self,
        detector: Detector,
        assignment: Assignment,
        saved: SavedPartitions,
        log: HistoryLog,
        settings: Settings,
        status: Status,
    ) -> None:
        self._detector, self._assignment, self._status = detector, assignment, status
        self._saved, self._log, self._settings = saved, log, settings
        self._growth = Growth(detector, assignment, saved, settings, status)
        self._loading: BackgroundJob[_Round] = BackgroundJob("history_restore", status, _RETRY_S)
        self._exchange: BackgroundJob[_Round] = BackgroundJob("history", status, EXCHANGE_EVERY_S)
        self._history: SharedHistory | None = None

    @property
    def is_current(self) -> bool:
        """False until a history is loaded, and again once the detector has given it up."""
        return self._history is self._detector.shared

    def allows(self, partition: int) -> bool:
        """Whether a restored partition may start."""
        if self._detector.partition_count == 1:
            return True
        return self.is_current and self._growth.allows(partition)

    def update(self) -> None:
        detector = self._detector
        if detector.partitions and not self.is_current:
            self._follow(detector.shared)
        if detector.partition_count == 1:
            return
        self._collect(0)
        if not self.is_current:
            self._load()
        if self.is_current:
            self._growth.update()
            if self._exchange.due:
                self._send()

    def send_now(self, deadline: float) -> None:
        """Send what we have counted, so that a partition's next owner has it."""
        if self.is_current and self._detector.partition_count > 1 and self._status.redis_up:
            self._collect(deadline - time.monotonic())
            if not self._exchange.busy:
                self._send()
                self._collect(deadline - time.monotonic())

    def _follow(self, history: SharedHistory) -> None:
        self._history = self._detector.shared = history
        self._growth.restart()

    def _send(self) -> None:
        history, block = self._detector.shared, self._detector.shared.take_block()
        if block:
            block |= nest(moved=self._growth.take_changes())
        exchange = partial(self._log.exchange, history.next_block, block)
        self._exchange.start(lambda: _Round(history, exchange()))

    def _collect(self, wait_s: float) -> None:
        was_busy, done = self._exchange.busy, self._exchange.take(max(wait_s, 0))
        if was_busy and not self._exchange.busy:
            self._status.history_shared = done is not None
        if done and done.history is self._detector.shared:
            self._receive(done.received)

    def _receive(self, received: Received) -> None:
        history = self._detector.shared
        history.next_block = received.next_block
        if received.blocks:
            history.receive(received.blocks)
            self._growth.receive([unnest(block, "moved") for block in received.blocks])

    def _load(self) -> None:
        if loaded := self._loading.take():
            self._follow(loaded.history)
            self._receive(loaded.received)
        elif self._assignment.waiting and self._loading.due and not self._exchange.busy:
            self._loading.start(partial(self._stored, self._detector.partition_count))

    def _stored(self, partition_count: int) -> _Round:
        """Load the latest saved history, and the blocks that came after it."""
        first = self._saved.load(0, sample=False)
        arrays = unnest(first.arrays, "shared") if first else {}
        if is_added_up := not arrays or is_of_one_partition(arrays):
            arrays = self._from_every_partition(partition_count)
        history = SharedHistory(self._settings, partition_count)
        if arrays:
            history = SharedHistory.from_arrays(arrays, self._settings)
        history.unsent, history.is_added_up = [], is_added_up
        return _Round(history, self._log.read(history.next_block))

    def _from_every_partition(self, partition_count: int) -> Arrays:
        """Add up the histories that stored format 1 keeps with each partition."""
        parts, offsets, count = [], {}, 0
        for partition in range(partition_count):
            snapshot = self._saved.load(partition, sample=False)
            if snapshot and is_of_one_partition(own := unnest(snapshot.arrays, "shared")):
                parts.append({name: array.copy() for name, array in own.items()})
                offsets[partition] = snapshot.next_offset
                count = max(count, snapshot.partition_count)
        return added_up(parts, [offsets.get(it, 0) for it in range(count)]) if parts else {}
