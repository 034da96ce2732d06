"""Files and topics as chunks in replay order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
import polars as pl
from confluent_kafka import Message

from worker.arrays import Floats
from worker.backtest.bounds import Span
from worker.backtest.chunk import Chunk
from worker.backtest.frames import to_frame
from worker.backtest.intake import Intake, file_place, topic_place
from worker.backtest.ordering import DiskSort, with_steady_clock
from worker.backtest.topic import TopicReader, places_of
from worker.errors import SetupError
from worker.events.cards import CardNames
from worker.events.conditions import TruthReader
from worker.events.decoder import Decoder
from worker.events.files import read_events
from worker.events.outcomes import Decoded, Sieve
from worker.kafka import require_topics
from worker.settings import Settings

CHUNK_ROWS = 2**16

T = TypeVar("T")


class OutOfOrder(Exception):
    """Start again, and sort the events first."""


class Source(Protocol):
    name: str
    partition_count: int

    def chunks(self, intake: Intake, *, sort: bool) -> Iterator[Chunk]:
        """The events from the start, the same each time. Unless `sort`, may raise `OutOfOrder`."""
        ...


class FileSource:
    """Events by time. Those of the same time keep the order of the files and of their rows."""

    def __init__(
        self, paths: Sequence[Path], settings: Settings, span: Span, chunk_rows: int = CHUNK_ROWS
    ) -> None:
        if span.start.has_offsets or span.stop.has_offsets:
            raise SetupError("Files have no offsets: write --from and --to as 2026-03-09T14:00Z.")
        more = f" and {len(paths) - 3} more" if paths[3:] else ""
        self.name = ", ".join(path.name for path in paths[:3]) + more
        self.partition_count = 1
        self._paths, self._input, self._span = paths, settings.input, span
        self._chunk_rows = chunk_rows

    def chunks(self, intake: Intake, *, sort: bool) -> Iterator[Chunk]:
        if sort:
            frames = map(to_frame, self._read(intake, "Sorting"))
            yield from _by_clock(frames, intake, self._chunk_rows)
            return
        reached = -math.inf
        for chunk in filter(len, self._read(intake, "Replaying")):
            if (np.diff(chunk.clock, prepend=reached) < 0).any():
                raise OutOfOrder
            reached = chunk.clock[-1]
            yield chunk

    def _read(self, intake: Intake, stage: str) -> Iterator[Chunk]:
        cards = CardNames(self._input, may_number=True)
        reads = read_events(self._paths, self._input, cards, chunk_rows=self._chunk_rows)
        for read in _one_ahead(reads):
            intake.reject(
                [(file_place(read.path, it.offset), it.cause, it.detail) for it in read.rejected]
            )
            yield _admit(read, read.labels, self._span, intake)
            intake.progress(stage, read.share_read)


class TopicSource:
    """Each partition in its own order, as `run` reads it, and the partitions merged by time."""

    def __init__(
        self, topic: str, settings: Settings, span: Span, chunk_rows: int = CHUNK_ROWS
    ) -> None:
        self.name = f"topic {topic}"
        self.partition_count = require_topics(settings, topic)[topic]
        self._topic, self._settings, self._span = topic, settings, span
        self._chunk_rows = chunk_rows
        self._truths = TruthReader("label", settings.input)

    def chunks(self, intake: Intake, *, sort: bool) -> Iterator[Chunk]:
        return _by_clock(self._frames(intake), intake, self._chunk_rows)

    def _frames(self, intake: Intake) -> Iterator[pl.DataFrame]:
        mapping = self._settings.input
        decoder = Decoder(mapping, CardNames(mapping, may_number=True), mapping.parts("label"))
        with TopicReader(self._settings, self._topic, self.partition_count, self._span) as reader:
            for partition in range(self.partition_count):
                batches = reader.batches(partition, intake.progress)
                chunks = (self._decode(decoder, batch, partition, intake) for batch in batches)
                yield from with_steady_clock(map(to_frame, chunks))

    def _decode(
        self, decoder: Decoder, batch: list[Message], partition: int, intake: Intake
    ) -> Chunk:
        raw = decoder.read([record.value() for record in batch], places_of(batch, partition), batch)
        cells = raw.table.get(self._settings.input.label)
        # `run` reads no label, so one that can't be read is unknown, and its event stays.
        labels = self._truths.read(cells, Sieve()) if cells else np.full(len(raw), np.nan)
        decoded = decoder.mapping.apply(raw)
        intake.reject(
            [
                (topic_place(self._topic, partition, it.offset), it.cause, it.detail)
                for it in decoded.rejected
            ]
        )
        return _admit(decoded, labels[raw.sieve.kept(len(raw))], self._span, intake)


def _admit(decoded: Decoded, labels: Floats, span: Span, intake: Intake) -> Chunk:
    """Count the events, and leave out those whose time is outside the span."""
    chunk = Chunk(decoded.events, labels, decoded.events.time)
    start, stop = span.times
    inside = (start <= chunk.clock) & (chunk.clock < stop)
    intake.skipped += decoded.skipped
    if not inside.all():
        intake.skipped["outside_from_and_to"] += int((~inside).sum())
        chunk = chunk.take(inside)
    intake.admit(chunk.events)
    return chunk


def _one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Fetch each item on another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1, "reader") as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


def _by_clock(frames: Iterable[pl.DataFrame], intake: Intake, chunk_rows: int) -> Iterator[Chunk]:
    sort = DiskSort(intake.folder)
    for frame in frames:
        sort.add(frame)
    done = 0
    for chunk in _one_ahead(sort.chunks(chunk_rows)):
        yield chunk
        done += len(chunk)
        intake.progress("Replaying in order", done / sort.rows)
