"""Parquet, CSV, workbooks and JSON Lines, through the same mapping as a topic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from worker.arrays import Floats
from worker.errors import SetupError
from worker.events.cards import CardNames
from worker.events.cells import Cells
from worker.events.conditions import TruthReader
from worker.events.files.opening import file_place
from worker.events.files.side_table import read_table
from worker.events.files.sources import FileReader
from worker.events.mapping import RawEvents
from worker.events.outcomes import Decoded, Sieve
from worker.settings.input import InputSettings

__all__ = ["FileChunk", "file_place", "labels_of", "read_events", "read_table"]


@dataclass(frozen=True, slots=True)
class FileChunk(Decoded):
    """A rejection's offset is the row's number in `path`, from 0, among its rows of data."""

    labels: Floats
    """1 for fraud, 0, or NaN where unknown. One for each event."""
    path: Path
    share_read: float
    """Of all the files' bytes, from 0 to 1."""
    raw: RawEvents
    known_at: Cells | None = None
    """When each label became known, as the file has it. Only if that was asked for."""


def read_events(
    paths: Sequence[Path],
    settings: InputSettings,
    cards: CardNames,
    *,
    chunk_rows: int = 2**16,
    known_at: bool = False,
) -> Iterator[FileChunk]:
    """The files' events in order, about `chunk_rows` at a time. A chunk may have none.

    Raises `SetupError` where a file as a whole can't be read, or could be read in two ways.
    """
    source = FileReader(settings, cards, labels=True, known_at=known_at)
    sizes = np.array([path.stat().st_size if path.exists() else 0 for path in paths]) + 1
    for path, size, before in zip(paths, sizes, sizes.cumsum() - sizes, strict=True):
        for chunk in source.read(path, chunk_rows):
            decoded = source.decoder.mapping.apply(chunk.raw)
            labels = labels_of(path, chunk.raw, settings)
            share_read = float((before + size * chunk.share_read) / sizes.sum())
            skipped = decoded.skipped + chunk.skipped
            known = chunk.raw.table.get("known_at")
            known = known.take(chunk.raw.sieve.kept(len(known))) if known else None
            yield FileChunk(
                decoded.events,
                decoded.rejected,
                skipped,
                labels,
                path,
                share_read,
                chunk.raw,
                known,
            )


def labels_of(path: Path, raw: RawEvents, settings: InputSettings) -> Floats:
    """The labels of the events that the mapping has made from `raw`."""
    rows = raw.sieve.kept(len(raw)).nonzero()[0]
    if settings.label not in raw.table:
        return np.full(len(rows), np.nan)
    faults = Sieve()
    labels = TruthReader("label", settings).read(raw.table[settings.label].take(rows), faults)
    if faults.dropped:
        first = min(faults.dropped)
        place = file_place(path, raw.places.offset[rows[first]])
        raise SetupError(f"{place}: {faults.dropped[first]}")
    return labels
