"""Reads the mapped columns of a CSV file, a workbook or a Parquet file, a chunk at a time."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import polars as pl

from worker.events.extract.raw_columns import RawColumn, Table
from worker.events.files.clean_columns import clean_numbers, clean_times, clean_words
from worker.events.files.csv import OVERFLOW, DataRows, DelimitedFile
from worker.events.files.headers import column_names, find_column
from worker.events.files.locale import FileLocale, Role, stripped
from worker.events.files.parquet import ParquetFile
from worker.events.files.polars_columns import to_raw_column
from worker.events.mapping.custom_features import FEATURE_PREFIX, declared_members
from worker.events.rejections import DroppedRows, Reject
from worker.settings.input import InputSettings

_SCAN_ROWS = 2**16
_RAGGED = Reject("ragged_row", "The row has more cells than the header: check its quotes.")
_ROUNDED = Reject(
    "rounded_id", "An id, card, merchant or entity was rounded by a spreadsheet: export it as text."
)

_Use = tuple[str, Role]
"""A frame's column, and what it is read as."""


@dataclass(frozen=True, slots=True)
class TableRows:
    """One chunk of a table: the raw values at each mapped path."""

    table: Table
    written: Table
    count: int
    dropped: DroppedRows
    """Holds the rows with more cells than the header, or with a rounded id."""
    skipped: Counter[str]
    """Lines that are no rows of data. They are not numbered."""
    share_read: float


class TableFile:
    """An open table. `roles` says how to parse each path, and `found` gives its columns."""

    def __init__(
        self, path: Path, settings: InputSettings, roles: Mapping[str, Role], *, parquet: bool
    ) -> None:
        wanted = [name for it in roles for name in column_names(it)]
        self._file = ParquetFile(path) if parquet else DelimitedFile(path, settings, wanted)
        self.names = self._file.names
        self._roles, self._delimited = dict(roles), not parquet
        self.found: dict[str, list[int]] = {}
        for it in roles:
            places = [find_column(path, self.names, name) for name in column_names(it)]
            if found := [at for at in places if at is not None]:
                self.found[it] = found
        self._locale = FileLocale(path, settings, self._file.separator, self._scan)
        self._declared = declared_members(settings)
        self._split_time = set(parts) if len(parts := settings.parts("time")) > 1 else set()

    def add_open_features(self) -> list[str]:
        """Also read the columns under `features`, and return their paths."""
        under = ((name, at) for at, name in enumerate(self.names) if name not in self._declared)
        added = {name: [at] for name, at in under if name.startswith(FEATURE_PREFIX)}
        self.found |= added
        self._roles |= dict.fromkeys(added, "number")
        return sorted(added)

    def rows(self, chunk_rows: int) -> Iterator[TableRows]:
        for read, share_read in self._frames(chunk_rows):
            clean = self._clean_cells(read)
            frame, skipped = self._tidied(read, clean)
            clean, dropped = {} if skipped else clean, DroppedRows()
            if self._delimited:
                dropped.add(frame[OVERFLOW].is_not_null().to_numpy(), _RAGGED)
            table = self._table(frame, clean, dropped) if frame.height else {}
            yield TableRows(
                table, self._written(frame, clean), frame.height, dropped, skipped, share_read
            )

    def _frames(self, rows: int) -> Iterator[tuple[pl.DataFrame, float]]:
        return self._file.frames({int(column) for column, _ in self._uses()}, rows)

    def _uses(self) -> list[_Use]:
        return [(str(at), self._roles[path]) for path, it in self.found.items() for at in it]

    def _columns(self, role: Role) -> list[str]:
        return [column for column, its_role in self._uses() if its_role == role]

    def _clean_cells(self, frame: pl.DataFrame) -> dict[_Use, RawColumn]:
        screens = {"time": clean_times, "name": clean_words}
        if self._locale.has_decimal_points:
            screens["number"] = clean_numbers
        if self._delimited:
            screens["code"] = clean_words
        texts = (use for use in self._uses() if frame[use[0]].dtype == pl.String)
        found = {(it, role): screens[role](frame[it]) for it, role in texts if role in screens}
        return {use: cells for use, cells in found.items() if cells is not None}

    def _tidied(
        self, frame: pl.DataFrame, clean: Collection[_Use]
    ) -> tuple[pl.DataFrame, Counter[str]]:
        """Strip padding, and remove and count the rows that hold no data."""
        loose = {
            it for it, role in self._uses() if (it, role) not in clean and self._is_loose(role)
        }
        if self._delimited and frame[OVERFLOW].count():
            loose.add(OVERFLOW)
        if tidy := [stripped(frame[it]) for it in loose if frame[it].dtype == pl.String]:
            frame = frame.with_columns(tidy)
        time = next(iter(self._columns("time")), None)
        if not self._delimited or (
            time and (time, "time") in clean and not frame[time].has_nulls()
        ):
            return frame, Counter()
        return DataRows(self.names, self._columns).sift(frame)

    def _is_loose(self, role: Role) -> bool:
        """Tell whether values in this role are stripped. Parquet's names and codes are not."""
        return self._delimited or role in ("number", "time")

    def _table(
        self, frame: pl.DataFrame, clean: Mapping[_Use, RawColumn], dropped: DroppedRows
    ) -> Table:
        numbers = self._columns("number")
        self._locale.infer_decimal_mark(frame[it] for it in numbers if (it, "number") not in clean)
        return {
            path: reduce(
                RawColumn.otherwise,
                (self._cells(frame[str(at)], path, clean, dropped) for at in it),
            )
            for path, it in self.found.items()
        }

    def _written(self, frame: pl.DataFrame, clean: Collection[_Use]) -> Table:
        """Keep the original text of the times and numbers that are rewritten for parsing."""
        columns = ((it, frame[str(at[0])], self._roles[it]) for it, at in self.found.items())
        return {
            path: to_raw_column(it)
            for path, it, role in columns
            if role in ("time", "number") and it.dtype == pl.String and (it.name, role) not in clean
        }

    def _cells(
        self, column: pl.Series, path: str, clean: Mapping[_Use, RawColumn], dropped: DroppedRows
    ) -> RawColumn:
        role = self._roles[path]
        cells = clean.get((column.name, role))
        if column.dtype == pl.Binary and role != "decimal":
            # Hive and Impala write text as bytes. Any other bytes are rejected by the mapping.
            with suppress(pl.exceptions.PolarsError):
                column = column.cast(pl.String)
        if role == "name":
            dropped.add(self._locale.rounded(column, path, clean=cells is not None), _ROUNDED)
        if cells is not None:
            return cells
        if role == "number":
            return self._locale.numbers(column)
        if role == "time":
            return self._locale.times(column, whole=path not in self._split_time)
        loose = self._delimited or column.dtype.is_float()
        return self._locale.names(column, path) if loose else to_raw_column(column)

    def _scan(self, role: Role) -> Iterator[list[pl.Series]]:
        for read, _ in self._frames(_SCAN_ROWS):
            frame, _ = self._tidied(read, ())
            yield [frame[it] for it in self._columns(role) if frame[it].dtype == pl.String]
