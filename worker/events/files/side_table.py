"""Tables that are not events, such as labels and verdicts, read with the same tolerance."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from worker.arrays import Floats, Ints
from worker.errors import SetupError
from worker.events.cells import Cells, Table
from worker.events.conditions import TruthReader
from worker.events.files.conventions import Role
from worker.events.files.lines import read_lines
from worker.events.files.opening import kind_of
from worker.events.files.tables import TableFile
from worker.events.formats.plain_json import PlainJson
from worker.events.mapping import RawEvents
from worker.events.outcomes import Places, Sieve, Unusable
from worker.events.shape import Shape
from worker.events.times import TimeReader
from worker.events.vocabulary import as_text
from worker.settings.input import InputSettings

_CHUNK_ROWS = 2**16


def read_table(
    path: Path,
    settings: InputSettings,
    *,
    texts: Sequence[str] = (),
    truths: Sequence[str] = (),
    times: Sequence[str] = (),
) -> pl.DataFrame:
    """Those of the wanted columns that the file has, under the names that they were asked for by.

    A name may be "a | b". Texts are as written, so a card is not yet named. Truths are Booleans,
    read as labels are, and times are seconds since the epoch. Blank cells are null. Anything
    unreadable raises `SetupError`.
    """
    roles: dict[str, Role] = dict.fromkeys(texts, "name")
    roles |= dict.fromkeys(truths, "code")
    roles |= dict.fromkeys(times, "time")
    labels, clock = TruthReader("label", settings), TimeReader(settings)
    frames = []
    for raw in side_rows(path, settings, roles):
        table, sieve = raw.table, raw.sieve
        columns = [_texts(name, table[name], sieve) for name in texts if name in table]
        for names, reader, dtype in ((truths, labels, pl.Boolean), (times, clock, pl.Float64)):
            numbers = (pl.Series(n, reader.read(table[n], sieve)) for n in names if n in table)
            columns += [column.fill_nan(None).cast(dtype) for column in numbers]
        if sieve.dropped:
            row = min(sieve.dropped)
            raise SetupError(
                f"{path}, row {raw.places.offset[row] + 1} of data: {sieve.dropped[row]}"
            )
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames, how="diagonal") if frames else pl.DataFrame()


def side_rows(
    path: Path, settings: InputSettings, roles: Mapping[str, Role]
) -> Iterator[RawEvents]:
    """The cells of those columns that the file has, whatever the events' own shape is."""
    first = 0
    for table, sieve, count in _tables(path, settings, roles):
        yield RawEvents(table, Places.in_file(0, first, count), sieve, _no_times)
        first += count


def _no_times(rows: Ints) -> Floats:
    return np.zeros(len(rows))


def _tables(
    path: Path, settings: InputSettings, roles: Mapping[str, Role]
) -> Iterator[tuple[Table, Sieve, int]]:
    flat = InputSettings(features=(), encoding=settings.encoding)
    if (kind := kind_of(path, flat)) != "lines":
        for rows in TableFile(path, settings, roles, parquet=kind == "parquet").rows(_CHUNK_ROWS):
            yield rows.table, rows.sieve, rows.count
        return
    shape = Shape(flat, tuple(roles))
    for lines, _, _ in read_lines(path, flat, _CHUNK_ROWS):
        records = PlainJson(shape.layout).read(lines, (), sieve := Sieve())
        raw = shape.spread([records], Places.in_file(0, 0, len(lines)), sieve, _no_times)
        yield raw.table, sieve, len(lines)


def _texts(name: str, cells: Cells, sieve: Sieve) -> pl.Series:
    texts: list[Any] = cells.tolist()
    for row, value in enumerate(texts):
        try:
            texts[row] = as_text(name, value) or None
        except Unusable as fault:
            sieve.drop_row(row, fault)
            texts[row] = None
    return pl.Series(name, texts, pl.String)
