"""How one file writes its numbers, times and names. Nothing ambiguous is guessed."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

import polars as pl

from worker.arrays import Bools
from worker.errors import SetupError
from worker.events.cells import Cells
from worker.events.files.series import cells_of
from worker.events.files.written_numbers import decimal_votes, written_numbers
from worker.events.files.written_times import order_votes, written_times
from worker.settings.input import InputSettings

Role = Literal["number", "time", "name", "code", "decimal"]

NOTHING = ["", "null", "NULL", "Null", "None", "N/A", "n/a", "#N/A", r"\N"]
_NO_NUMBER = ["NA", "-", "–", "—"]
_WRAPPED = r"""^(?:'(\d+)|="(.*)"|(\d+)\.0+)$"""
_ROUNDED = r"^\d([.,]\d+)?[eE]\+\d+$"


def stripped(column: pl.Series) -> pl.Series:
    """Text without its padding, and null where it stands for nothing."""
    if column.str.len_bytes().sum() != column.str.len_chars().sum():
        column = column.str.normalize("NFKC")  # No-break spaces, and full-width digits and letters.
    text = column.str.strip_chars()
    nothing = text.is_in(NOTHING)
    return text.set(nothing, None) if nothing.any() else text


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
        self._surplus: Counter[str] = Counter()
        """By how many a column's rounded values outnumber its others so far."""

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
        numbers = written_numbers(column, self._decimal or ".", self._settings.purchases)
        if numbers.null_count() == column.null_count():
            return cells_of(numbers)
        rest = column.set(numbers.is_not_null() | column.is_in(_NO_NUMBER), None)
        return cells_of(numbers).otherwise(cells_of(rest))

    def times(self, column: pl.Series, *, whole: bool) -> Cells:
        """`whole` is false for a date or a time of day that another column completes."""
        if column.dtype == pl.Date or (column.dtype.is_temporal() and not whole):
            column = column.cast(pl.String).str.strip_suffix(" 00:00:00.000000")
        if column.dtype != pl.String or self._settings.time_format:
            return cells_of(column)
        if whole and column.str.contains(r"^-?\d+([.,]\d+)?([eE]\+?\d+)?$").any():
            if column.str.contains(r"^\d([.,]\d{1,5})?E\+\d+$").any():
                raise self._ruined("times")
            numbers = column.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            rest = written_times(column.set(numbers.is_not_null(), None), lambda: self._day_first)
            # A double keeps too few digits of a date such as 20260313183000123.
            exact = cells_of(column.cast(pl.Int64, strict=False))
            return exact.otherwise(cells_of(numbers)).otherwise(cells_of(rest))
        return cells_of(written_times(column, lambda: self._day_first))

    def names(self, column: pl.Series) -> Cells:
        """Names and codes, without what spreadsheets and pandas make of a whole number."""
        if column.dtype.is_float():
            return cells_of(column.fill_nan(None))
        if not column.str.contains(r"^['=]|^\d+(\.0|[,. ]\d{3})").any():
            return cells_of(column)
        marks = "[,. ]" if self._decimal == "," else "[, ]"
        grouped = column.str.contains(rf"^[1-9]\d{{0,2}}({marks}\d{{3}})+$")
        column = column.str.replace_all(marks, "").zip_with(grouped, column)
        return cells_of(column.str.replace(_WRAPPED, "${1}${2}${3}"))

    def rounded(self, column: pl.Series, title: str, *, clean: bool) -> Bools:
        """Which ids, cards or merchants have lost digits. `clean` text has no exponent.

        Raises `SetupError` once most of the column's have.
        """
        lost = _digits_lost(column, clean).fill_null(False)
        self._surplus[title] += 2 * int(lost.sum()) - column.count()
        if self._surplus[title] > 0:
            raise self._ruined(f"values of {title}")
        return lost.to_numpy()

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

    def _ruined(self, what: str) -> SetupError:
        return SetupError(
            f"{self._path} has {what} that were rounded, as a spreadsheet rounds a long number, so "
            "different ones look the same: export it again with that column as text."
        )


def _digits_lost(column: pl.Series, clean: bool) -> pl.Series:
    if column.dtype.is_float():
        return column.abs().fill_nan(None) >= (2**24 if column.dtype == pl.Float32 else 2**53)
    if column.dtype not in (pl.String, pl.Int64):
        return pl.repeat(False, len(column), eager=True)
    text = column.cast(pl.String)
    # A spreadsheet keeps 15 digits. Eight different longer numbers don't end in 0 by chance.
    long = text.filter(text.str.len_bytes() > 15)
    long = long.filter(long.str.contains(r"^[1-9]\d{15,18}$"))
    zeroed = long.str.slice(15).str.contains("^0+$").all() and long.n_unique() >= 8
    lost = text.is_in(long.implode()) if zeroed else pl.repeat(False, len(text), eager=True)
    return lost if clean else lost | text.str.contains(_ROUNDED)
