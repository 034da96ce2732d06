"""Numbers as people write them: "1.234,50 €", "($12.00)" or "1 200"."""

from collections.abc import Iterable
from functools import cache

import polars as pl
from iso4217 import Currency

_EXPONENT = r"([eE][+-]?\d+)?"
_SIDE = r"(?i)^(?:{0}\.?\s*([^-−(\p{{L}}][^-−]*)|([^-−(]*[\d\s\p{{Sc}}]){0}\.?)$"
"""An unsigned amount with a debit's or a credit's mark, before or after it."""
_WRITTEN_WITH = {
    ".": rf"^-?([1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}}|\d*)(\.\d*)?{_EXPONENT}$",
    ",": rf"^-?([1-9]\d{{0,2}}(\.\d{{3}})+|\d*)(,\d+)?{_EXPONENT}$",
}


@cache
def _currency_pattern() -> str:
    codes = "|".join(currency.code for currency in Currency)
    return rf"\s*({codes}|[A-Z]{{0,2}}\p{{Sc}}|kr\.?|zł|Kč|Ft|Rs\.?)\s*"


def _bare(text: pl.Series, purchases: str = "positive") -> pl.Series:
    """Only the digits, points and commas, after a minus if the number is negative."""
    currency = _currency_pattern()
    debit, credit = ("", "-") if purchases == "positive" else ("-", "")
    return (
        text.str.replace(_SIDE.format("d[rb]"), debit + "${1}${2}")
        .str.replace(_SIDE.format("cr"), credit + "${1}${2}")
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


def decimal_votes(columns: Iterable[pl.Series]) -> tuple[int, int, int]:
    """How many values need the decimal mark to be a point, a comma, or could have either."""
    points = commas = either = 0
    for text in columns:
        bare = _bare(text.filter(text.str.contains("[.,]")))
        point, comma = (bare.str.contains(pattern) for pattern in _WRITTEN_WITH.values())
        points += int((point & ~comma).sum())
        commas += int((comma & ~point).sum())
        either += int((point & comma).sum())
    return points, commas, either


def written_numbers(text: pl.Series, decimal: str, purchases: str) -> pl.Series:
    """Doubles, null where the text is not a number."""
    plain = text.cast(pl.Float64, strict=False)
    if decimal == "." and plain.null_count() == text.null_count():
        return plain
    bare = _bare(text, purchases)
    digits = bare.str.replace_all("," if decimal == "." else ".", "", literal=True)
    number = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    fits = bare.str.contains(_WRITTEN_WITH[decimal])
    return pl.select(pl.when(fits).then(number).otherwise(plain)).to_series()
