"""Detect and parse a file's local formats: decimal marks, date order and spreadsheet quirks.

Where the file is ambiguous, the user is asked for a setting. Nothing is guessed.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

import polars as pl
from iso4217 import Currency

from worker.arrays import Bools
from worker.errors import SetupError
from worker.events.extract.raw_columns import RawColumn
from worker.events.files.polars_columns import to_raw_column
from worker.events.mapping.spellings import NULL_WORDS
from worker.settings.input import InputSettings

Role = Literal["number", "time", "name", "code", "decimal"]
"""How a column's text is to be read."""

_EXPONENT = r"([eE][+-]?\d+)?"
_DEBIT_OR_CREDIT = r"(?i)^(?:{0}\.?\s*([^-−(\p{{L}}][^-−]*)|([^-−(]*[\d\s\p{{Sc}}]){0}\.?)$"
"""An unsigned amount with DR, DB or CR before or after it."""
_NUMBER_BY_DECIMAL_MARK = {
    ".": rf"^-?([1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}}|\d*)(\.\d*)?{_EXPONENT}$",
    ",": rf"^-?([1-9]\d{{0,2}}(\.\d{{3}})+|\d*)(,\d+)?{_EXPONENT}$",
}
_NO_NUMBER = ["NA", "-", "–", "—"]
_WRAPPED = r"""^(?:'(\d+)|="(.*)"|(\d+)\.0+)$"""
_IPV4 = r"^([12]?\d?\d\.){3}[12]?\d?\d$"
_ROUNDED = r"^\d([.,]\d+)?[eE]\+\d+$"

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_DATE_AND_CLOCK = r"^(?<date>.*?)(?:(?:^|T|,?\s+(?:at\s+)?)(?<clock>\d{1,2}:\d\d.*))?$"
_CLOCK = re.compile(
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?\s*"
    r"(z|utc|gmt)?\s*([+-]\d\d(?::?\d\d)?)?( [a-z][\w/+-]{2,})?",
    re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d{4}|\d\d)\.?")


class FileLocale:
    """Converts one file's columns, inferring its decimal mark and date order when first needed.

    `scan(role)` reads the file again from its start, and yields that role's columns of text.
    """

    def __init__(
        self,
        path: Path,
        settings: InputSettings,
        separator: str,
        scan: Callable[[Role], Iterable[list[pl.Series]]],
    ) -> None:
        self._path, self._settings, self._scan = path, settings, scan
        self._decimal = settings.decimal
        # In a comma-separated file, a point is taken as decimal unless some number has a comma.
        self._ambiguous_marks = "," if separator == "," else "[.,]"
        self._rounded_excess: Counter[str] = Counter()
        """For each column so far: rounded values - other values."""

    @property
    def has_decimal_points(self) -> bool:
        """Whether a point in a number without a comma is known to be a decimal point."""
        return self._decimal == "." or (not self._decimal and self._ambiguous_marks == ",")

    def infer_decimal_mark(self, numbers: Iterable[pl.Series]) -> None:
        """Infer the decimal mark if these columns need it. Call this before `numbers`."""
        texts = (column for column in numbers if column.dtype == pl.String)
        if not self._decimal and any(it.str.contains(self._ambiguous_marks).any() for it in texts):
            question = 'numbers such as 1,234 or 1.234: set input.decimal to "." or ","'
            points, commas = self._vote(_decimal_votes, "number", question)
            self._decimal = "," if commas > points else "."

    def numbers(self, column: pl.Series) -> RawColumn:
        """Parse numbers. Text that is not a number is kept, for the mapper to report."""
        if column.dtype != pl.String:
            return to_raw_column(column)
        numbers = _parse_numbers(column, self._decimal or ".", self._settings.purchases)
        if numbers.null_count() == column.null_count():
            return to_raw_column(numbers)
        rest = column.set(numbers.is_not_null() | column.is_in(_NO_NUMBER), None)
        return to_raw_column(numbers).otherwise(to_raw_column(rest))

    def times(self, column: pl.Series, *, whole: bool) -> RawColumn:
        """Convert times to ISO 8601 text or epoch numbers.

        `whole` is false for a date or a time of day that another column completes.
        """
        if column.dtype == pl.Date or (column.dtype.is_temporal() and not whole):
            column = column.cast(pl.String).str.strip_suffix(" 00:00:00.000000")
        if column.dtype != pl.String or self._settings.time_format:
            return to_raw_column(column)
        if whole and column.str.contains(r"^-?\d+([.,]\d+)?([eE]\+?\d+)?$").any():
            if column.str.contains(r"^\d([.,]\d{1,5})?E\+\d+$").any():
                raise self._rounding_error("times")
            numbers = column.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            rest = _to_iso(column.set(numbers.is_not_null(), None), lambda: self._day_first)
            # A double keeps too few digits of a date such as 20260313183000123.
            exact = to_raw_column(column.cast(pl.Int64, strict=False))
            return exact.otherwise(to_raw_column(numbers)).otherwise(to_raw_column(rest))
        return to_raw_column(_to_iso(column, lambda: self._day_first))

    def names(self, column: pl.Series, path: str) -> RawColumn:
        """Convert ids and codes, undoing number formats such as 1,234, 1234.0 and '1234."""
        if column.dtype.is_float():
            return to_raw_column(column.fill_nan(None))
        if not column.str.contains(r"^['=]|^\d+(\.0|[,. ]\d{3})").any():
            return to_raw_column(column)
        marks = "[,. ]" if self._decimal == "," else "[, ]"
        grouped = column.str.contains(rf"^[1-9]\d{{0,2}}({marks}\d{{3}})+$")
        if any(path in self._settings.parts(it) for it in self._settings.declared()):
            grouped &= ~column.str.contains(_IPV4)
        column = column.str.replace_all(marks, "").zip_with(grouped, column)
        return to_raw_column(column.str.replace(_WRAPPED, "${1}${2}${3}"))

    def rounded(self, column: pl.Series, title: str, *, clean: bool) -> Bools:
        """Mark the ids, cards or merchants that lost digits by being stored as numbers.

        Raises `SetupError` once most of the column has. `clean` says that no value has an exponent.
        """
        lost = _digits_lost(column, clean).fill_null(False)
        self._rounded_excess[title] += 2 * int(lost.sum()) - column.count()
        if self._rounded_excess[title] > 0:
            raise self._rounding_error(f"values of {title}")
        return lost.to_numpy()

    @cached_property
    def _day_first(self) -> bool:
        if self._settings.day_first is not None:
            return self._settings.day_first
        question = "dates such as 01/02/2024: set input.day_first to true or false"
        days, months = self._vote(_order_votes, "time", question)
        if days and months:
            raise SetupError(f"{self._path} has both day-first and month-first {question}.")
        return days > 0

    def _vote(
        self, count: Callable[[list[pl.Series]], tuple[int, int, int]], role: Role, question: str
    ) -> tuple[int, int]:
        """Count the values that fit only one of two formats, in the first chunk that has any.

        Raises `SetupError` if the whole file has only ambiguous values.
        """
        ambiguous = 0
        for columns in self._scan(role):
            one, other, either = count(columns)
            if one or other:
                return one, other
            ambiguous += either
        if ambiguous:
            raise SetupError(f"{self._path} doesn't show how to read its {question}.")
        return 0, 0

    def _rounding_error(self, what: str) -> SetupError:
        return SetupError(
            f"{self._path} has {what} that were rounded, as a spreadsheet rounds a long number, so "
            "different ones look the same: export it again with that column as text."
        )


def stripped(column: pl.Series) -> pl.Series:
    """Strip the text's padding, and make null the words for null, such as N/A."""
    if column.str.len_bytes().sum() != column.str.len_chars().sum():
        column = column.str.normalize("NFKC")  # No-break spaces, and full-width digits and letters.
    text = column.str.strip_chars()
    is_null = text.is_in(NULL_WORDS)
    return text.set(is_null, None) if is_null.any() else text


def _decimal_votes(columns: Iterable[pl.Series]) -> tuple[int, int, int]:
    """Count the values whose decimal mark must be a point, must be a comma, or could be either."""
    points = commas = either = 0
    for text in columns:
        bare = _bare_number(text.filter(text.str.contains("[.,]")))
        point, comma = (bare.str.contains(pattern) for pattern in _NUMBER_BY_DECIMAL_MARK.values())
        points += int((point & ~comma).sum())
        commas += int((comma & ~point).sum())
        either += int((point & comma).sum())
    return points, commas, either


def _parse_numbers(text: pl.Series, decimal: str, purchases: str) -> pl.Series:
    """Parse formatted amounts as doubles, with null where the text is not a number."""
    plain = text.cast(pl.Float64, strict=False)
    if decimal == "." and plain.null_count() == text.null_count():
        return plain
    bare = _bare_number(text, purchases)
    digits = bare.str.replace_all("," if decimal == "." else ".", "", literal=True)
    number = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    fits = bare.str.contains(_NUMBER_BY_DECIMAL_MARK[decimal])
    return pl.select(pl.when(fits).then(number).otherwise(plain)).to_series()


@cache
def _currency_pattern() -> str:
    codes = "|".join(currency.code for currency in Currency)
    return rf"\s*({codes}|[A-Z]{{0,2}}\p{{Sc}}|kr\.?|zł|Kč|Ft|Rs\.?)\s*"


def _bare_number(text: pl.Series, purchases: str = "positive") -> pl.Series:
    """Reduce amounts to digits, points and commas, with a leading minus if negative."""
    currency = _currency_pattern()
    debit, credit = ("", "-") if purchases == "positive" else ("-", "")
    return (
        text.str.replace(_DEBIT_OR_CREDIT.format("d[rb]"), debit + "${1}${2}")
        .str.replace(_DEBIT_OR_CREDIT.format("cr"), credit + "${1}${2}")
        .str.strip_chars()
        .str.replace(rf"^([-+−(]?){currency}", "${1}")
        .str.replace(rf"{currency}\)$", ")")
        .str.replace(rf"{currency}$", "")
        .str.replace(r"^\((.*)\)$", "-${1}")
        .str.replace(r"^(.*\d)\s*[-−]$", "-${1}")
        .str.replace(r"^[-−–]\s*", "-")
        .str.replace(r"^[+']", "")
        .str.replace_all(r"[\s'\u2019](\d{3})\b", "${1}")
    )


def _order_votes(columns: Iterable[pl.Series]) -> tuple[int, int, int]:
    """Count the distinct dates that must be day-first, must be month-first, or could be either."""
    day_first = month_first = either = 0
    for text in columns:
        for date in _date_and_clock(text)["date"].drop_nulls().unique():
            if match := _YEAR_LAST.fullmatch(date):
                first, second = int(match[1]), int(match[2])
                day_first += second <= 12 < first <= 31
                month_first += first <= 12 < second <= 31
                either += max(first, second) <= 12 and first != second
    return day_first, month_first, either


def _to_iso(text: pl.Series, day_first: Callable[[], bool]) -> pl.Series:
    """Rewrite dates and times of day as ISO 8601, leaving other text as it is.

    `day_first` is called only if some date has its year last and its month as a number.
    """
    if text.str.contains(_ISO).all():
        return text
    parts = _date_and_clock(text)
    dates = _map_distinct(parts["date"], lambda date: _iso_date(date, day_first))
    clocks = _map_distinct(parts["clock"], _iso_clock)
    return (dates + " " + clocks.fill_null("")).str.strip_chars()


def _date_and_clock(text: pl.Series) -> pl.DataFrame:
    return text.str.extract_groups(_DATE_AND_CLOCK).struct.unnest()


def _map_distinct(text: pl.Series, spell: Callable[[str], str]) -> pl.Series:
    """Apply `spell` once to each distinct value."""
    seen = text.drop_nulls().unique()
    return text.replace(seen, pl.Series([spell(it) for it in seen], dtype=pl.String))


def _iso_date(date: str, day_first: Callable[[], bool]) -> str:
    bare = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", date))
    tokens = re.findall(r"[0-9]+|[a-z]+", bare.lower())
    numbers = [token for token in tokens if token.isdigit()]
    words = [token[:3] for token in tokens if not token.isdigit()]
    if len(tokens) != 3 or len(words) > 1 or not set(words) <= set(_MONTHS):
        return date
    if words:
        day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
        month = str(_MONTHS.index(words[0]) + 1)
    elif len(numbers[0]) == 4:
        year, month, day = numbers
    elif _YEAR_LAST.fullmatch(date):
        day, month, year = numbers if day_first() else (numbers[1], numbers[0], numbers[2])
    else:
        return date
    if len(year) == 2:
        year = ("19" if year >= "69" else "20") + year  # As POSIX has it.
    return f"{year}-{month:0>2}-{day:0>2}"


def _iso_clock(clock: str) -> str:
    if not (match := _CLOCK.fullmatch(clock)) or (match[4] and int(match[1]) > 12):
        return clock
    hour, minute, second, half, utc, offset, name = match.groups()
    hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
    zone = offset or ("Z" if utc else name or "")
    return f"{hours:02}:{minute}:{(second or '00').replace(',', '.')}{zone}"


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
