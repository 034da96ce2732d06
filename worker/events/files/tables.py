"""A Parquet or CSV file's rows, as the cells at the mapped paths."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import polars as pl

from worker.events.cells import Cells, Table
from worker.events.features import OPEN_FEATURES
from worker.events.files.conventions import Conventions, Role, stripped, unwrapped
from worker.events.files.delimited import OVERFLOW, DelimitedFile
from worker.events.files.headers import column_names, find_column
from worker.events.files.parquet import ParquetFile
from worker.events.files.series import cells_of
from worker.events.outcomes import Sieve, Unusable
from worker.settings.input import InputSettings

FEATURE_PREFIX = f"{OPEN_FEATURES}."

_TOTAL = r"(?i)\b((sub|grand)?[ -]?totals?|sum|(zwischen)?summe|gesamt(summe)?|totaa?le?)\b"
_SCAN_ROWS = 2**16
_RAGGED = Unusable("ragged_row", "The row has more cells than the header: check its quotes.")


@dataclass(frozen=True, slots=True)
class Rows:
    table: Table
    count: int
    sieve: Sieve
    """Holds the rows with more cells than the header."""
    skipped: Counter[str]
    """Lines that are no rows of data. They are not numbered."""
    share_read: float


class TableFile:
    """`roles` says what to expect at each path. `found` has those that the file has."""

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
        self._conventions = Conventions(path, settings, self._file.separator, self._scan)
        self._split_time = set(parts) if len(parts := settings.parts("time")) > 1 else set()

    def add_open_features(self) -> list[str]:
        """Also read the columns under `features`, and return their paths."""
        added = {n: [at] for at, n in enumerate(self.names) if n.startswith(FEATURE_PREFIX)}
        self.found |= added
        self._roles |= dict.fromkeys(added, "number")
        return sorted(added)

    def rows(self, chunk_rows: int) -> Iterator[Rows]:
        for frame, skipped, share_read in self._frames(chunk_rows):
            self._conventions.note(self._columns(frame, "number"))
            table = {
                path: reduce(Cells.otherwise, (self._cells(frame, at, path) for at in places))
                for path, places in self.found.items()
                if frame.height
            }
            sieve = Sieve()
            if OVERFLOW in frame:
                sieve.drop(frame[OVERFLOW].is_not_null().to_numpy(), _RAGGED)
            yield Rows(table, frame.height, sieve, skipped, share_read)

    def _cells(self, frame: pl.DataFrame, at: int, path: str) -> Cells:
        column, role = frame[str(at)], self._roles[path]
        if column.dtype == pl.Binary and role != "decimal":
            # Hive and Impala write text as bytes. Any other bytes are rejected by the mapping.
            with suppress(pl.exceptions.PolarsError):
                column = column.cast(pl.String)
        if role == "number":
            return self._conventions.numbers(column)
        if role == "time":
            return self._conventions.times(column, whole=path not in self._split_time)
        if role == "name":
            self._conventions.require_exact(column, path)
        return cells_of(unwrapped(column) if self._delimited or column.dtype.is_float() else column)

    def _places(self, role: Role) -> list[int]:
        return [at for path, it in self.found.items() if self._roles[path] == role for at in it]

    def _columns(self, frame: pl.DataFrame, role: Role) -> list[pl.Series]:
        return [frame[str(at)] for at in self._places(role)]

    def _scan(self, role: Role) -> Iterator[list[pl.Series]]:
        for frame, _, _ in self._frames(_SCAN_ROWS):
            yield [column for column in self._columns(frame, role) if column.dtype == pl.String]

    def _frames(self, rows: int) -> Iterator[tuple[pl.DataFrame, Counter[str], float]]:
        used = {at for places in self.found.values() for at in places}
        loose = set(map(str, self._places("number") + self._places("time")))
        if self._delimited:
            loose = {*map(str, used), OVERFLOW}
        for frame, share_read in self._file.frames(used, rows):
            frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
            frame = frame.with_columns(
                stripped(frame[it]) for it in loose if frame[it].dtype == pl.String
            )
            skipped: Counter[str] = Counter()
            if self._delimited:
                frame, skipped = self._data_rows(frame)
            yield frame, skipped, share_read

    def _data_rows(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
        """Leave out blank lines, subtotals and repeats of the header."""
        times = self._places("time")
        anchor = pl.col(str(times[0] if times else 0))
        # A merchant may be called Total, but a purchase there has a date, or has every cell filled.
        odd = anchor.is_null() | anchor.str.contains(_TOTAL) | ~anchor.str.contains(r"\d")
        if not times:
            odd |= pl.any_horizontal(pl.exclude(OVERFLOW).is_null())
        suspects = frame.with_row_index("row").filter(odd)
        if suspects.is_empty():
            return frame, Counter()
        causes = suspects.select("row", cause=self._cause(dated=bool(times))).drop_nulls()
        kept = frame.filter(~pl.int_range(pl.len()).is_in(causes["row"].cast(pl.Int64).implode()))
        return kept, Counter(causes["cause"])

    def _cause(self, *, dated: bool) -> pl.Expr:
        cells = [pl.col(str(at)).str.strip_chars().fill_null("") for at in range(len(self.names))]
        filled = pl.sum_horizontal(cell != "" for cell in cells)
        header = pl.all_horizontal(it == name for it, name in zip(cells, self.names, strict=True))
        total = pl.any_horizontal(cell.str.contains(_TOTAL) for cell in cells)
        if not dated:
            worded = pl.sum_horizontal(cell.str.contains(r"\p{L}{2}") for cell in cells)
            first_is_numeric = 0 in self._places("number")
            total &= (worded == 1) & ((filled < len(cells)) | first_is_numeric)
        return (
            pl.when(filled == 0)
            .then(pl.lit("blank_row"))
            .when(header)
            .then(pl.lit("repeated_header"))
            .when(total)
            .then(pl.lit("total_row"))
        )
