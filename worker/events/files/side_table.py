"""Read files of labels, in any of the formats and locales that files of events may have."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from worker.arrays import Floats, Ints
from worker.errors import SetupError
from worker.events.extract.envelope import Envelope
from worker.events.extract.raw_columns import RawColumn, Table
from worker.events.files.jsonl import read_lines
from worker.events.files.locale import Role
from worker.events.files.opening import file_place, kind_of
from worker.events.files.table import TableFile
from worker.events.formats.json import PlainJson
from worker.events.mapping.filters import YesNoReader
from worker.events.mapping.mapper import RawEvents
from worker.events.mapping.spellings import as_text
from worker.events.mapping.times import TimeReader
from worker.events.rejections import DroppedRows, Places, Reject
from worker.settings.input import InputSettings

_CHUNK_ROWS = 2**16

_Reader = Callable[[str, RawColumn, DroppedRows], pl.Series]


def read_table(
    path: Path,
    settings: InputSettings,
    *,
    texts: Sequence[str] = (),
    truths: Sequence[str] = (),
    times: Sequence[str] = (),
) -> pl.DataFrame:
    """Read the wanted columns that the file has, under the names that they were asked for by.

    A name may be "a | b". Texts stay as written, so a card number is not yet pseudonymised. Truths
    are Booleans, parsed as labels are, and times are seconds since the epoch. Blank values are
    null. Anything unreadable raises `SetupError`.
    """
    roles: dict[str, Role] = dict.fromkeys(texts, "name")
    roles |= dict.fromkeys(truths, "code")
    roles |= dict.fromkeys(times, "time")
    readers: dict[str, _Reader] = dict.fromkeys(texts, _texts)
    readers |= dict.fromkeys(truths, partial(_numbers, YesNoReader("label", settings), pl.Boolean))
    readers |= dict.fromkeys(times, partial(_numbers, TimeReader(settings), pl.Float64))
    frames = [_frame(path, raw, readers) for raw in side_rows(path, settings, roles)]
    return pl.concat(frames, how="diagonal") if frames else pl.DataFrame()


def _frame(path: Path, raw: RawEvents, readers: Mapping[str, _Reader]) -> pl.DataFrame:
    table, dropped = raw.table, raw.dropped
    columns = [read(name, table[name], dropped) for name, read in readers.items() if name in table]
    if dropped.by_row:
        row = min(dropped.by_row)
        raise SetupError(f"{file_place(path, raw.places.offset[row])}: {dropped.by_row[row]}")
    return pl.DataFrame(columns)


def side_rows(
    path: Path, settings: InputSettings, roles: Mapping[str, Role]
) -> Iterator[RawEvents]:
    """Yield raw columns for those of `roles` that the file has, ignoring the events' envelope."""
    first = 0
    for table, dropped, count in _tables(path, settings, roles):
        yield RawEvents(table, Places.in_file(0, first, count), dropped, _no_times)
        first += count


def _no_times(rows: Ints) -> Floats:
    return np.zeros(len(rows))


def _tables(
    path: Path, settings: InputSettings, roles: Mapping[str, Role]
) -> Iterator[tuple[Table, DroppedRows, int]]:
    flat = InputSettings(features=(), encoding=settings.encoding)
    if (kind := kind_of(path, flat)) != "lines":
        for rows in TableFile(path, settings, roles, parquet=kind == "parquet").rows(_CHUNK_ROWS):
            yield rows.table, rows.dropped, rows.count
        return
    envelope = Envelope(flat, tuple(roles))
    for lines, _, _ in read_lines(path, flat, _CHUNK_ROWS):
        records = PlainJson(envelope.record_schema).read(lines, (), dropped := DroppedRows())
        raw = envelope.to_events([records], Places.in_file(0, 0, len(lines)), dropped, _no_times)
        yield raw.table, dropped, len(lines)


def _numbers(
    reader: YesNoReader | TimeReader,
    dtype: type[pl.DataType],
    name: str,
    column: RawColumn,
    dropped: DroppedRows,
) -> pl.Series:
    return pl.Series(name, reader.read(column, dropped), nan_to_null=True).cast(dtype)


def _texts(name: str, column: RawColumn, dropped: DroppedRows) -> pl.Series:
    texts: list[Any] = column.tolist()
    for row, value in enumerate(texts):
        try:
            texts[row] = as_text(name, value) or None
        except Reject as fault:
            dropped.add_row(row, fault)
            texts[row] = None
    return pl.Series(name, texts, pl.String)
