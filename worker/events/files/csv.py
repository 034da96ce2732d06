"""Read CSV, TSV and workbooks as frames of text, and drop the rows that are not data."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from worker.errors import SetupError
from worker.events.files.headers import find_header
from worker.events.files.locale import Role
from worker.events.files.opening import TextFile, open_text
from worker.events.files.workbook import is_workbook, sheet_as_csv
from worker.events.limits import MAX_RECORD_BYTES
from worker.settings.input import InputSettings

OVERFLOW = "overflow"
"""A column that is null unless the row has more cells than the header."""

_HEAD_LINES = 200
_MAX_COLUMNS = 16384
_LARGEST_BLOCK = 2**24
_TOTAL = r"(?i)\b((sub|grand)?[ -]?totals?|sum|(zwischen)?summe|gesamt(summe)?|totaa?le?)\b"


class DelimitedFile:
    """Reads a delimited file as frames of text, with the columns "0", "1"... and `OVERFLOW`."""

    def __init__(self, path: Path, settings: InputSettings, wanted: Collection[str]) -> None:
        self.path, self._settings = path, settings
        self._sheet = sheet_as_csv(path, settings.sheet) if is_workbook(path) else None
        with self._open() as file:
            head = list(islice(file.lines(), _HEAD_LINES))
        if max(map(len, head), default=0) >= MAX_RECORD_BYTES:
            raise self._too_long()
        self._header = find_header(head, "," if self._sheet else settings.separator, wanted)
        self._line_size = sum(map(len, head)) // max(len(head), 1) + 1
        self.separator = self._header.separator
        self.names = [it or f"column {at}" for at, it in enumerate(self._header.names, 1)]
        if len(self.names) > _MAX_COLUMNS:
            raise SetupError(f"{path} has over {_MAX_COLUMNS:,} columns.")
        self._schema = dict.fromkeys([*map(str, range(len(self.names))), OVERFLOW], pl.String())

    def frames(self, columns: Collection[int], rows: int) -> Iterator[tuple[pl.DataFrame, float]]:
        """Yield frames of about `rows` rows, each with the share of the file read so far.

        `columns` is ignored, since a word such as "Total" may stand in any column.
        """
        with self._open() as file:
            for _ in range(self._header.lines):
                file.stream.readline()
            while pieces := list(file.pieces(min(rows * self._line_size, _LARGEST_BLOCK))):
                if any(len(it) - it.rfind(b"\n", 0, -1) > MAX_RECORD_BYTES for it in pieces):
                    raise self._too_long()
                yield self._parse(pieces, file), file.share_read

    def _open(self) -> AbstractContextManager[TextFile]:
        if self._sheet is None:
            return open_text(self.path, self._settings)
        raw = io.BytesIO(self._sheet)
        return nullcontext(TextFile(len(self._sheet), raw, io.TextIOWrapper(raw, "utf-8")))

    def _parse(self, pieces: list[bytes], file: TextFile) -> pl.DataFrame:
        separator = self.separator
        data = b"".join([separator.join(self._schema).encode(), b"\n", *pieces])
        if not (separator.isascii() and _quotes_are_regular(data, ord(separator))):
            return self._parse_loosely(io.StringIO(data.decode()).readlines()[1:], file)
        return pl.read_csv(
            data, separator=separator, schema=self._schema, truncate_ragged_lines=True
        )

    def _parse_loosely(self, lines: list[str], file: TextFile) -> pl.DataFrame:
        """Parse with the csv module what polars can't.

        That is a quote inside an unquoted cell, a quoted cell that runs on into the next block, or
        a separator that is not ASCII.
        """
        # The NUL line is a sentinel: it ends up in a cell only if a quote is never closed.
        source = chain(lines, file.lines(), ["\0"])
        reader = csv.reader(source, delimiter=self.separator, skipinitialspace=True)
        width, rows = len(self.names), []
        try:
            while reader.line_num < len(lines):
                row = next(reader)
                if row and row[-1].endswith("\0"):
                    raise csv.Error
                cells = [*row[:width], *[""] * (width - len(row)), "".join(row[width:])]
                rows.append([cell or None for cell in cells])
        except csv.Error:
            raise SetupError(f"{self.path} has a quote that is never closed.") from None
        return pl.DataFrame(rows, self._schema, orient="row")

    def _too_long(self) -> SetupError:
        return SetupError(f"{self.path} has a line of over {MAX_RECORD_BYTES:,} bytes.")


@dataclass(frozen=True, slots=True)
class DataRows:
    """Tells rows of data from blank rows, repeated headers and totals."""

    names: Sequence[str]
    """The column names in the header."""
    columns: Callable[[Role], list[str]]
    """Gives the frame's columns that have a role."""

    def sift(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
        """Return the rows of data, and a count of the dropped rows by cause."""
        suspects = frame.with_row_index("row").filter(self._is_suspect())
        if suspects.is_empty():
            return frame, Counter()
        causes = suspects.select("row", cause=self._cause()).drop_nulls()
        kept = frame.filter(~pl.int_range(pl.len()).is_in(causes["row"].cast(pl.Int64).implode()))
        return kept, Counter(causes["cause"])

    def _is_suspect(self) -> pl.Expr:
        """A cheap test for the rows that may not be data. Only these are passed to `_cause`."""
        # A merchant may be called Total, but a purchase there has a date, or has every cell filled.
        times = self.columns("time")
        anchor = pl.col(times[0] if times else "0")
        odd = anchor.is_null() | anchor.str.contains(_TOTAL) | ~anchor.str.contains(r"\d")
        return odd if times else odd | pl.any_horizontal(pl.exclude(OVERFLOW).is_null())

    def _cause(self) -> pl.Expr:
        """Why a row is not data, or null if it is."""
        cells = [pl.col(str(at)).str.strip_chars().fill_null("") for at in range(len(self.names))]
        filled = pl.sum_horizontal(cell != "" for cell in cells)
        header = pl.all_horizontal(it.is_in([self.names[at], ""]) for at, it in enumerate(cells))
        total = pl.any_horizontal(cell.str.contains(_TOTAL) for cell in cells)
        if times := self.columns("time"):
            # A total may lack the word "Total": it has a number, but no time, name or other word.
            blank = [cells[int(at)] == "" for at in (*times, *self.columns("name"))]
            blank += [~cell.str.contains(r"\p{L}{4}") for cell in cells]
            sums = pl.any_horizontal(
                False, *(cells[int(at)] != "" for at in self.columns("number"))
            )
            total |= pl.all_horizontal(blank) & sums & (filled <= len(cells) - 2)
        else:
            worded = pl.sum_horizontal(cell.str.contains(r"\p{L}{2}") for cell in cells)
            total &= (worded == 1) & ((filled < len(cells)) | ("0" in self.columns("number")))
        return (
            pl.when(filled == 0)
            .then(pl.lit("blank_row"))
            .when(header)
            .then(pl.lit("repeated_header"))
            .when(total)
            .then(pl.lit("total_row"))
        )


def _quotes_are_regular(data: bytes, separator: int) -> bool:
    """Whether quotes only ever enclose whole cells, as polars requires."""
    if b'"' not in data:
        return True
    text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = (text == ord('"')).nonzero()[0]
    outside = np.concatenate([text[quotes[::2] - 1], text[quotes[1::2] + 1]])
    return len(quotes) % 2 == 0 and bool(np.isin(outside, [separator, *b'\n"']).all())
