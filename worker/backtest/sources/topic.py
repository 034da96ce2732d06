"""Read a stretch of a topic without joining a group or committing anything."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Self

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from worker.backtest.sources.span import Span
from worker.errors import SetupError
from worker.events.decoder import Decoder
from worker.events.formats.interface import RegistryBusy, RegistryUnavailable
from worker.events.mapping.mapper import RawEvents
from worker.events.rejections import Places
from worker.kafka.clients import consumer_config, new_client
from worker.settings import Settings

_BATCH_OF_ALL = 2**16
_LARGEST_BATCH = 2**14
_SMALLEST_BATCH = 2**10
_BATCHES_AHEAD = 4
_POLL = 2**12
# An event's own time can be ahead of its record's timestamp, by a wrong clock or time zone.
_CLOCK_SKEW_S = 86400


@dataclass(slots=True)
class _Partition:
    unfetched: range
    waiting: list[Message] = field(default_factory=list)
    assigned: bool = False

    def receive(self, records: list[Message]) -> None:
        last, stop = records[-1].offset() or 0, self.unfetched.stop
        self.waiting += (
            records if last < stop else [it for it in records if (it.offset() or 0) < stop]
        )
        self.unfetched = range(last + 1, stop)


class TopicReader:
    """The committed records that the topic holds within a span when this is made.

    A span's times only narrow the read: the caller filters by each event's own time.
    The partitions can be read in any mix. One that is fetched far ahead of its reader is put aside.
    """

    def __init__(self, settings: Settings, topic: str, partitions: int, span: Span) -> None:
        named = {*span.start.offsets, *span.stop.offsets}
        if named and max(named) >= partitions:
            raise SetupError(f"{topic} has no partition {max(named)}: correct --from or --to.")
        self._topic = topic
        self._timeout_s = settings.kafka.connect_timeout
        self._consumer = new_client(Consumer, _properties(settings))
        try:
            self._partitions = [_Partition(self._range(at, span)) for at in range(partitions)]
        except KafkaException as error:
            self._consumer.close()
            raise self._unreadable(error.args[0].str()) from None
        self._size = max(self._unfetched(), 1)
        self._batch = min(max(_BATCH_OF_ALL // partitions, _SMALLEST_BATCH), _LARGEST_BATCH)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    @property
    def share_read(self) -> float:
        return 1 - self._unfetched() / self._size

    def read(self, partition: int, decoder: Decoder) -> Iterator[RawEvents]:
        """A partition's records in batches, which end at the same records each time."""
        while records := self._take(self._partitions[partition]):
            offsets = np.fromiter(map(Message.offset, records), np.int64, len(records))
            partitions = np.full_like(offsets, partition)
            places = Places(partitions, offsets, np.zeros_like(offsets), partitions)
            yield self._decode(decoder, records, places)

    def _decode(self, decoder: Decoder, records: list[Message], places: Places) -> RawEvents:
        while True:
            try:
                return decoder.read(list(map(Message.value, records)), places, records)
            except RegistryBusy:
                continue
            except RegistryUnavailable as error:
                raise SetupError(str(error)) from None

    def _unfetched(self) -> int:
        return sum(len(partition.unfetched) for partition in self._partitions)

    def _take(self, partition: _Partition) -> list[Message]:
        heard_at = time.monotonic()
        while partition.unfetched and len(partition.waiting) < self._batch:
            self._assign()
            if self._poll():
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > 3 * self._timeout_s:
                raise self._unreadable("Kafka has stopped answering")
        records = partition.waiting[: self._batch]
        del partition.waiting[: self._batch]
        return records

    def _assign(self) -> None:
        for index, partition in enumerate(self._partitions):
            room = self._batch * (_BATCHES_AHEAD if partition.assigned else _BATCHES_AHEAD // 2)
            wanted = bool(partition.unfetched) and len(partition.waiting) < room
            if wanted != partition.assigned:
                consumer, partition.assigned = self._consumer, wanted
                change = consumer.incremental_assign if wanted else consumer.incremental_unassign
                change([TopicPartition(self._topic, index, partition.unfetched.start)])

    def _poll(self) -> bool:
        """Whether any record came."""
        polled = self._consumer.consume(_POLL, 0.02)
        errors = list(filter(Message.error, polled))
        records = [message for message in polled if not message.error()] if errors else polled
        for index, run in groupby(records, Message.partition):
            self._partitions[index or 0].receive(list(run))
        for message in errors:
            self._heed(message)
        return bool(records)

    def _heed(self, message: Message) -> None:
        error = message.error()
        if error == KafkaError._PARTITION_EOF:
            # The last offset may be a marker or compacted away, so that no record has it.
            self._partitions[message.partition() or 0].unfetched = range(0)
        elif error == KafkaError._AUTO_OFFSET_RESET:
            raise self._unreadable("its oldest records expired meanwhile; try a later --from")
        elif error and error != KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise self._unreadable(error.str())

    def _range(self, partition: int, span: Span) -> range:
        place = TopicPartition(self._topic, partition)
        low, high = self._consumer.get_watermark_offsets(place, timeout=self._timeout_s)
        start, stop = span.start.offset_in(partition), span.stop.offset_in(partition)
        if span.start.time is not None:
            since_ms = max(int((span.start.time - _CLOCK_SKEW_S) * 1000), 0)
            place = TopicPartition(self._topic, partition, since_ms)
            found = self._consumer.offsets_for_times([place], timeout=self._timeout_s)[0].offset
            start = high if found < 0 else found
        return range(max(low, start or 0), high if stop is None else min(stop, high))

    def _unreadable(self, cause: str) -> SetupError:
        return SetupError(f"Can't read the topic {self._topic}: {cause}.")


def _properties(settings: Settings) -> dict[str, object]:
    return consumer_config(
        settings,
        group_id=f"{settings.name}-backtest",  # The client insists on one. It is never joined.
        enable_partition_eof=True,
        auto_offset_reset="error",
        fetch_wait_max_ms=10,
    )
