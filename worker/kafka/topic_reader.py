"""Read a topic's committed records without joining a group or committing any offset."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any, Self

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from worker.errors import SetupError
from worker.kafka.clients import consumer_config, leave, new_client
from worker.kafka.polling import SAMPLE_SIZE, rest_of_batch
from worker.kafka.topics import require_topics
from worker.settings import Settings

_POLL_S = 0.02
_FIND_PARTITIONS_EVERY_S = 5.0
_NO_END = 2**62


class TopicReader:
    """Reads a range of offsets from each chosen partition. Failures raise `SetupError`.

    A `strict` reader fails on any error, such as records that expire before they are read. Any
    other reader fails only if Kafka refuses it. `properties` go to `consumer_config`.
    """

    def __init__(
        self, settings: Settings, topic: str, *, strict: bool = False, **properties: Any
    ) -> None:
        self.unread: dict[int, range] = {}
        """The offsets still to be read, by partition. Set a partition's before `fetch`."""
        self._topic, self._strict = topic, strict
        self._timeout_s = settings.kafka.connect_timeout
        ours: dict[str, Any] = {"enable_partition_eof": True}
        if strict:
            ours["auto_offset_reset"] = "error"
        self._consumer = new_client(Consumer, consumer_config(settings, **ours | properties))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        leave(self._consumer)

    @property
    def finished(self) -> bool:
        return not any(self.unread.values())

    def offsets(self, partition: int) -> range:
        """The offsets that the partition holds now, up to its first open transaction."""
        with self._asking():
            place = TopicPartition(self._topic, partition)
            return range(*self._consumer.get_watermark_offsets(place, self._timeout_s))

    def offset_at(self, partition: int, time_s: float) -> int | None:
        """The offset of the first record with this timestamp or a later one, if there is one."""
        with self._asking():
            place = TopicPartition(self._topic, partition, max(int(time_s * 1000), 0))
            (found,) = self._consumer.offsets_for_times([place], self._timeout_s)
        return found.offset if found.offset >= 0 else None

    def new_partitions(self) -> set[int]:
        """The topic's partitions that `unread` lacks, or none if Kafka doesn't answer at once."""
        try:
            described = self._consumer.list_topics(self._topic, 1).topics[self._topic]
        except KafkaException:
            return set()
        return set(described.partitions) - self.unread.keys()

    def fetch(self, partition: int) -> None:
        """Start fetching the partition's unread offsets."""
        start = self.unread[partition].start
        self._consumer.incremental_assign([TopicPartition(self._topic, partition, start)])

    def stop_fetching(self, partition: int) -> None:
        self._consumer.incremental_unassign([TopicPartition(self._topic, partition)])

    def poll(self) -> list[tuple[int, list[Message]]]:
        """Wait briefly, and return what has arrived as runs of one partition's records."""
        polled = self._consumer.consume(SAMPLE_SIZE, _POLL_S)
        polled += rest_of_batch(self._consumer, polled, _POLL_S)
        errors = list(filter(Message.error, polled))
        records = [message for message in polled if not message.error()] if errors else polled
        runs = [
            (partition or 0, self._advance(partition or 0, list(run)))
            for partition, run in groupby(records, Message.partition)
        ]
        for message in errors:
            self._handle_error(message)
        return runs

    def poll_records(self) -> list[Message]:
        """The same as `poll`, in one list."""
        return [record for _, run in self.poll() for record in run]

    def failure(self, cause: str) -> SetupError:
        return SetupError(f"Can't read the topic {self._topic}: {cause}.")

    def _advance(self, partition: int, records: list[Message]) -> list[Message]:
        """Mark the records as read, and return those that lie within the partition's range."""
        last, stop = records[-1].offset() or 0, self.unread[partition].stop
        self.unread[partition] = range(last + 1, stop)
        return records if last < stop else [it for it in records if (it.offset() or 0) < stop]

    def _handle_error(self, message: Message) -> None:
        error = message.error()
        # librdkafka insists on a group id and looks up its coordinator, but we never join it.
        if error is None or error == KafkaError.GROUP_AUTHORIZATION_FAILED:
            return
        if error == KafkaError._PARTITION_EOF:
            # The last offset may be a transaction marker or compacted away, so no record has it.
            self.unread[message.partition() or 0] = range(0)
        elif self._strict and error == KafkaError._AUTO_OFFSET_RESET:
            raise self.failure("its oldest records expired meanwhile; try a later --from")
        elif (
            self._strict
            or error.fatal()
            or error.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError._FATAL)
        ):
            raise self.failure(error.str())

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.failure(error.args[0].str()) from None


def read_latest(reader: TopicReader, partitions: int, each: int, wait_s: float) -> list[Message]:
    """The records at the last `each` offsets of every partition, or those that come in `wait_s`."""
    for partition in range(partitions):
        if offsets := reader.offsets(partition)[-each:]:
            reader.unread[partition] = offsets
            reader.fetch(partition)
    records, deadline = [], time.monotonic() + wait_s
    while not reader.finished and time.monotonic() < deadline:
        records += reader.poll_records()
    return records


def read_topic(
    settings: Settings, topic: str, stop: threading.Event, *, from_start: bool, follow: bool
) -> Iterator[list[Message]]:
    """Yield batches of records, some of them empty, until the topic's end or until `stop` is set.

    With `follow` there is no end, and partitions that are added are read from their start.
    """
    partitions = set(range(require_topics(settings, topic)[topic]))
    with TopicReader(settings, topic, enable_partition_eof=not follow) as reader:
        _fetch_from(reader, partitions, OFFSET_BEGINNING if from_start else OFFSET_END)
        find_at = time.monotonic() + _FIND_PARTITIONS_EVERY_S
        while not reader.finished and not stop.is_set():
            if follow and time.monotonic() >= find_at:
                _fetch_from(reader, reader.new_partitions(), OFFSET_BEGINNING)
                find_at = time.monotonic() + _FIND_PARTITIONS_EVERY_S
            yield reader.poll_records()


def _fetch_from(reader: TopicReader, partitions: set[int], start: int) -> None:
    for partition in partitions:
        reader.unread[partition] = range(start, _NO_END)
        reader.fetch(partition)
