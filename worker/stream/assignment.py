"""The partitions that this worker owns, from their assignment until their release."""

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import structlog
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from worker.arrays import Ints
from worker.detection.detector import Detector
from worker.errors import SetupError
from worker.kafka.polling import Records
from worker.settings import Settings
from worker.store.snapshots import SavedPartitions
from worker.stream.background import BackgroundJob
from worker.stream.dead_letters import Streak
from worker.stream.input_topic import Identity, InputTopic, Position
from worker.stream.monitoring.stalls import OwnerReport
from worker.stream.monitoring.status import Status
from worker.stream.recovery import Recovery, announce_growth, recover

log = structlog.get_logger()

_RESTORES_AT_ONCE = 4
_RETRY_S = 1.0
_WAKE_S = 2.0
"""Timeout of the request that wakes the fetcher. It may queue behind a fetch, and if it times out
librdkafka drops the connection, so it is well above a fetch's wait."""
_MOST_WAKES = 3
"""Of many partitions only the last send that request, since it can take a fetch's wait."""
_IDENTIFY_EVERY_S = 5.0
_NEVER = np.iinfo(np.int64).max


@dataclass
class AssignedPartition:
    """A restored partition. Its state covers exactly the records below `next_offset`."""

    next_offset: int
    committed: int
    saved: int
    """The offset of its last snapshot, or of the start of its replay."""
    streak: Streak
    unrecorded: bool
    """The group has no offset for it yet, so a restart would choose a start anew."""
    epoch: int | None = None
    """The leader epoch of the record before `next_offset`, if it is known."""
    saved_version: int = 0
    """The detector's version at that snapshot, since labels change state as records do."""
    saved_at: float = field(default_factory=time.monotonic)
    unsaved_since: float | None = None
    """When work that no snapshot holds was first committed, in seconds since the epoch."""

    def save_soon(self) -> None:
        self.saved_at, self.saved_version = -math.inf, -1

    @property
    def replaying(self) -> bool:
        return self.next_offset < self.committed

    @property
    def position(self) -> Position:
        return Position(self.next_offset, self.epoch)


class Assignment:
    """Restores assigned partitions, and tracks their offsets.

    A partition stays paused until its state is loaded. The others flow meanwhile.
    """

    def __init__(
        self,
        consumer: Consumer,
        detector: Detector,
        topic: InputTopic,
        saved: SavedPartitions,
        settings: Settings,
        status: Status,
    ) -> None:
        self.active: dict[int, AssignedPartition] = {}
        self.waiting: dict[int, BackgroundJob[Recovery]] = {}
        self.identity = Identity("", detector.partition_count)
        self._recovered: dict[int, Recovery] = {}
        self._started_behind: list[int] = []
        self._first_count = detector.partition_count
        self._consumer, self._detector, self._status = consumer, detector, status
        self._name = settings.kafka.input_topic
        self._topic = topic
        self._recover = partial(recover, topic=self._topic, saved=saved, settings=settings)
        self._pool = ThreadPoolExecutor(_RESTORES_AT_ONCE, "restore")
        self._identify: BackgroundJob[Identity] = BackgroundJob(
            "topic_check", status, _IDENTIFY_EVERY_S
        )

    @property
    def assigned(self) -> list[int]:
        return [*self.active, *self.waiting]

    @property
    def restored(self) -> bool:
        return not self.waiting and not any(owned.replaying for owned in self.active.values())

    def assign(self, partitions: list[int]) -> None:
        # Were a later seek ever missed, `unread` would drop the old records and none be skipped.
        places = [TopicPartition(self._name, number, OFFSET_BEGINNING) for number in partitions]
        self._consumer.incremental_assign(places)
        self.reload(partitions)

    def reload(self, partitions: list[int]) -> None:
        """Forget what is in memory, and start again from what the servers hold."""
        self.release(partitions)
        self.pause(partitions)
        for number in partitions:
            self.waiting[number] = BackgroundJob(
                f"restore_{number}", self._status, _RETRY_S, self._pool
            )

    def restart(self, partition: int) -> None:
        """Reload a partition whose offset is out of range, where librdkafka refuses any seek."""
        self._consumer.incremental_unassign([TopicPartition(self._name, partition)])
        self.assign([partition])

    def pause(self, partitions: Iterable[int]) -> None:
        self._consumer.pause([TopicPartition(self._name, number) for number in partitions])

    def resume(self) -> list[int]:
        """Fetch again from where each partition's state ends. Returns those whose seek failed."""
        return [n for n, owned in self.active.items() if not self.fetch_from(n, owned.position)]

    def release(self, partitions: list[int]) -> None:
        for number in partitions:
            self._detector.release(number)
            self.active.pop(number, None)
            self._recovered.pop(number, None)
            if restore := self.waiting.pop(number, None):
                restore.cancel()

    def take_started_behind(self) -> list[int]:
        """List the partitions that have been restored since the last call, with records to read."""
        started, self._started_behind = self._started_behind, []
        return [number for number in started if number in self.active]

    def update(self, may_start: Callable[[int], bool]) -> None:
        """Start restores, finish those that `may_start`, and notice changes to the topic."""
        for number, restore in list(self.waiting.items()):
            if recovery := restore.take():
                self._check_identity(recovery.identity)
                self._recovered[number] = recovery
            if number in self._recovered:
                if may_start(number):
                    self._activate(number, self._recovered.pop(number))
            elif restore.due:
                restore.start(partial(self._recover, number, new=number >= self._first_count))
        asked = self._identify.busy
        if identity := self._identify.take():
            self._check_identity(identity)
        if asked and not self._identify.busy:
            self._status.kafka_up = identity is not None
        if self._identify.due:
            self._identify.start(self._topic.identity)

    def unread(self, records: Records) -> tuple[Records, Records]:
        """Split a batch into records to replay and new ones.

        Records that were already read, or whose partition is paused or gone, are dropped.
        """
        size = int(records.partition.max()) + 1
        next_offset: Ints = np.full(size, _NEVER)
        committed = next_offset.copy()
        for number, owned in self.active.items():
            if number < size:
                next_offset[number], committed[number] = owned.next_offset, owned.committed
        wanted = records.offset >= next_offset[records.partition]
        new = records.offset >= committed[records.partition]
        return records.where(wanted & ~new), records.where(wanted & new)

    def advance(self, next_offsets: dict[int, int]) -> None:
        for number, offset in next_offsets.items():
            if owned := self.active.get(number):
                if owned.next_offset < owned.committed <= offset:
                    log.info("partition_replayed", partition=number, next_offset=owned.committed)
                if owned.next_offset < offset:
                    owned.next_offset, owned.epoch = offset, None

    def note_epochs(self, places: Iterable[TopicPartition]) -> None:
        """Record the leader epoch of each place whose offset is its partition's `next_offset`."""
        for place in places:
            owned = self.active.get(place.partition)
            if owned and owned.next_offset == place.offset and owned.epoch is None:
                owned.epoch = place.leader_epoch

    def reach_end(self, partition: int, offset: int) -> None:
        """Advance to the partition's end, past transaction markers, which would show as lag."""
        self.advance({partition: offset})
        # The markers may be a later leader's than the last record, and only librdkafka saw them.
        self.note_epochs(self._consumer.position([TopicPartition(self._name, partition)]))

    def uncommitted(self) -> list[TopicPartition]:
        """The offsets that the next transaction must commit."""
        return [
            owned.position.place(self._name, number, owned.streak.metadata)
            for number, owned in self.active.items()
            if owned.next_offset > owned.committed or (owned.unrecorded and not owned.replaying)
        ]

    def note_committed(self, offsets: list[TopicPartition]) -> None:
        for place in offsets:
            owned = self.active[place.partition]
            owned.committed, owned.unrecorded = place.offset, False
            if owned.saved < owned.committed:
                owned.unsaved_since = owned.unsaved_since or time.time()

    def measure(self) -> None:
        """Bring the figures of the restored partitions in `Status` up to date."""
        status, states = self._status, self._detector.partitions
        status.unsaved_since = {
            number: owned.unsaved_since for number, owned in self.active.items()
        }
        status.clocks = {number: it.time for number, it in states.items() if it.clock.events}
        status.entities = len(self._detector.shared.entities)
        status.late_events = {number: it.clock.late_events for number, it in states.items()}

    def reports(self) -> dict[int, OwnerReport]:
        """Report each partition's committed offset, and why it waits. Safe on any thread."""
        reports = {}
        for number, restore in dict(self.waiting).items():
            cause = f": {restore.failure.rstrip('.')}." if restore.failure else "."
            reports[number] = OwnerReport(None, f"It is waiting to be restored{cause}")
        for number, owned in dict(self.active).items():
            replay = "It is replaying records to rebuild its history." if owned.replaying else None
            reports[number] = OwnerReport(owned.committed, replay)
        return reports

    def _activate(self, number: int, recovery: Recovery) -> None:
        (start, epoch), emit_from = recovery.start, recovery.plan.emit_from
        if not self.fetch_from(number, recovery.start):
            return  # librdkafka hasn't started the partition yet. The restore is tried again.
        self.release([number])
        self._detector.adopt(number, recovery.state)
        unrecorded = recovery.offsets.committed != emit_from
        self.active[number] = AssignedPartition(
            start, emit_from, start, recovery.streak, unrecorded, epoch
        )
        if recovery.is_from_fewer_partitions:
            self.active[number].save_soon()
        if start < recovery.offsets.end:
            self._started_behind.append(number)
        if recovery.truncated:
            self._detector.shared.counted_below[number] = emit_from
        self._status.truncations += recovery.truncated
        log.info(
            "partition_restored", partition=number, next_offset=start, to_replay=emit_from - start
        )

    def fetch_from(self, number: int, position: Position) -> bool:
        place = position.place(self._name, number)
        try:
            self._consumer.seek(place)
        except KafkaException:
            return False
        self._consumer.resume([place])
        if len(self.waiting) <= _MOST_WAKES:
            with suppress(KafkaException):
                # Resuming leaves the fetcher asleep for up to a second. A request wakes it.
                self._consumer.get_watermark_offsets(place, _WAKE_S)
        return True

    def _check_identity(self, identity: Identity) -> None:
        """Follow added partitions, and raise `SetupError` if the topic was recreated."""
        if "" != self.identity.topic_id != identity.topic_id != "":
            raise SetupError(
                f"The topic {self._name} was recreated: stop all workers and run "
                "`fraud-worker reset` to rebuild history from the new one."
            )
        count = max(identity.partition_count, self.identity.partition_count)
        if count > self.identity.partition_count:
            announce_growth(self.identity.partition_count, count)
        self.identity = Identity(identity.topic_id or self.identity.topic_id, count)
        self._detector.partition_count = count
