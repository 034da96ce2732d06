"""Poll a consumer for a batch of records, with their partitions and offsets as arrays."""

from dataclasses import dataclass
from itertools import compress
from operator import itemgetter
from typing import Any, Self

import numpy as np
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from worker.arrays import Bools, Floats, Ints
from worker.errors import SetupError

BATCH_SIZE = 8192
BATCH_BYTES = 16 << 20
SAMPLE_SIZE = 8
_BACKLOG_BYTES = 4 << 20
"""Half of librdkafka's queue, which holds fewer than `BATCH_SIZE` wide records."""

_REFUSALS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError._FATAL,
)


@dataclass(frozen=True)
class Records:
    """A polled batch. Within a partition, offsets rise, and may have gaps."""

    messages: list[Any]
    partition: Ints
    offset: Ints

    @classmethod
    def of(cls, messages: list[Any]) -> Self:
        return cls(
            messages,
            np.fromiter(map(Message.partition, messages), np.int64, len(messages)),
            np.fromiter(map(Message.offset, messages), np.int64, len(messages)),
        )

    def __len__(self) -> int:
        return len(self.messages)

    def values(self) -> list[bytes | None]:
        return list(map(Message.value, self.messages))

    def where(self, kept: Bools) -> Self:
        if kept.all():
            return self
        messages = list(compress(self.messages, kept.tolist())) if kept.any() else []
        return type(self)(messages, self.partition[kept], self.offset[kept])

    def arrivals_s(self, places: set[tuple[int, int]]) -> list[float]:
        """The timestamps, where there are any, of the records at these partitions and offsets."""
        wanted = np.isin(self.offset, [offset for _, offset in places])
        found = (self.messages[row] for row in np.flatnonzero(wanted).tolist())
        stamps_ms = (it.timestamp()[1] for it in found if (it.partition(), it.offset()) in places)
        return [stamp_ms / 1000 for stamp_ms in stamps_ms if stamp_ms > 0]

    def timestamps_s(self, partitions: Ints, offsets: Ints) -> Floats:
        """The timestamps of the records at these places. One that has none gets a negative one."""
        stamps = map(itemgetter(1), map(Message.timestamp, self.messages))
        stamps_s = np.fromiter(stamps, np.int64, len(self)) / 1000
        if np.array_equal(offsets, self.offset) and np.array_equal(partitions, self.partition):
            return stamps_s
        width = int(self.partition.max()) + 1
        places = self.offset * width + self.partition
        order = np.argsort(places)
        return stamps_s[order[np.searchsorted(places, offsets * width + partitions, sorter=order)]]

    def next_offsets(self) -> dict[int, int]:
        """The next offset to read in each partition, after these records."""
        run_ends = self._run_ends()
        partitions, offsets = self.partition[run_ends], self.offset[run_ends] + 1
        return dict(zip(partitions.tolist(), offsets.tolist(), strict=True))

    def next_places(self) -> list[TopicPartition]:
        """The next offsets with their leader epochs, by which a truncated log is detected later."""
        lasts = (self.messages[row] for row in self._run_ends().tolist())
        return [_place_after(it) for it in {it.partition(): it for it in lasts}.values()]

    def _run_ends(self) -> Ints:
        return np.flatnonzero(np.diff(self.partition, append=-1))


def _place_after(message: Any) -> TopicPartition:
    epoch = -1 if message.leader_epoch() is None else message.leader_epoch()
    return TopicPartition(message.topic(), message.partition(), message.offset() + 1, "", epoch)


def rest_of_batch(consumer: Consumer, first: list[Any], wait_s: float) -> list[Any]:
    """Take as many more messages as, by the size of the first few, make about `BATCH_BYTES`."""
    if not first:
        return []
    fitting = min(BATCH_SIZE, BATCH_BYTES // max(1, *map(len, first)))
    return consumer.consume(max(0, fitting - len(first)), wait_s)


def shows_backlog(messages: list[Any], errors: list[Any]) -> bool:
    """Tell whether a poll brought so many records, or bytes, that more are likely to be waiting."""
    size = min(map(len, messages[:SAMPLE_SIZE]), default=0) * len(messages)
    return len(messages) + len(errors) >= BATCH_SIZE or size >= _BACKLOG_BYTES


def poll(consumer: Consumer, wait_s: float) -> tuple[list[Any], list[Any]]:
    """Return the records and the error messages that have arrived, waiting only if none has.

    Rebalance callbacks run in here, so a record may be of a partition that has since gone.
    """
    # With a timeout, `consume` would wait all of it for a full batch.
    messages = consumer.consume(SAMPLE_SIZE, 0)
    if not messages and (first := consumer.poll(wait_s)) is not None:
        messages = [first]
    messages += rest_of_batch(consumer, messages, 0)
    if not any(map(Message.error, messages)):
        return messages, []
    errors = list(filter(Message.error, messages))
    for error in filter(None, map(Message.error, errors)):
        if error.fatal() or error.code() in _REFUSALS:
            raise SetupError(f"Kafka refused the consumer: {error.str()}.")
    return [message for message in messages if not message.error()], errors
