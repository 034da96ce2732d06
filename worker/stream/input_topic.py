"""Ask the brokers about the input topic. The calls block, so keep them off the scoring thread."""

import math
import threading
import time
from datetime import datetime
from typing import NamedTuple

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
    Uuid,
)
from confluent_kafka.admin import AdminClient

from worker.kafka.clients import consumer_config, producer_config
from worker.kafka.lag import LATEST, Backlog, backlogs
from worker.kafka.truncation import surviving_offset
from worker.settings import Settings

_TIMEOUT_S = 3.0
_RECENT_S = 0.9
"""Less than the time between two tries of a restore."""


class Identity(NamedTuple):
    topic_id: str
    """Empty where the broker doesn't tell."""
    partition_count: int


class PartitionOffsets(NamedTuple):
    """Offsets of one partition."""

    first: int
    end: int
    committed: int | None
    metadata: str | None = None
    committed_epoch: int | None = None


class Position(NamedTuple):
    offset: int
    epoch: int | None = None
    """The leader epoch of the record before it. It shows whether the log was rewritten."""

    def place(self, topic: str, partition: int, metadata: str = "") -> TopicPartition:
        epoch = -1 if self.epoch is None else self.epoch
        return TopicPartition(topic, partition, self.offset, metadata, epoch)


class InputTopic:
    """Queries on connections of their own, so that no answer queues behind a fetch.

    Every method may raise `KafkaException`.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._name = settings, settings.kafka.input_topic
        self._start_from = settings.kafka.start_from
        # librdkafka drops a connection when a request on it times out, which by default takes a
        # minute. Until then, each new question to a frozen broker would queue behind the last.
        ours = {"log_level": 0, "socket_timeout_ms": int(_TIMEOUT_S * 1000)}
        self._consumer = Consumer(consumer_config(settings, retry_backoff_ms=10, **ours))
        unstable = consumer_config(settings, isolation_level="read_uncommitted", **ours)
        self._observer = Consumer(unstable)
        self._recent, self._renewing = (-math.inf, Identity("", 0)), threading.Lock()
        self._admin = AdminClient(producer_config(settings, enable_idempotence=False, **ours))

    def recent_identity(self, partition: int) -> Identity:
        """Return the identity, and renew the leaders, at most once a second for all restores.

        A query for offsets goes to the cached leader, and its failure doesn't renew the cache.
        """
        with self._renewing:
            asked_at, identity = self._recent
            if time.monotonic() > asked_at + _RECENT_S or partition >= identity.partition_count:
                self._consumer.list_topics(self._name, _TIMEOUT_S)
                identity = self.identity()
                self._recent = time.monotonic(), identity
            return identity

    def identity(self) -> Identity:
        self._consumer.poll(0)
        self._admin.poll(0)
        cluster = self._admin.list_topics(self._name, _TIMEOUT_S)
        if error := cluster.topics[self._name].error:
            raise KafkaException(error)
        count = len(cluster.topics[self._name].partitions)
        if cluster.controller_id not in cluster.brokers:  # As on librdkafka's built-in cluster.
            return Identity("", count)
        topics = TopicCollection([self._name])
        asked = self._admin.describe_topics(topics, request_timeout=_TIMEOUT_S)
        topic_id = asked[self._name].result().topic_id
        return Identity("" if str(topic_id) == str(Uuid(0, 0)) else str(topic_id), count)

    def offsets(self, partition: int) -> PartitionOffsets:
        """Fetch a partition's offsets. It fails while a transaction on the group's is open."""
        place = TopicPartition(self._name, partition)
        committed = self._committed(place)
        first, end = self._consumer.get_watermark_offsets(place, _TIMEOUT_S)
        offset = committed.offset if committed.offset >= 0 else None
        return PartitionOffsets(first, end, offset, committed.metadata, committed.leader_epoch)

    def verify(self, partition: int, position: Position, offsets: PartitionOffsets) -> Position:
        """Return the position, or a lower one if the log before it has since been truncated."""
        if position.epoch is None or position.offset <= offsets.first:
            return Position(position.offset)
        asked = {TopicPartition(self._name, partition): LATEST}
        (answer,) = self._admin.list_offsets(asked, request_timeout=_TIMEOUT_S).values()
        present = answer.result().leader_epoch
        if present is None or present < position.epoch:  # As with offsets from another cluster.
            return Position(position.offset)
        if present == position.epoch:
            return position
        offset = surviving_offset(self._settings, position.place(self._name, partition))
        return position if offset == position.offset else Position(offset)

    def backlogs(self) -> dict[int, Backlog]:
        self._admin.poll(0)
        self._observer.poll(0)
        return backlogs(self._admin, self._observer, self._name, _TIMEOUT_S)

    def start(self, partition: int, offsets: PartitionOffsets) -> int:
        """Return the offset that `kafka.start_from` means."""
        if not isinstance(self._start_from, datetime):
            return offsets.first if self._start_from == "earliest" else offsets.end
        time_ms = max(0, int(self._start_from.timestamp() * 1000))
        asked = [TopicPartition(self._name, partition, time_ms)]
        (found,) = self._consumer.offsets_for_times(asked, _TIMEOUT_S)
        if found.error:
            raise KafkaException(found.error)
        return found.offset if found.offset >= 0 else offsets.end

    def _committed(self, place: TopicPartition) -> TopicPartition:
        try:
            (committed,) = self._consumer.committed([place], _TIMEOUT_S)
            error = committed.error
        except KafkaException as exception:
            error = exception.args[0]
        if error:
            cause = (
                "the group's offset can't be read, as when a transaction on it is still open or "
                f"its coordinator is away ({error.str()})"
            )
            raise KafkaException(KafkaError(error.code(), cause))
        return committed
