"""Under a backlog, read the partitions in step, so that shared history sees events in time order.

Kafka hands out a backlog in long runs of one partition. So records are held until every partition
that is behind has reached their timestamp. A partition that has caught up is never held.
"""

import heapq
import time
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any

from confluent_kafka import KafkaError, Message

from worker.kafka.polling import BATCH_BYTES, BATCH_SIZE
from worker.stream.assignment import AssignedPartition, Assignment
from worker.stream.input_topic import Position

MOST_HELD_BYTES = 128 << 20
"""Partitions that run ahead are paused from half of this. At all of it, nothing is waited for."""
_OBJECT_BYTES = 400
_STRIDE = 64
_RECORDS_EACH = 1024
"""Each partition in a batch has a fixed cost, so a batch of many partitions is larger."""
_PATIENCE_S = 2.0
"""A partition that gives nothing for this long, as when its leader is away, is not waited for."""
_LONGEST_HOLD_S = 10.0
"""A partition that is held for this long gives one record, so that it doesn't look stalled."""


@dataclass
class _Queue:
    owner: AssignedPartition
    behind: bool
    messages: list[Any] = field(default_factory=list)
    end: Any = None
    """The message that told of the partition's end, which must follow its records."""
    last: Any = None
    paused: bool = False
    moved_at: float = field(default_factory=time.monotonic)

    @property
    def size(self) -> int:
        return len(self.messages) * (len(self.last) + _OBJECT_BYTES) if self.messages else 0


_partition: Callable[[Any], Any] = Message.partition


def _stamp(message: Any) -> int:
    return int(message.timestamp()[1])


class TimeOrder:
    def __init__(self, assignment: Assignment) -> None:
        self.has_batch = False
        """More can be released at once, so a poll would only add to what is held."""
        self._assignment = assignment
        self._queues: dict[int, _Queue] = {}
        self._give_up_at: dict[int, float] = {}

    @property
    def is_holding(self) -> bool:
        return any(queue.messages for queue in self._queues.values())

    def clear(self) -> None:
        """Drop what is held, since it is about to be fetched again."""
        self._queues, self.has_batch = {}, False

    def release(
        self, messages: list[Any], errors: list[Any], *, is_backlog: bool
    ) -> tuple[list[Any], list[Any]]:
        """Take what was polled, and return the records and errors that may be handled now."""
        self._follow_assignment()
        self.has_batch = False
        if not self._queues and not (is_backlog and len(self._assignment.assigned) > 1):
            return messages, errors
        ready = self._hold(messages, is_backlog)
        errors = [error for error in errors if not self._holds_end(error)]
        ready += self._earliest(max(BATCH_SIZE, _RECORDS_EACH * len(self._queues)) - len(ready))
        for number, queue in list(self._queues.items()):
            if not (queue.messages or queue.behind or queue.paused):
                errors += [queue.end] if queue.end is not None else []
                del self._queues[number]
        self._pause_and_resume()
        return ready, errors

    def _follow_assignment(self) -> None:
        active = self._assignment.active
        self._queues = {n: it for n, it in self._queues.items() if active.get(n) is it.owner}
        for number in self._assignment.take_started_behind():
            if len(self._assignment.assigned) > 1:
                self._queues[number] = _Queue(active[number], behind=True)

    def _hold(self, messages: list[Any], is_backlog: bool) -> list[Any]:
        """Queue the records of partitions that are behind, and return the others."""
        ready: list[Any] = []
        for number, run in groupby(messages, _partition):
            if is_backlog and number not in self._queues and number in self._assignment.active:
                self._queues[number] = _Queue(self._assignment.active[number], behind=True)
            if (queue := self._queues.get(number)) is None:
                ready += run
                continue
            if not queue.messages:
                queue.moved_at = time.monotonic()
            queue.messages += run
            queue.last, queue.end = queue.messages[-1], None
            queue.behind |= is_backlog
        return ready

    def _holds_end(self, error: Any) -> bool:
        queue = self._queues.get(error.partition())
        if queue is None or error.error().code() != KafkaError._PARTITION_EOF:
            return False
        queue.behind = False
        if queue.last is None or error.offset() > queue.last.offset():
            queue.end = error
        return True

    def _earliest(self, most: int) -> list[Any]:
        """Take up to `most` of the records that no partition can still come before."""
        # Events of the same time then go by their partitions' numbers, as in a backtest.
        queues = [queue for _, queue in sorted(self._queues.items()) if queue.messages]
        taken: list[Any] = []
        now = time.monotonic()
        if not queues:
            return []
        most = min(most, max(BATCH_BYTES // max(1, *(len(it.last) for it in queues)), 1))
        reached = self._reached(sum(queue.size for queue in queues))
        samples = (map(_stamp, islice(it.messages, 0, None, _STRIDE)) for it in queues)
        stamps = list(islice(heapq.merge(*samples), most // _STRIDE + 1))
        until = min(reached, max(stamps)) if len(stamps) > most // _STRIDE else reached
        for queue in queues:
            count = _count_until(queue.messages, until) or now - queue.moved_at > _LONGEST_HOLD_S
            if count := min(count, most - len(taken)):
                taken += queue.messages[:count]
                del queue.messages[:count]
                queue.moved_at = now
        self.has_batch = bool(taken) and until < reached
        return taken

    def _reached(self, held_bytes: int) -> float:
        """Return the timestamp that all partitions which are behind have reached."""
        behind = {number: it for number, it in self._queues.items() if it.behind}
        awaited = {number for number, it in behind.items() if not it.messages}
        awaited |= self._assignment.waiting.keys()
        now = time.monotonic()
        self._give_up_at = {it: self._give_up_at.get(it, now + _PATIENCE_S) for it in awaited}
        if held_bytes < MOST_HELD_BYTES and now < max(self._give_up_at.values(), default=0):
            return -float("inf")
        for number in awaited & behind.keys():
            behind[number].behind = now < self._give_up_at[number]
        return min((_stamp(it.last) for it in behind.values() if it.messages), default=float("inf"))

    def _pause_and_resume(self) -> None:
        sizes = {number: queue.size for number, queue in self._queues.items()}
        share = MOST_HELD_BYTES / 2 / max(len(sizes), 1)
        is_full = sum(sizes.values()) > MOST_HELD_BYTES / 2
        for number, queue in self._queues.items():
            if is_full and not queue.paused and sizes[number] > share:
                self._assignment.pause([number])
                queue.paused = True
            elif queue.paused and sizes[number] < share / 2:
                after = Position(queue.last.offset() + 1, queue.last.leader_epoch())
                queue.paused = not self._assignment.fetch_from(number, after)


def _count_until(messages: list[Any], until: float) -> int:
    """Count the leading records up to a timestamp. Timestamps need not be in perfect order."""
    if _stamp(messages[-1]) <= until:
        return len(messages)
    return max(bisect_right(messages, until, key=_stamp), _stamp(messages[0]) <= until)
