"""Read the feedback topic's labels and markers, going on from where a stored book has got to."""

import time
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC
from typing import Any, NamedTuple

import msgspec
import numpy as np
import structlog
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from worker.arrays import Bools, Keys, Records
from worker.detection.state.labels import LABEL, Label
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.hashing import PLAIN, hash_column
from worker.kafka.clients import consumer_config, new_client
from worker.kafka.polling import poll
from worker.settings import Settings
from worker.stream.feedback_format import LabelRecord, MarkerRecord, parse_feedback

log = structlog.get_logger()

_LOOK_EVERY_S = 3.0
_WAIT_S = 0.5
_FRESH_S = 60.0
"""A label that was sent within this of its `known_at` was given just now, and is not history."""


class Bookmark(NamedTuple):
    """The last record that was read from a partition."""

    partition: int
    offset: int
    checksum: int
    """Tells another record at that offset, as in a topic that was recreated or truncated."""

    @classmethod
    def of(cls, message: Any) -> "Bookmark":
        checksum = zlib.crc32(message.value() or b"", message.timestamp()[1] % 2**32)
        return cls(message.partition(), message.offset(), checksum)


class Arrived(NamedTuple):
    labels: Records
    counts: Counter[str]
    """Of markers, and of each problem."""
    markers: dict[int, float]
    bookmarks: list[Bookmark]


class FeedbackTopic:
    """Reads every partition, outside the group. The topic may appear at any time.

    A partition is read from its start, unless it still holds the record of its bookmark.
    """

    def __init__(self, settings: Settings, bookmarks: Iterable[Bookmark] = ()) -> None:
        self._name = settings.kafka.feedback_topic
        self._cards = CardNames(settings.input, may_number=False)
        properties = consumer_config(
            settings, log_level=0, fetch_wait_max_ms=500, enable_partition_eof=True
        )
        self._consumer = new_client(Consumer, properties)
        self._bookmarks = {it.partition: it for it in bookmarks}
        self._unchecked = set(self._bookmarks)
        self._partitions: set[int] = set()
        self._read_once: set[int] = set()
        self._look_at = 0.0

    @property
    def caught_up(self) -> bool:
        """Whether every partition that we know of has been read to its end at some time."""
        return self._read_once >= self._partitions

    def read(self, wait_s: float = _WAIT_S) -> Arrived:
        """Wait briefly, and return what has arrived."""
        if time.monotonic() >= self._look_at:
            try:
                self._find_partitions()
            finally:  # Or a broker that is silent would leave no time to read from the others.
                self._look_at = time.monotonic() + _LOOK_EVERY_S
        messages, errors = poll(self._consumer, wait_s)
        ends = {it.partition() for it in errors if it.error().code() == KafkaError._PARTITION_EOF}
        for partition in tuple(self._unchecked):
            messages = self._check_bookmark(partition, messages, ends)
        self._read_once |= ends
        lasts = {it.partition(): it for it in messages}
        self._bookmarks |= {partition: Bookmark.of(it) for partition, it in lasts.items()}
        return Arrived(*self._parse(messages), list(self._bookmarks.values()))

    def _check_bookmark(self, partition: int, messages: list[Any], ends: set[int]) -> list[Any]:
        """Leave out a partition's first record if it is the bookmark's. Otherwise start again."""
        first = next((it for it in messages if it.partition() == partition), None)
        if first is None and partition not in ends:
            return messages
        self._unchecked.remove(partition)
        if first is not None and Bookmark.of(first) == self._bookmarks[partition]:
            return [it for it in messages if it is not first]
        del self._bookmarks[partition]
        ends.discard(partition)
        place = TopicPartition(self._name, partition, OFFSET_BEGINNING)
        self._consumer.incremental_unassign([place])
        self._consumer.incremental_assign([place])
        return [it for it in messages if it.partition() != partition]

    def _parse(self, messages: list[Any]) -> tuple[Records, Counter[str], dict[int, float]]:
        records, stamps_ms, counts, markers = [], [], Counter[str](), dict[int, float]()
        for message in messages:
            try:
                record = parse_feedback(message.value())
            except (ValueError, RecursionError):
                if not counts["malformed"]:
                    place = {"partition": message.partition(), "offset": message.offset()}
                    log.warning("feedback_malformed", **place)
                counts["malformed"] += 1
                continue
            if isinstance(record, MarkerRecord):
                markers[record.card] = max(record.at, markers.get(record.card, 0))
                counts["marker"] += 1
            else:
                records.append(record)
                stamps_ms.append(message.timestamp()[1])
        return self._labels(records, stamps_ms, counts), counts, markers

    def _labels(
        self, records: list[LabelRecord], stamps_ms: list[int], counts: Counter[str]
    ) -> Records:
        """Convert records a column at a time, but for those that may hold a card number."""
        labels, arrived_s = np.zeros(len(records), LABEL), np.array(stamps_ms) / 1000
        if not records:
            return labels
        ids, frauds, sources, known, cards, merchants = zip(
            *map(msgspec.structs.astuple, records), strict=True
        )
        labels["fraud"], labels["chargeback"] = frauds, [it == "chargeback" for it in sources]
        labels["known_at"] = [
            (it if it.tzinfo else it.replace(tzinfo=UTC)).timestamp() if it else np.nan
            for it in known
        ]
        np.copyto(labels["known_at"], arrived_s, where=np.isnan(labels["known_at"]))
        is_plain = np.ones(len(records), bool)
        for field, names in (("id", ids), ("card", cards), ("merchant", merchants)):
            labels[field], its_plain = _plain_keys(names)
            is_plain &= its_plain
        for row in np.flatnonzero(~is_plain | (labels["id"] == 0)).tolist():
            labels[row] = self._label(records[row], arrived_s[row], counts)
        is_fresh = np.abs(labels["known_at"] - arrived_s) <= _FRESH_S
        labels["sent_at"] = np.where(is_fresh, arrived_s, np.inf)
        return labels

    def _label(self, record: LabelRecord, arrived_s: float, counts: Counter[str]) -> Label:
        try:
            return record.label(self._cards, arrived_s)
        except SetupError:
            counts["card_number_ignored"] += 1
            return msgspec.structs.replace(record, card=None).label(self._cards, arrived_s)

    def _find_partitions(self) -> None:
        """Start reading any new partitions.

        Asking on the reading client also tells it of new leaders, before its own refresh.
        """
        topic = self._consumer.list_topics(self._name, _LOOK_EVERY_S).topics[self._name]
        if new := topic.partitions.keys() - self._partitions:
            starts = {number: it.offset for number, it in self._bookmarks.items()}
            places = [TopicPartition(self._name, n, starts.get(n, OFFSET_BEGINNING)) for n in new]
            self._consumer.incremental_assign(places)
            self._partitions |= new
            log.info("feedback_topic_found", topic=self._name, partitions=len(self._partitions))


def _plain_keys(names: Sequence[str | int | None]) -> tuple[Keys, Bools]:
    """Hash names, and tell which of them are surely their own stored names."""
    column = RawColumn.of([it if it is None or isinstance(it, str) else str(it) for it in names])
    keys, suspicion = hash_column(column.kind, column.value, column.data, True)
    return keys, suspicion == PLAIN
