"""Read a stretch of a topic without joining a group or committing anything."""

import time
from collections.abc import Iterator
from typing import Self

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from worker.backtest.bounds import Span
from worker.backtest.intake import Progress, unwatched
from worker.errors import SetupError
from worker.events.outcomes import Places
from worker.kafka import consumer_config, new_client
from worker.settings import Settings

_BATCH = 20_000
# An event's own time can be ahead of its record's timestamp, by a wrong clock or time zone.
_CLOCK_SKEW_S = 86400


class TopicReader:
    """The committed records that the topic holds within a span when this is made.

    A span's times only narrow the read: the caller filters by each event's own time.
    """

    def __init__(self, settings: Settings, topic: str, partitions: int, span: Span) -> None:
        named = {*span.start.offsets, *span.stop.offsets}
        if named and max(named) >= partitions:
            raise SetupError(f"{topic} has no partition {max(named)}: correct --from or --to.")
        self._topic = topic
        self._timeout_s = settings.kafka.connect_timeout
        self._consumer = new_client(Consumer, _properties(settings))
        try:
            self._offsets = [self._range(index, span) for index in range(partitions)]
        except KafkaException as error:
            self._consumer.close()
            raise self._unreadable(error.args[0].str()) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def batches(self, partition: int, progress: Progress = unwatched) -> Iterator[list[Message]]:
        offsets = self._offsets[partition]
        if not offsets:
            return
        self._consumer.assign([TopicPartition(self._topic, partition, offsets.start)])
        before, total = sum(map(len, self._offsets[:partition])), sum(map(len, self._offsets))
        batch: list[Message] = []
        for records in self._polls(offsets.stop):
            batch += records
            if len(batch) >= _BATCH:
                yield batch
                progress("Reading", (before + (batch[-1].offset() or 0) - offsets.start) / total)
                batch = []
        self._consumer.unassign()
        if batch:
            yield batch

    def _polls(self, stop: int) -> Iterator[list[Message]]:
        # The offset before `stop` may be a marker or compacted away, so the end is also an event.
        silent_since = time.monotonic()
        while time.monotonic() - silent_since < 3 * self._timeout_s:
            polled = self._consumer.consume(_BATCH, 0.02)
            records = [message for message in polled if message.error() is None]
            ended = len(records) < len(polled) and self._reached_the_end(polled)
            if ended or (records and (records[-1].offset() or 0) >= stop - 1):
                yield [record for record in records if (record.offset() or 0) < stop]
                return
            if records:
                yield records
                silent_since = time.monotonic()
        raise self._unreadable("Kafka has stopped answering")

    def _reached_the_end(self, polled: list[Message]) -> bool:
        errors = [error for message in polled if (error := message.error()) is not None]
        for error in errors:
            if error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise self._unreadable("its oldest records expired meanwhile; try a later --from")
            if error.code() not in (
                KafkaError._PARTITION_EOF,
                KafkaError.GROUP_AUTHORIZATION_FAILED,
            ):
                raise self._unreadable(error.str())
        return any(error.code() == KafkaError._PARTITION_EOF for error in errors)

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


def places_of(records: list[Message], partition: int) -> Places:
    offsets = np.array([record.offset() for record in records], np.int64)
    partitions = np.full(len(records), partition, np.int64)
    return Places(partitions, offsets, np.zeros_like(offsets), partitions)


def _properties(settings: Settings) -> dict[str, object]:
    return consumer_config(
        settings,
        group_id=f"{settings.name}-backtest",  # The client insists on one. It is never joined.
        enable_auto_commit=False,
        enable_partition_eof=True,
        auto_offset_reset="error",
        fetch_wait_max_ms=10,
    )
