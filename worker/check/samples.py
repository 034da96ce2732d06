"""Sample a few thousand records: the first of a file, or the latest of a topic."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from worker.arrays import Floats
from worker.check.proposal import Origin
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder, format_for
from worker.events.extract.schema import RecordSchema
from worker.events.files.csv import DelimitedFile
from worker.events.files.headers import column_names, require_header
from worker.events.files.jsonl import read_lines
from worker.events.files.opening import kind_of
from worker.events.files.parquet import ParquetFile
from worker.events.files.reader import FileReader, labels_of
from worker.events.formats.json import PlainJson
from worker.events.mapping.mapper import RawEvents
from worker.events.rejections import Decoded, DroppedRows, Places
from worker.kafka.topic_reader import TopicReader, read_latest
from worker.kafka.topics import require_topics
from worker.settings import Settings
from worker.settings.input import InputSettings

_PROPOSAL_RECORDS = 500
_LEAST_PER_PARTITION = 50


@dataclass(frozen=True, slots=True)
class Reading:
    """A sample as decoded with one set of input settings."""

    raw: RawEvents
    decoded: Decoded
    labels: Floats | None = None
    keys: dict[tuple[int, int], bytes | None] | None = None
    """On a topic, each record's key by its partition and offset."""


class Sample(Protocol):
    partitions: int

    def records(self, settings: InputSettings) -> tuple[list[Any], Origin]:
        """Return some records with all their fields, and the kind of source that they are from."""
        ...

    def read(self, settings: InputSettings) -> Reading | None:
        """Decode the sample with these settings. Returns None if there is no record."""
        ...


class FileSample:
    partitions = 1

    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size = path, size

    def records(self, settings: InputSettings) -> tuple[list[Any], Origin]:
        path, kind = self._path, kind_of(self._path, settings)
        if kind == "lines":
            lines, _, _ = next(read_lines(path, settings, 32 * _PROPOSAL_RECORDS), ([], 0, 1))
            records = PlainJson(RecordSchema(())).read(lines[:_PROPOSAL_RECORDS], (), DroppedRows())
            return records, "lines"
        wanted = [name for it in settings.paths() for name in column_names(it)]
        file = ParquetFile(path) if kind == "parquet" else DelimitedFile(path, settings, wanted)
        if kind == "delimited":
            require_header(path, file.names)
        for frame, _ in file.frames(range(len(file.names)), _PROPOSAL_RECORDS):
            rows = frame.head(_PROPOSAL_RECORDS).rows()
            return [dict(zip(file.names, row, strict=False)) for row in rows], "table"
        return [], "table"

    def read(self, settings: InputSettings) -> Reading | None:
        source = FileReader(settings, CardNames(settings, may_number=True), labels=True)
        skipped: Counter[str] = Counter()
        for chunk in source.read(self._path, self._size):
            skipped += chunk.skipped
            if chunk.rows:
                decoded = source.decoder.mapper.apply(chunk.raw)
                decoded.skipped.update(skipped)
                return Reading(chunk.raw, decoded, labels_of(self._path, chunk.raw, settings))
        return None


class TopicSample:
    def __init__(self, settings: Settings, size: int) -> None:
        topic = settings.kafka.input_topic
        self.partitions = require_topics(settings, topic)[topic]
        each = max(size // self.partitions, _LEAST_PER_PARTITION)
        with TopicReader(settings, topic, group_id=f"{settings.name}-check") as reader:
            wait_s = settings.kafka.connect_timeout
            self._messages = read_latest(reader, self.partitions, each, wait_s)

    def records(self, settings: InputSettings) -> tuple[list[Any], Origin]:
        messages = self._messages[:_PROPOSAL_RECORDS]
        values = [message.value() for message in messages]
        return format_for(settings, RecordSchema(())).read(values, messages, DroppedRows()), "topic"

    def read(self, settings: InputSettings) -> Reading | None:
        if not self._messages:
            return None
        keys = {(it.partition() or 0, it.offset() or 0): it.key() for it in self._messages}
        partition, offset = np.array(list(keys), np.int64).T.copy()
        places = Places(partition, offset, np.zeros_like(offset), partition)
        decoder = Decoder(settings, CardNames(settings, may_number=True))
        raw = decoder.read([it.value() for it in self._messages], places, self._messages)
        return Reading(raw, decoder.mapper.apply(raw), keys=keys)
