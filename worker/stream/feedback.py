"""Bring verdicts to the detector, and share its label book with the other workers."""

import time
from collections import Counter
from functools import partial
from typing import NamedTuple

import msgspec
import structlog
from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition

from worker.arrays import Arrays
from worker.detection.detector import Detector
from worker.detection.labels import Label
from worker.errors import SetupError
from worker.events.cards import CardNames
from worker.kafka import consumer_config, new_client
from worker.settings import Settings
from worker.store.codec import Damaged
from worker.store.shelf import Entry, Manifest, Shelf
from worker.stream.chore import Chore
from worker.stream.records import poll
from worker.stream.status import Status
from worker.stream.verdicts import Verdict

log = structlog.get_logger()

_LOOK_EVERY_S = 3.0
_WAIT_S = 0.5
_SHARE_EVERY_S = 1.0
_SHARE_BYTES_PER_S = 2**20


class FeedbackTopic:
    """Reads every partition from its start, outside the group. The topic may appear at any time."""

    def __init__(self, settings: Settings) -> None:
        self._name = settings.kafka.feedback_topic
        self._cards = CardNames(settings.input, may_number=False)
        properties = consumer_config(settings, log_level=0, fetch_wait_max_ms=500)
        self._consumer = new_client(Consumer, properties)
        self._decoder = msgspec.json.Decoder(Verdict, strict=False)
        self._partitions: set[int] = set()
        self._look_at = 0.0

    def read(self) -> tuple[list[Label], Counter[str]]:
        """Blocks briefly. Gives the labels that have arrived, and a count of what was amiss."""
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_EVERY_S
            self._find_partitions()
        labels, amiss = [], Counter[str]()
        for message in poll(self._consumer, _WAIT_S)[0]:
            try:
                labels.append(self._label(message, amiss))
            except (ValueError, RecursionError):
                if not amiss["malformed"]:
                    place = {"partition": message.partition(), "offset": message.offset()}
                    log.warning("feedback_malformed", **place)
                amiss["malformed"] += 1
        return labels, amiss

    def _label(self, message: Message, amiss: Counter[str]) -> Label:
        verdict = self._decoder.decode((message.value() or b"").decode("utf-8-sig"))
        arrived_s = message.timestamp()[1] / 1000
        try:
            return verdict.label(self._cards, arrived_s)
        except SetupError:
            amiss["card_number_ignored"] += 1
            return msgspec.structs.replace(verdict, card=None).label(self._cards, arrived_s)

    def _find_partitions(self) -> None:
        topic = self._consumer.list_topics(self._name, _LOOK_EVERY_S).topics[self._name]
        if new := topic.partitions.keys() - self._partitions:
            places = [TopicPartition(self._name, number, OFFSET_BEGINNING) for number in new]
            self._consumer.incremental_assign(places)
            self._partitions |= new
            log.info("feedback_topic_found", topic=self._name, partitions=len(self._partitions))


class _Exchange(NamedTuple):
    entry: Entry | None
    """The stored book."""
    theirs: Arrays | None = None
    """Its contents, if we hadn't seen them."""
    written_version: int | None = None


class Feedback:
    def __init__(self, detector: Detector, shelf: Shelf, settings: Settings, status: Status):
        self._detector, self._shelf, self._status = detector, shelf, status
        self._topic = FeedbackTopic(settings)
        self._read: Chore[tuple[list[Label], Counter[str]]] = Chore("feedback", status)
        self._share: Chore[_Exchange] = Chore("label_sharing", status, _SHARE_EVERY_S)
        self._seen: Entry | None = None
        self._shared_version: int | None = detector.labels.version
        self._absorb(self._exchange(None, 0))

    def tend(self) -> None:
        """Labels wait while partitions are restored, so that they find their events."""
        if self._status.ready and (arrived := self._read.take()) and any(arrived):
            labels, amiss = arrived
            self._status.feedback += amiss + self._detector.learn(labels)
            self._status.precision = self._detector.labels.precision()
        if self._read.due:
            self._read.start(self._topic.read)
        self._absorb(self._share.take())
        if self._share.due and self._status.redis_up:
            self._start_sharing()

    def share_now(self, deadline: float) -> None:
        self._absorb(self._share.take(max(0, deadline - time.monotonic())))
        if not self._share.busy and self._status.redis_up:
            self._start_sharing()
            self._share.take(max(0, deadline - time.monotonic()))

    def _start_sharing(self) -> None:
        book = self._detector.labels
        ours = book.to_arrays() if book.version != self._shared_version else None
        self._share.start(partial(self._exchange, ours, book.version))

    def _exchange(self, ours: Arrays | None, version: int) -> _Exchange:
        """Fetch a book that we haven't seen, or else replace the one that we have merged."""
        manifest = self._shelf.manifest()
        entry = next(iter(manifest.entries), None)
        if entry and entry != self._seen:
            try:
                return _Exchange(entry, self._shelf.read(entry))
            except Damaged:  # Or just replaced. Either way, ours is offered next.
                return _Exchange(entry)
        if ours is not None:
            place = lambda now, new: Manifest((new,)) if now == manifest else None  # noqa: E731
            if written := self._shelf.add(ours, {}, place):
                return _Exchange(written.entries[0], written_version=version)
        return _Exchange(entry)

    def _absorb(self, exchange: _Exchange | None) -> None:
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
