"""How one file writes its numbers, times and names. Nothing ambiguous is guessed."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

import polars as pl

from worker.errors import SetupError
from worker.events.cells import Cells
from worker.events.files.series import cells_of
from worker.events.files.written_numbers import decimal_votes, written_numbers
from worker.events.files.written_times import order_votes, written_times
from worker.settings.input import InputSettings

Role = Literal["number", "time", "name", "code", "decimal"]

NOTHING = ["", "null", "NULL", "Null", "None", "N/A", "n/a", "#N/A", r"\N"]
_NO_NUMBER = ["NA", "-", "–", "—"]
_ROUNDED = r"^\d([.,]\d+)?[eE]\+\d+$"
_LOOKS_LIKE = {
    'input.time_unit = "excel" for a spreadsheet\'s days, or "s" for seconds': (25569, 73050),
    'input.time_format = "%Y%m%d", or input.time_unit': (19700101, 21000101),
    'input.time_format = "%Y%m%d%H%M%S", or input.time_unit': (19700101e6, 21000101e6),
}


def stripped(column: pl.Series) -> pl.Series:
    """Text without its padding, and null where it stands for nothing."""
    if column.str.len_bytes().sum() != column.str.len_chars().sum():
        column = column.str.normalize("NFKC")  # No-break spaces, and full-width digits and letters.
    text = column.str.strip_chars()
    nothing = text.is_in(NOTHING)
    return text.set(nothing, None) if nothing.any() else text


def unwrapped(column: pl.Series) -> pl.Series:
    """Names and codes, without what spreadsheets and pandas make of a whole or missing number."""
    if column.dtype.is_float():
        return column.fill_nan(None)
    if not column.str.contains(r"^['=]|^\d+(\.0|[, ]\d{3})").any():
        return column
    grouped = column.str.contains(r"^[1-9]\d{0,2}([, ]\d{3})+$")
    column = column.str.replace_all("[, ]", "").zip_with(grouped, column)
    return column.str.replace(r"""^(?:'(\d+)|="(.*)"|(\d+)\.0+)$""", "${1}${2}${3}")


class Conventions:
    """`scan(role)` goes through the file from its start, giving that role's columns of text."""

    def __init__(
        self,
        path: Path,
        settings: InputSettings,
        separator: str,
        scan: Callable[[Role], Iterable[list[pl.Series]]],
    ) -> None:
        self._path, self._settings, self._scan = path, settings, scan
        self._decimal = settings.decimal
        # Where commas part the cells, a point is a decimal point until a number has a comma.
        self._doubtful_marks = "," if separator == "," else "[.,]"
        self._time_checked = bool(settings.time_unit or settings.time_format)

    @property
    def has_decimal_points(self) -> bool:
        """Whether a number without a comma is known to mean what it would to a program."""
        return self._decimal == "." or (not self._decimal and self._doubtful_marks == ",")

    def note(self, numbers: Iterable[pl.Series]) -> None:
        """Look at a frame's numeric columns, before any of them is converted."""
        texts = (column for column in numbers if column.dtype == pl.String)
        if not self._decimal and any(it.str.contains(self._doubtful_marks).any() for it in texts):
            question = 'numbers such as 1,234 or 1.234: set input.decimal to "." or ","'
            points, commas = self._vote(decimal_votes, "number", question)
            self._decimal = "," if commas > points else "."

    def numbers(self, column: pl.Series) -> Cells:
        if column.dtype != pl.String:
            return cells_of(column)
        numbers = written_numbers(column, self._decimal or ".")
        if numbers.null_count() == column.null_count():
            return cells_of(numbers)
        rest = column.set(numbers.is_not_null() | column.is_in(_NO_NUMBER), None)
        return cells_of(numbers).otherwise(cells_of(rest))

    def times(self, column: pl.Series, *, whole: bool) -> Cells:
        """`whole` is false for a date or a time of day that another column completes."""
        if column.dtype == pl.Date or (column.dtype.is_temporal() and not whole):
            column = column.cast(pl.String).str.strip_suffix(" 00:00:00.000000")
        if column.dtype != pl.String:
            return self._epochs(column) if column.dtype.is_numeric() else cells_of(column)
        if self._settings.time_format:
            return cells_of(column)
        if whole and column.str.contains(r"^-?\d+([.,]\d+)?([eE]\+?\d+)?$").any():
            if column.str.contains(r"^\d([.,]\d{1,5})?E\+\d+$").any():
                raise self._ruined("times")
            numbers = column.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            rest = written_times(column.set(numbers.is_not_null(), None), lambda: self._day_first)
            return self._epochs(numbers).otherwise(cells_of(rest))
        return cells_of(written_times(column, lambda: self._day_first))

    def require_exact(self, column: pl.Series, title: str, *, clean: bool) -> None:
        """Refuse ids, cards or merchants that have lost digits. `clean` text has no exponent."""
        if column.dtype.is_float():
            exact = 2**24 if column.dtype == pl.Float32 else 2**53
            ruined = (column.abs().fill_nan(None) >= exact).any()
        else:
            ruined = column.dtype in (pl.String, pl.Int64) and _last_digits_lost(column)
        if ruined or (
            column.dtype == pl.String and not clean and column.str.contains(_ROUNDED).any()
        ):
            raise self._ruined(f"values of {title}")

    @cached_property
    def _day_first(self) -> bool:
        if self._settings.day_first is not None:
            return self._settings.day_first
        question = "dates such as 01/02/2024: set input.day_first to true or false"
        days, months = self._vote(order_votes, "time", question)
        if days and months:
            raise SetupError(f"{self._path} has both day-first and month-first {question}.")
        return days > 0

    def _vote(
        self, count: Callable[[list[pl.Series]], tuple[int, int, int]], role: Role, question: str
    ) -> tuple[int, int]:
        """The votes for each reading, from the first stretch of the file that has any."""
        doubtful = 0
        for columns in self._scan(role):
            one, other, either = count(columns)
            if one or other:
                return one, other
            doubtful += either
        if doubtful:
            raise SetupError(f"{self._path} doesn't show how to read its {question}.")
        return 0, 0

    def _epochs(self, column: pl.Series) -> Cells:
        if not self._time_checked and len(present := column.drop_nulls()):
            self._time_checked = True
            for advice, (low, high) in _LOOKS_LIKE.items():
                if present.is_between(low, high).all():
                    raise SetupError(
                        f"{self._path} has times that may not be epochs: set {advice}."
                    )
        return cells_of(column)

    def _ruined(self, what: str) -> SetupError:
        return SetupError(
            f"{self._path} has {what} that were rounded, as a spreadsheet rounds a long number, so "
            "different ones look the same: export it again with that column as text."
        )


def _last_digits_lost(column: pl.Series) -> bool:
    """A spreadsheet keeps 15 digits. Eight different longer numbers don't end in 0 by chance."""
    text = column.head(1000).cast(pl.String)
    long = text.filter(text.str.contains(r"^[1-9]\d{15,18}$"))
    return long.n_unique() >= 8 and long.str.slice(15).str.contains("^0+$").all()
