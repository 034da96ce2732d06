"""Reads a list's entries from a file of one column, or from one column of a wider file."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from worker.errors import SetupError
from worker.events.files.locale import FileLocale, stripped
from worker.events.files.opening import kind_of, open_text
from worker.events.files.parquet import ParquetFile
from worker.events.files.side_table import read_table
from worker.events.files.workbook import is_workbook, sheet_as_csv
from worker.events.limits import MAX_TEXT_BYTES
from worker.settings.input import InputSettings

MOST_ENTRIES = 10_000_000
_LARGEST_TEXT = 2**29
_BLOCK = 2**22
_LONGEST_CODE = 3
_SEPARATORS = ",;\t|"
_QUOTED = r'"(?:[^"]|"")*"'


class Entries(NamedTuple):
    texts: pl.Series
    """As written, so a card number is not yet hashed. None is blank."""
    header: str | None


def read_entries(
    path: Path, settings: InputSettings, column: str | None, is_header: Callable[[str], bool]
) -> Entries:
    """Read every entry, or raise `SetupError`.

    A header need not be there, so the first row is an entry unless `is_header` knows it. A title
    taken for an entry matches nothing, whereas an entry taken for a header would go unblocked.
    """
    if path.is_file() and not path.stat().st_size:
        return Entries(pl.Series([], dtype=pl.String), None)
    kind = kind_of(path, InputSettings(encoding=settings.encoding))
    if kind == "parquet" and column is None and len(names := ParquetFile(path).names) == 1:
        column = names[0]
    if column is not None:
        return Entries(_named_column(path, settings, column), column)
    if kind != "delimited":
        raise SetupError(f"{path} has named columns: choose one with --column.")
    cells = _cells(path, settings)
    first = cells.drop_nulls().head(1).to_list()
    if header := next((it for it in first if is_header(it) and not _is_code(it, cells)), None):
        cells = cells.set(cells == header, None)
    return Entries(_as_names(path, cells, settings), header)


def _is_code(row: str, cells: pl.Series) -> bool:
    """Among codes of their own length, ID, NO and PAN are Indonesia, Norway and Panama."""
    if len(row) > _LONGEST_CODE or not row.isupper():
        return False
    sample = cells.drop_nulls().head(1000)
    return len(sample) > 1 and bool(sample.str.contains(f"^[A-Z]{{{len(row)}}}$").all())


def _named_column(path: Path, settings: InputSettings, column: str) -> pl.Series:
    table = read_table(path, settings, texts=[column])
    if column not in table.columns:
        raise SetupError(f"{path} has no column {column}, or no rows below its header.")
    _require_few(path, table.height, 0)
    return table[column].drop_nulls()


def _cells(path: Path, settings: InputSettings) -> pl.Series:
    """Return each line's one cell, or null for a blank one, then any second spellings."""
    parts, rows, size = [], 0, 0
    for block in _blocks(path, settings):
        parts.append(pl.Series([block.decode().removesuffix("\n")]).str.split("\n").explode())
        rows, size = rows + len(parts[-1]), size + len(block)
        _require_few(path, rows, size)
    lines = pl.concat(parts).str.strip_chars()
    lines = _without_empty_columns(lines.set(lines.str.contains(f'^[{_SEPARATORS}" ]*$'), None))
    _require_one_column(path, lines, settings)
    quoted = lines.str.contains(f"^{_QUOTED}$")
    if quoted.any():
        inner = lines.str.slice(1).str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        lines = inner.zip_with(quoted, lines)
    # Files of events are read in NFKC, but a topic's names keep half-width kana and the like.
    cells, written = stripped(lines), lines.str.strip_chars()
    return pl.concat([cells, written.filter(written != cells)])


def _blocks(path: Path, settings: InputSettings) -> Iterator[bytes]:
    if is_workbook(path):
        yield sheet_as_csv(path, settings.sheet)
        return
    with open_text(path, settings) as file:
        while block := b"".join(file.pieces(_BLOCK)):
            yield block


def _without_empty_columns(lines: pl.Series) -> pl.Series:
    """A spreadsheet writes a separator for each column that was ever used."""
    for edge in (f"^[{_SEPARATORS}]+", f"[{_SEPARATORS}]+$"):
        if lines.head(1000).str.contains(edge).all() and lines.str.contains(edge).all():
            lines = lines.str.replace(edge, "")
    return lines


def _require_one_column(path: Path, lines: pl.Series, settings: InputSettings) -> None:
    """Refuse a second column, which would make each line an entry that matches nothing.

    A name may hold a comma. So only a CSV file's own separator is refused on a single line.
    """
    is_table = is_workbook(path) or not {".csv", ".tsv"}.isdisjoint(map(str.lower, path.suffixes))
    own = settings.separator or ",\t"
    if not lines.str.contains_any([*own, *_SEPARATORS]).any():
        return
    bare = lines.str.replace_all(_QUOTED, "")
    for separator in settings.separator or _SEPARATORS:
        split = bare.str.contains(separator, literal=True)
        if split.sum() > (0 if is_table and separator in own else lines.count() / 2):
            raise SetupError(
                f"{path} has more than one column, as in line {split.arg_true()[0] + 1}: choose "
                f"one with --column. If {separator!r} is part of an entry, put quotes around it, "
                "or set input.separator to another mark."
            )


def _as_names(path: Path, cells: pl.Series, settings: InputSettings) -> pl.Series:
    """Undo what a spreadsheet does to numbers, or refuse if it has lost digits."""
    # With a decimal comma, an address such as 192.168.100.200 would pass for grouped digits.
    locale = FileLocale(path, settings.model_copy(update={"decimal": "."}), ",", lambda _: ())
    faults = {
        "was rounded by a spreadsheet: export it as text": locale.rounded(
            cells, "the list", clean=False
        ),
        f"is over {MAX_TEXT_BYTES} bytes long": (
            (cells.str.len_bytes() > MAX_TEXT_BYTES).fill_null(False).to_numpy()
        ),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise SetupError(f"{path}, line {rows.argmax() + 1}: the entry {fault}.")
    cells = cells.drop_nulls()
    formatted = cells.str.contains(r"^['=]|^\d+[,. ]").arg_true()
    if len(formatted):
        cells.scatter(formatted, locale.names(cells.gather(formatted), "the list").tolist())
    return cells


def _require_few(path: Path, rows: int, size: int) -> None:
    if rows > MOST_ENTRIES + 1 or size > _LARGEST_TEXT:
        raise SetupError(f"{path} is too long for a list: at most {MOST_ENTRIES:,} rows, 512 MiB.")
