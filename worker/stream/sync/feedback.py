"""Bring labels from the feedback topic to the detector, and share them with other workers."""

import time
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
import structlog
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from worker.arrays import Arrays
from worker.detection.detector import Detector
from worker.detection.state.labels import Label
from worker.detection.state.markers import stamp_of
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.kafka.clients import consumer_config, new_client
from worker.kafka.polling import poll
from worker.settings import Settings
from worker.store.blobs import BlobStore, Entry, Manifest
from worker.store.codec import Damaged
from worker.store.snapshots import ERASED
from worker.stream.background import BackgroundJob
from worker.stream.feedback_format import LabelRecord, MarkerRecord, parse_feedback
from worker.stream.monitoring.status import Status

log = structlog.get_logger()

_LOOK_EVERY_S = 3.0
_WAIT_S = 0.5
_CATCH_UP_S = 10.0
_FRESH_S = 60.0
"""A label that was sent within this of its `known_at` was given just now, and is not history."""
_SHARE_EVERY_S = 1.0
_SHARE_BYTES_PER_S = 2**20


class Arrived(NamedTuple):
    labels: list[Label]
    counts: Counter[str]
    """Of markers, and of each problem."""
    markers: dict[int, float]


class FeedbackTopic:
    """Reads every partition from its start, outside the group. The topic may appear at any time."""

    def __init__(self, settings: Settings) -> None:
        self._name = settings.kafka.feedback_topic
        self._cards = CardNames(settings.input, may_number=False)
        properties = consumer_config(
            settings, log_level=0, fetch_wait_max_ms=500, enable_partition_eof=True
        )
        self._consumer = new_client(Consumer, properties)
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
        labels, problems, markers = arrived = Arrived([], Counter(), {})
        messages, errors = poll(self._consumer, wait_s)
        ends = (it for it in errors if it.error().code() == KafkaError._PARTITION_EOF)
        self._read_once.update(it.partition() for it in ends)
        for message in messages:
            try:
                if isinstance(record := parse_feedback(message.value()), MarkerRecord):
                    markers[record.card] = max(record.at, markers.get(record.card, 0))
                    problems["marker"] += 1
                else:
                    labels.append(self._label(record, message, problems))
            except (ValueError, RecursionError):
                if not problems["malformed"]:
                    place = {"partition": message.partition(), "offset": message.offset()}
                    log.warning("feedback_malformed", **place)
                problems["malformed"] += 1
        return arrived

    def _label(self, record: LabelRecord, message: Message, problems: Counter[str]) -> Label:
        arrived_s = message.timestamp()[1] / 1000
        try:
            label = record.label(self._cards, arrived_s)
        except SetupError:
            problems["card_number_ignored"] += 1
            label = msgspec.structs.replace(record, card=None).label(self._cards, arrived_s)
        is_fresh = abs(label.known_at - arrived_s) <= _FRESH_S
        return label._replace(sent_at=arrived_s) if is_fresh else label

    def _find_partitions(self) -> None:
        """Start reading any new partitions.

        Asking on the reading client also tells it of new leaders, before its own refresh.
        """
        topic = self._consumer.list_topics(self._name, _LOOK_EVERY_S).topics[self._name]
        if new := topic.partitions.keys() - self._partitions:
            places = [TopicPartition(self._name, number, OFFSET_BEGINNING) for number in new]
            self._consumer.incremental_assign(places)
            self._partitions |= new
            log.info("feedback_topic_found", topic=self._name, partitions=len(self._partitions))


class _Exchange(NamedTuple):
    """The result of one exchange of label books with Redis."""

    entry: Entry | None
    """The stored book."""
    theirs: Arrays | None = None
    """Its contents, if we hadn't seen them."""
    written_version: int | None = None


class Feedback:
    """Keeps the detector's label book up to date with the feedback topic and with Redis."""

    def __init__(self, detector: Detector, blobs: BlobStore, settings: Settings, status: Status):
        self._detector, self._blobs, self._status = detector, blobs, status
        self._topic = FeedbackTopic(settings)
        self._read: BackgroundJob[Arrived] = BackgroundJob("feedback", status)
        self._share: BackgroundJob[_Exchange] = BackgroundJob(
            "label_sharing", status, _SHARE_EVERY_S
        )
        self._seen: Entry | None = None
        self._shared_version: int | None = detector.labels.version
        self._apply(self._exchange(None, 0, 0))
        self._unjoined: list[tuple[int, str]] = []
        self._catch_up()

    def _catch_up(self) -> None:
        """Read the topic before any event, or a backlog would be scored without its labels."""
        deadline, book = time.monotonic() + _CATCH_UP_S, self._detector.labels
        with suppress(KafkaException):  # The background job tries again, and reports it.
            while time.monotonic() < deadline:
                labels, problems, markers = self._topic.read(wait_s=0.02)
                book.forget(markers)
                self._unjoined += [(label.id, book.add(label)) for label in labels]
                self._status.feedback += problems
                if self._topic.caught_up:
                    return

    def update(self) -> None:
        """Add the labels that have arrived, and start the next read and exchange.

        Labels wait while partitions are restored, so that they find their events.
        """
        if self._status.ready and self._unjoined:
            self._status.feedback += self._detector.join_added(self._unjoined)
            self._status.precision, self._unjoined = self._detector.labels.precision(), []
        if self._status.ready and (arrived := self._read.take()) and any(arrived):
            labels, problems, markers = arrived
            self._detector.labels.forget(markers)
            self._status.feedback += problems + self._detector.add_labels(labels)
            self._status.precision = self._detector.labels.precision()
        if self._read.due:
            self._read.start(self._topic.read)
        self._apply(self._share.take())
        if self._share.due and self._status.redis_up:
            self._start_sharing()

    def share_now(self, deadline: float) -> None:
        """Write our label book to Redis before the monotonic deadline, if possible."""
        self._apply(self._share.take(max(0, deadline - time.monotonic())))
        if not self._share.busy and self._status.redis_up:
            self._start_sharing()
            self._share.take(max(0, deadline - time.monotonic()))

    def _start_sharing(self) -> None:
        book = self._detector.labels
        ours = book.to_arrays() if book.version != self._shared_version else None
        self._share.start(partial(self._exchange, ours, book.version, stamp_of(book.markers.times)))

    def _exchange(self, ours: Arrays | None, version: int, stamp: int) -> _Exchange:
        """Fetch the stored book if it is new to us. Otherwise replace it with ours, if given."""
        manifest = self._blobs.manifest()
        entry = next(iter(manifest.entries), None)
        if entry and entry != self._seen:
            try:
                return _Exchange(entry, self._blobs.read(entry))
            except Damaged:  # Or just replaced. Either way, ours is offered next.
                return _Exchange(entry)
        if ours is not None:
            place = lambda now, new: Manifest((new,)) if now == manifest else None  # noqa: E731
            if written := self._blobs.add(ours, {ERASED: stamp}, place):
                return _Exchange(written.entries[0], written_version=version)
        return _Exchange(entry)

    def _apply(self, exchange: _Exchange | None) -> None:
        if exchange is None:
            return
        if exchange.written_version is not None:
            self._shared_version = exchange.written_version
        elif exchange.entry != self._seen:
            ahead = exchange.theirs is None or self._detector.merge_labels(exchange.theirs)
            self._shared_version = None if ahead else self._detector.labels.version
            self._status.precision = self._detector.labels.precision()
        self._seen = exchange.entry
        size = exchange.entry.size if exchange.entry else 0
        self._share.every_s = max(_SHARE_EVERY_S, size / _SHARE_BYTES_PER_S)
