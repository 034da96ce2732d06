"""Files and topics as chunks in replay order."""

import math
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from worker.arrays import Floats
from worker.backtest.bounds import Span
from worker.backtest.chunk import Chunk
from worker.backtest.intake import Intake, topic_place
from worker.backtest.merging import merged, with_steady_clock
from worker.backtest.ordering import DiskSort
from worker.backtest.threads import one_ahead
from worker.backtest.topic import TopicReader
from worker.errors import SetupError
from worker.events.cards import CardNames
from worker.events.conditions import TruthReader
from worker.events.decoder import Decoder
from worker.events.files import file_place, read_events
from worker.events.outcomes import Decoded, Sieve
from worker.kafka import require_topics
from worker.settings import Settings

CHUNK_ROWS = 2**16


class OutOfOrder(Exception):
    """Start again, with `sort`."""


class Source(Protocol):
    name: str
    partition_count: int

    def chunks(self, intake: Intake, *, sort: bool) -> Generator[Chunk, None, None]:
        """The events from the start, in chunks that aren't empty. See `OutOfOrder` for `sort`."""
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

    def chunks(self, intake: Intake, *, sort: bool) -> Generator[Chunk, None, None]:
        return one_ahead(self._sorted(intake) if sort else self._as_they_stand(intake))

    def _as_they_stand(self, intake: Intake) -> Iterator[Chunk]:
        reached = -math.inf
        for chunk in filter(len, self._read(intake, "Replaying")):
            if (np.diff(chunk.clock, prepend=reached) < 0).any():
                raise OutOfOrder
            reached = chunk.clock[-1]
            yield chunk

    def _sorted(self, intake: Intake) -> Iterator[Chunk]:
        sort = DiskSort(intake.folder)
        for chunk in one_ahead(self._read(intake, "Sorting")):
            sort.add(chunk)
        done = 0
        for chunk in sort.chunks(self._chunk_rows):
            yield chunk
            done += len(chunk)
            intake.progress("Replaying in order", done / sort.rows)

    def _read(self, intake: Intake, stage: str) -> Iterator[Chunk]:
        cards = CardNames(self._input, may_number=True)
        for read in read_events(self._paths, self._input, cards, chunk_rows=self._chunk_rows):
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

    def chunks(self, intake: Intake, *, sort: bool) -> Generator[Chunk, None, None]:
        with TopicReader(self._settings, self._topic, self.partition_count, self._span) as reader:
            yield from one_ahead(self._merged(reader, intake))

    def _merged(self, reader: TopicReader, intake: Intake) -> Iterator[Chunk]:
        """A generator, so that a user's function is loaded on the thread that calls it."""
        mapping = self._settings.input
        decoder = Decoder(mapping, CardNames(mapping, may_number=True), mapping.parts("label"))
        partitions = (self._read(reader, at, decoder, intake) for at in range(self.partition_count))
        yield from merged(list(map(with_steady_clock, partitions)), self._chunk_rows)

    def _read(
        self, reader: TopicReader, partition: int, decoder: Decoder, intake: Intake
    ) -> Iterator[Chunk]:
        for raw in reader.read(partition, decoder):
            cells = raw.table.get(self._settings.input.label)
            # `run` reads no label, so one that can't be read is unknown, and its event stays.
            labels = self._truths.read(cells, Sieve()) if cells else np.full(len(raw), np.nan)
            decoded = decoder.mapping.apply(raw)
            place = partial(topic_place, self._topic, partition)
            intake.reject([(place(it.offset), it.cause, it.detail) for it in decoded.rejected])
            intake.progress("Replaying", reader.share_read)
            yield _admit(decoded, labels[raw.sieve.kept(len(raw))], self._span, intake)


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
    return intake.label(chunk) if intake.label else chunk
