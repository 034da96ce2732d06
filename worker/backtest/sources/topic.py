"""Read a span of a topic as decoded batches, one partition at a time."""

import time
from collections.abc import Iterator
from typing import Self

import numpy as np
from confluent_kafka import Message

from worker.backtest.sources.span import Span
from worker.errors import SetupError
from worker.events.decoder import Decoder
from worker.events.formats.interface import RegistryBusy, RegistryUnavailable
from worker.events.mapping.mapper import RawEvents
from worker.events.rejections import Places
from worker.kafka.topic_reader import TopicReader
from worker.settings import Settings

_BATCH_OF_ALL = 2**16
"""The records in one batch of every partition together."""
_LARGEST_BATCH = 2**14
_SMALLEST_BATCH = 2**10
_BATCHES_AHEAD = 4
_RECORD_BYTES = 1024
"""A larger record takes the room of several in a batch."""
# An event's own time can be ahead of its record's timestamp, by a wrong clock or time zone.
_CLOCK_SKEW_S = 86400


class TopicSpan:
    """The committed records that the topic holds within a span when this is made.

    A span's times only narrow the read: the caller filters by each event's own time.
    Partitions can be read in any order. Fetching stops for one whose buffer is full.
    """

    def __init__(self, settings: Settings, topic: str, partitions: int, span: Span) -> None:
        named = {*span.start.offsets, *span.stop.offsets}
        if named and max(named) >= partitions:
            raise SetupError(f"{topic} has no partition {max(named)}: correct --from or --to.")
        self._timeout_s = settings.kafka.connect_timeout
        self._reader = TopicReader(
            settings, topic, strict=True, group_id=f"{settings.name}-backtest", fetch_wait_max_ms=10
        )
        try:
            self._reader.unread = {at: self._offsets(at, span) for at in range(partitions)}
        except SetupError:
            self._reader.close()
            raise
        self.offsets = dict(self._reader.unread)
        self._buffers: list[list[Message]] = [[] for _ in range(partitions)]
        self._bytes = [0] * partitions
        self._fetching: set[int] = set()
        self._size = max(self._unread(), 1)
        self._batch = min(max(_BATCH_OF_ALL // partitions, _SMALLEST_BATCH), _LARGEST_BATCH)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    @property
    def share_read(self) -> float:
        return 1 - self._unread() / self._size

    def read(self, partition: int, decoder: Decoder) -> Iterator[RawEvents]:
        """Yield a partition's records in batches, which end at the same records on every run."""
        while records := self._next_batch(partition):
            offsets = np.fromiter(map(Message.offset, records), np.int64, len(records))
            partitions = np.full_like(offsets, partition)
            places = Places(partitions, offsets, np.zeros_like(offsets), partitions)
            yield _decode(decoder, records, places)

    def _offsets(self, partition: int, span: Span) -> range:
        held = self._reader.offsets(partition)
        start, stop = span.start.offset_in(partition), span.stop.offset_in(partition)
        if span.start.time is not None:
            found = self._reader.offset_at(partition, span.start.time - _CLOCK_SKEW_S)
            start = held.stop if found is None else found
        stop = held.stop if stop is None else min(stop, held.stop)
        return range(max(held.start, start or 0), stop)

    def _unread(self) -> int:
        return sum(map(len, self._reader.unread.values()))

    def _next_batch(self, partition: int) -> list[Message]:
        buffer, heard_at = self._buffers[partition], time.monotonic()
        while self._reader.unread[partition] and self._filled(partition) < self._batch:
            self._fetch_where_there_is_room()
            for number, records in self._reader.poll():
                self._buffers[number] += records
                self._bytes[number] += sum(map(len, records))
                heard_at = time.monotonic()
            if time.monotonic() - heard_at > 3 * self._timeout_s:
                raise self._reader.failure("Kafka has stopped answering")
        sizes = np.fromiter(map(len, buffer[: self._batch]), np.int64).cumsum()
        fitting = int(sizes.searchsorted(self._batch * _RECORD_BYTES)) + 1
        records = buffer[: min(fitting, self._batch)]
        del buffer[: len(records)]
        self._bytes[partition] -= int(sizes[len(records) - 1]) if records else 0
        return records

    def _filled(self, partition: int) -> int:
        return max(len(self._buffers[partition]), self._bytes[partition] // _RECORD_BYTES)

    def _fetch_where_there_is_room(self) -> None:
        """Stop fetching a partition whose buffer is full, and start again once it is half empty."""
        for partition in range(len(self._buffers)):
            fetching = partition in self._fetching
            room = self._batch * (_BATCHES_AHEAD if fetching else _BATCHES_AHEAD // 2)
            wanted = bool(self._reader.unread[partition]) and self._filled(partition) < room
            if wanted and not fetching:
                self._reader.fetch(partition)
                self._fetching.add(partition)
            elif fetching and not wanted:
                self._reader.stop_fetching(partition)
                self._fetching.remove(partition)


def _decode(decoder: Decoder, records: list[Message], places: Places) -> RawEvents:
    while True:
        try:
            return decoder.read(list(map(Message.value, records)), places, records)
        except RegistryBusy:
            continue
        except RegistryUnavailable as error:
            raise SetupError(str(error)) from None
