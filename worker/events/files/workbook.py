"""Convert an Excel sheet to CSV, so that it shares CSV's header search and locale handling."""

import re
import zipfile
import zlib
from pathlib import Path

import polars as pl
from fastexcel import FastExcelError

from worker.card_numbers import masked
from worker.errors import SetupError

_MAX_BYTES = 2**28
_MAX_CELLS = 2**24
_BROKEN = (
    FastExcelError,
    pl.exceptions.PanicException,
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,
)


def is_workbook(path: Path) -> bool:
    """Whether the file starts as a zip archive does, or as an old .xls."""
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def sheet_as_csv(path: Path, wanted: tuple[str, ...]) -> bytes:
    """Convert the only sheet that isn't empty, or else the only one named in `wanted`."""
    try:
        _require_small(path)
        sheets = {name: it for name, it in _sheets(path, "string").items() if it.height}
        chosen = [name for name in sheets if name in wanted] or list(sheets)
        if len(chosen) != 1:
            advice = f"has the sheets {masked(repr(chosen[:12]))}: set input.sheet to one of them"
            raise SetupError(f"{path} {advice if chosen else 'is empty'}.")
        # Read as Booleans, text is null and numbers are not.
        columns = zip(sheets[chosen[0]], _sheets(path, "boolean")[chosen[0]], strict=True)
    except _BROKEN:
        raise SetupError(f"Can't read the workbook {path}: it is damaged or encrypted.") from None
    frame = pl.DataFrame([_as_text(text, numbers.is_not_null()) for text, numbers in columns])
    return frame.write_csv(include_header=False).encode()


def _sheets(path: Path, dtype: str) -> dict[str, pl.DataFrame]:
    whole = {"has_header": False, "drop_empty_rows": False, "drop_empty_cols": False}
    return pl.read_excel(  # type: ignore[call-overload,no-any-return]
        path.read_bytes(), sheet_id=0, read_options={"dtypes": dtype}, raise_if_empty=False, **whole
    )


def _as_text(text: pl.Series, is_number: pl.Series) -> pl.Series:
    """Format a column's cells as unambiguous text.

    Excel gives a date a time of midnight, and a time a date in 1899. Both are removed.
    """
    # 1.234 becomes 1.2340, so that the point can't be read as a thousands mark. A whole number of
    # over 15 digits gets an exponent, which marks it as rounded.
    number = text.str.replace(r"^-?\d+\.\d{3}$", "${0}0")
    long = text.str.replace(r"^\d", "${0}.") + "e+" + (text.str.len_bytes() - 1).cast(pl.String)
    number = long.zip_with(text.str.contains(r"^\d{16,}$"), number)
    other = text.str.replace(r"^1899-12-3[01] |^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")
    return number.zip_with(is_number, other)


def _require_small(path: Path) -> None:
    """Refuse a workbook that would take too much memory.

    fastexcel unpacks a sheet whole, and allocates every cell up to the farthest one.
    """
    size, cells = path.stat().st_size, 0
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise SetupError(f"{path} is no .xlsx workbook: unpack it, or save it as one.")
            size = sum(part.file_size for part in archive.infolist())
            for part in archive.infolist() if size <= _MAX_BYTES else ():
                with archive.open(part) as file:
                    cells += _extent(file.read(part.file_size + 1))
    if size > _MAX_BYTES or cells > _MAX_CELLS:
        limits = f"{_MAX_BYTES >> 20} MiB unpacked, or spans over {_MAX_CELLS:,} cells"
        raise SetupError(f"{path} is over {limits}: save the sheet as CSV.")


def _extent(xml: bytes) -> int:
    """Rows times columns, up to the farthest cells that are not empty."""
    columns, rows = {b"A"}, 0
    for cell in re.finditer(rb"""\sr=["']([A-Z]{1,9})(\d{1,12})["'][^<>]*(?<!/)>""", xml):
        columns.add(cell[1])
        rows = max(rows, int(cell[2]))
    return rows * max(sum((c - 64) * 26**at for at, c in enumerate(it[::-1])) for it in columns)
