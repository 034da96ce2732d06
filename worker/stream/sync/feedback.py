"""Bring labels from the feedback topic to the detector, and share them with other workers."""

import time
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import KafkaException

from worker.arrays import Arrays, Ints, Keys
from worker.detection.detector import Detector
from worker.detection.scoring.ranker import can_train
from worker.detection.state.markers import stamp_of
from worker.settings import Settings
from worker.store.blobs import BlobStore, Entry, Manifest
from worker.store.codec import Damaged
from worker.store.snapshots import ERASED
from worker.stream.background import BackgroundJob
from worker.stream.monitoring.status import Status
from worker.stream.sync.feedback_topic import Arrived, Bookmark, FeedbackTopic

_CATCH_UP_S = 10.0
_SHARE_EVERY_S = 1.0
_SHARE_BYTES_PER_S = 2**20
_BOOKMARKS = "bookmarks"
"""In the stored book's `about`: the last record of each partition that the book has had."""
_MOST_READ_AGAIN = 10_000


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
        self._read: BackgroundJob[Arrived] = BackgroundJob("feedback", status)
        self._share: BackgroundJob[_Exchange] = BackgroundJob(
            "label_sharing", status, _SHARE_EVERY_S
        )
        self._seen: Entry | None = None
        self._shared_version: int | None = detector.labels.version
        self._apply(stored := self._exchange(None, 0, {}))
        # The book has had the markers that its bookmarks are past. If we lack any, we read it all.
        about = stored.entry.about if stored.entry and stored.theirs else {}
        resumes = about.get(ERASED) == stamp_of(detector.labels.markers.times)
        self._bookmarks = _bookmarks_in(about if resumes else {})
        self._topic = FeedbackTopic(settings, self._bookmarks)
        self._unjoined: list[tuple[Keys, Ints]] = []
        self._catch_up()

    def _catch_up(self) -> None:
        """Read the topic before any event, or a backlog would be scored without its labels."""
        deadline = time.monotonic() + _CATCH_UP_S
        with suppress(KafkaException):  # The background job tries again, and reports it.
            while time.monotonic() < deadline:
                self._add(self._topic.read(wait_s=0.02))
                if self._topic.caught_up:
                    return

    def _add(self, arrived: Arrived) -> None:
        book = self._detector.labels
        book.forget(arrived.markers)
        if len(arrived.labels):
            self._unjoined.append(book.add(arrived.labels))
        self._status.feedback += arrived.counts
        self._bookmarks = arrived.bookmarks

    def update(self) -> None:
        """Add the labels that have arrived, and start the next read and exchange.

        Labels wait while partitions are restored, so that they find their events.
        """
        if self._status.ready and (arrived := self._read.take()):
            self._add(arrived)
        if self._status.ready and self._unjoined:
            added = map(np.concatenate, zip(*self._unjoined, strict=True))
            self._status.feedback += self._detector.join_added(*added)
            self._status.precision, self._unjoined = self._detector.labels.precision(), []
        if self._read.due:
            self._read.start(self._read_topic)
        self._apply(self._share.take())
        if self._share.due and self._status.redis_up:
            self._start_sharing()

    def _read_topic(self) -> Arrived:
        arrived = self._topic.read()
        if len(arrived.labels) or len(self._detector.labels):
            # Loading LightGBM can take a second and 100 MB: so not without labels, nor in the loop.
            can_train()
        return arrived

    def share_now(self, deadline: float) -> None:
        """Write our label book to Redis before the monotonic deadline, if possible."""
        self._apply(self._share.take(max(0, deadline - time.monotonic())))
        if not self._share.busy and self._status.redis_up:
            self._start_sharing()
            self._share.take(max(0, deadline - time.monotonic()))

    def _start_sharing(self) -> None:
        book, stored = self._detector.labels, self._seen.about if self._seen else {}
        about = {ERASED: stamp_of(book.markers.times), _BOOKMARKS: [*map(list, self._bookmarks)]}
        ahead = sum(it.offset for it in self._bookmarks)
        ahead -= sum(it.offset for it in _bookmarks_in(stored))
        is_due = book.version != self._shared_version or ahead > _MOST_READ_AGAIN
        ours = book.to_arrays() if is_due else None
        self._share.start(partial(self._exchange, ours, book.version, about))

    def _exchange(self, ours: Arrays | None, version: int, about: dict[str, Any]) -> _Exchange:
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
            if written := self._blobs.add(ours, about, place):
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


def _bookmarks_in(about: dict[str, Any]) -> list[Bookmark]:
    return [Bookmark(*fields) for fields in about.get(_BOOKMARKS, ())]
