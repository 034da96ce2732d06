"""Copy a topic into the database, storing each batch and its offsets in one transaction.

It joins no group and commits nothing to Kafka, so no worker ever waits for it.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

from confluent_kafka import OFFSET_BEGINNING
from sqlalchemy import Connection, delete, insert, select

from worker.kafka.polling import BATCH_BYTES, Records
from worker.kafka.topic_reader import TopicReader
from worker.kafka.topics import require_topics
from worker.review.database.connection import Database
from worker.review.database.tables import positions
from worker.review.health import Health
from worker.settings import Settings

Store: TypeAlias = Callable[[Connection], dict[str, int]]
"""Writes a prepared batch, and returns counts of what became of its records."""

_BATCH_RECORDS = 4096
_GATHER_S = 0.2
_FIND_PARTITIONS_EVERY_S = 5.0
_NO_END = 2**62


@dataclass
class Follower:
    settings: Settings
    database: Database
    health: Health
    topic: str
    prepare: Callable[[Records], Store]
    """Parses a batch, outside the transaction."""
    start_from: Literal["earliest", "latest"] | datetime = "earliest"

    def follow(self, stop: threading.Event) -> None:
        """Read from the stored offsets until `stop`, or until another process moves them."""
        partitions = set(range(require_topics(self.settings, self.topic)[self.topic]))
        with self.database.reading() as db:
            stored = self._stored(db)
        with TopicReader(self.settings, self.topic, enable_partition_eof=False) as reader:
            place = stored or self._first_place(reader, partitions)
            find_at = 0.0
            while not stop.is_set():
                if time.monotonic() >= find_at:
                    for partition in (partitions - reader.unread.keys()) or reader.new_partitions():
                        start = place.get(partition, OFFSET_BEGINNING)
                        reader.unread[partition] = range(start, _NO_END)
                        reader.fetch(partition)
                    find_at = time.monotonic() + _FIND_PARTITIONS_EVERY_S
                if records := self._gather(reader):
                    place = place | records.next_offsets()
                    if not self._store(records, stored, place):
                        return
                    stored = place
                self.health.report(f"topic {self.topic}", None)

    def _first_place(self, reader: TopicReader, partitions: set[int]) -> dict[int, int]:
        """Where a topic that was never read starts. A partition left out starts at its first."""
        if (start := self.start_from) == "earliest":
            return {}
        place = {}
        for partition in partitions:
            found = (
                None if isinstance(start, str) else reader.offset_at(partition, start.timestamp())
            )
            place[partition] = reader.offsets(partition).stop if found is None else found
        return place

    def _gather(self, reader: TopicReader) -> Records:
        """Collect records for a moment, since each transaction costs a write to the disk."""
        messages: list[Any] = []
        size, deadline = 0, time.monotonic() + _GATHER_S
        while len(messages) < _BATCH_RECORDS and size < BATCH_BYTES and time.monotonic() < deadline:
            polled = reader.poll_records()
            messages += polled
            size += sum(map(len, polled))
        self.health.behind[self.topic] = len(messages) >= _BATCH_RECORDS
        return Records.of(messages)

    def _store(self, records: Records, expected: dict[int, int], place: dict[int, int]) -> bool:
        """Store the batch, unless the stored offsets are not those at which it began."""
        store = self.prepare(records)
        rows = [{"topic": self.topic, "partition": p, "next_offset": n} for p, n in place.items()]
        with self.database.writing() as db:
            if self._stored(db) != expected:
                return False
            counts = store(db)
            db.execute(delete(positions).where(positions.c.topic == self.topic))
            db.execute(insert(positions), rows)
        self.health.counts.update(counts)
        return True

    def _stored(self, db: Connection) -> dict[int, int]:
        ours = select(positions).where(positions.c.topic == self.topic)
        return {row.partition: row.next_offset for row in db.execute(ours)}
