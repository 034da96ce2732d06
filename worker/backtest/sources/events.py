"""Files and topics as chunks in replay order."""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from worker.arrays import Floats
from worker.backtest.sources.accounting import Accounting, topic_place
from worker.backtest.sources.chunk import Chunk
from worker.backtest.sources.disk_sort import DiskSort
from worker.backtest.sources.known_at import KNOWN_AT, read_known_at
from worker.backtest.sources.merging import merged, with_steady_clock
from worker.backtest.sources.rare_features import without_rare_features
from worker.backtest.sources.span import Span
from worker.backtest.sources.topic import TopicSpan
from worker.backtest.threads import read_ahead
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.events.extract.raw_columns import RawColumn
from worker.events.files.opening import file_place
from worker.events.files.reader import read_events
from worker.events.mapping.filters import YesNoReader
from worker.events.mapping.times import TimeReader
from worker.events.plausibility import Plausibility, require_plausible
from worker.events.rejections import Decoded, DroppedRows
from worker.kafka.topics import require_topics
from worker.settings import Settings

CHUNK_ROWS = 2**16


class OutOfOrder(Exception):
    """A file is not sorted by time: read it again with `sort=True`."""


class Source(Protocol):
    name: str
    partition_count: int
    files: Sequence[Path]

    def chunks(
        self, accounting: Accounting, *, sort: bool, timed: bool = False
    ) -> Generator[Chunk, None, None]:
        """Yield all the events from the start, in chunks that aren't empty.

        Without `sort`, unsorted files raise `OutOfOrder`. If `timed`, the `known_at` beside each
        label is read too.
        """
        ...


class FileSource:
    """Reads files by event time. Ties keep the order of the files and of their rows."""

    def __init__(
        self, paths: Sequence[Path], settings: Settings, span: Span, chunk_rows: int = CHUNK_ROWS
    ) -> None:
        if span.start.has_offsets or span.stop.has_offsets:
            raise SetupError("Files have no offsets: write --from and --to as 2026-03-09T14:00Z.")
        more = f" and {len(paths) - 3} more" if paths[3:] else ""
        self.name = ", ".join(path.name for path in paths[:3]) + more
        self.partition_count = 1
        self.files = paths
        self._input, self._span = settings.input, span
        self._settings = settings
        self._chunk_rows = chunk_rows
        for path in paths:
            require_plausible(path, settings.input)

    def chunks(
        self, accounting: Accounting, *, sort: bool, timed: bool = False
    ) -> Generator[Chunk, None, None]:
        read = self._read(accounting, "Sorting" if sort else "Replaying", timed)
        read = without_rare_features(read, self._settings)
        return read_ahead(self._sorted(read, accounting) if sort else self._checked_for_order(read))

    def _checked_for_order(self, read: Iterator[Chunk]) -> Iterator[Chunk]:
        reached = -math.inf
        for chunk in filter(len, read):
            if (np.diff(chunk.clock, prepend=reached) < 0).any():
                raise OutOfOrder
            reached = chunk.clock[-1]
            yield chunk

    def _sorted(self, read: Iterator[Chunk], accounting: Accounting) -> Iterator[Chunk]:
        sort = DiskSort(accounting.folder)
        for chunk in read_ahead(read):
            sort.add(chunk)
        done = 0
        for chunk in sort.chunks(self._chunk_rows):
            yield chunk
            done += len(chunk)
            accounting.progress("Replaying in order", done / sort.rows)

    def _read(self, accounting: Accounting, stage: str, timed: bool) -> Iterator[Chunk]:
        cards, times = CardNames(self._input, may_number=True), TimeReader(self._input)
        plausibilities = {path: Plausibility(self._input, time.time(), path) for path in self.files}
        for read in read_events(
            self.files, self._input, cards, chunk_rows=self._chunk_rows, known_at=timed
        ):
            plausibilities[read.path].add(read.raw, read.events)
            accounting.reject(
                [(file_place(read.path, it.offset), it.cause, it.detail) for it in read.rejected]
            )
            known_at = _known_at(read.known_at, len(read.events), times) if timed else None
            yield _admit(read, read.labels, known_at, self._span, accounting)
            accounting.progress(stage, read.share_read)
        for plausibility in plausibilities.values():
            plausibility.require()


class TopicSource:
    """Reads each partition in offset order, as `run` does, and merges the partitions by time."""

    def __init__(
        self, topic: str, settings: Settings, span: Span, chunk_rows: int = CHUNK_ROWS
    ) -> None:
        self.name = f"topic {topic}"
        self.partition_count = require_topics(settings, topic)[topic]
        self.files: Sequence[Path] = ()
        self._topic, self._settings, self._span = topic, settings, span
        self._chunk_rows = chunk_rows
        self._labels = YesNoReader("label", settings.input)
        self._times = TimeReader(settings.input)

    def chunks(
        self, accounting: Accounting, *, sort: bool, timed: bool = False
    ) -> Generator[Chunk, None, None]:
        with TopicSpan(self._settings, self._topic, self.partition_count, self._span) as reader:
            accounting.offsets = reader.offsets
            yield from read_ahead(self._merged(reader, accounting, timed))

    def _merged(self, reader: TopicSpan, accounting: Accounting, timed: bool) -> Iterator[Chunk]:
        """Decode and merge the partitions.

        The decoder is built in this generator, so that a user's function is loaded on the thread
        that will call it.
        """
        mapping = self._settings.input
        extra = (*mapping.parts("label"), *([KNOWN_AT] if timed else []))
        decoder = Decoder(mapping, CardNames(mapping, may_number=True), extra)
        plausibility = Plausibility(mapping, time.time())
        read = partial(self._read, reader, decoder, accounting, plausibility, timed)
        partitions = [
            with_steady_clock(without_rare_features(read(at), self._settings))
            for at in range(self.partition_count)
        ]
        yield from merged(partitions, self._chunk_rows)
        plausibility.require()
        accounting.notes += plausibility.notes()

    def _read(
        self,
        reader: TopicSpan,
        decoder: Decoder,
        accounting: Accounting,
        plausibility: Plausibility,
        timed: bool,
        partition: int,
    ) -> Iterator[Chunk]:
        for raw in reader.read(partition, decoder):
            column = raw.table.get(self._settings.input.label)
            # `run` reads no label, so one that can't be read is unknown, and its event stays.
            labels = (
                self._labels.read(column, DroppedRows()) if column else np.full(len(raw), np.nan)
            )
            decoded = decoder.mapper.apply(raw)
            plausibility.add(raw, decoded.events)
            place = partial(topic_place, self._topic, partition)
            accounting.reject([(place(it.offset), it.cause, it.detail) for it in decoded.rejected])
            accounting.progress("Replaying", reader.share_read)
            kept, stated = raw.dropped.kept(len(raw)), raw.table.get(KNOWN_AT)
            known_at = _known_at(stated, len(raw), self._times)[kept] if timed else None
            yield _admit(decoded, labels[kept], known_at, self._span, accounting)


def _known_at(column: RawColumn | None, count: int, times: TimeReader) -> Floats:
    """A `Chunk.known_at` for labels in the events themselves, which overturn no earlier label."""
    return np.column_stack([np.full(count, np.nan), read_known_at(column, count, times)])


def _admit(
    decoded: Decoded, labels: Floats, known_at: Floats | None, span: Span, accounting: Accounting
) -> Chunk:
    """Count the events, and leave out those whose time is outside the span."""
    chunk = Chunk(decoded.events, labels, decoded.events.time, known_at)
    start, stop = span.times
    inside = (start <= chunk.clock) & (chunk.clock < stop)
    accounting.skipped += decoded.skipped
    if not inside.all():
        accounting.skipped["outside_from_and_to"] += int((~inside).sum())
        chunk = chunk.take(inside)
    accounting.admit(chunk.events)
    return accounting.label(chunk) if accounting.label else chunk
