"""Dates and times as people write them, respelled as ISO 8601."""

import re
from collections.abc import Callable, Iterable

import polars as pl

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


def _parts(text: pl.Series) -> pl.DataFrame:
    return text.str.extract_groups(_DATE_AND_CLOCK).struct.unnest()


def order_votes(columns: Iterable[pl.Series]) -> tuple[int, int, int]:
    """How many dates need the day to come first, the month, or could have either."""
    day_first = month_first = either = 0
    for text in columns:
        for date in _parts(text)["date"].drop_nulls().unique():
            if match := _YEAR_LAST.fullmatch(date):
                first, second = int(match[1]), int(match[2])
                day_first += second <= 12 < first <= 31
                month_first += first <= 12 < second <= 31
                either += max(first, second) <= 12 and first != second
    return day_first, month_first, either


def written_times(text: pl.Series, day_first: Callable[[], bool]) -> pl.Series:
    """The text, in ISO 8601 where it can be read as a date, a time of day, or both.

    `day_first` is asked only if some date has its year last and its month as a number.
    """
    if text.str.contains(_ISO).all():
        return text
    parts = _parts(text)
    dates = _respelled(parts["date"], lambda date: _iso_date(date, day_first))
    clocks = _respelled(parts["clock"], _iso_clock)
    return (dates + " " + clocks.fill_null("")).str.strip_chars()


def _respelled(text: pl.Series, spell: Callable[[str], str]) -> pl.Series:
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
