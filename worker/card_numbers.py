"""Find full card numbers in text, however they are written, and mask them."""

import math
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from worker.card_scan import ISSUED, LONGEST, OPEN_BOTH, SHORTEST, lengths_issued, numbers_at

_MAX_CANDIDATES = 32
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_SEPARATORS = re.compile(r"\D+")
_RUN = re.compile(r"\d(?:[^\dA-Za-z]*\d){11,}")
_REST_OF_TRACK = re.compile(r"(?:[Dd]\d+|\^[^^]{0,26}\^\d*)?[Ff]*(?![A-Za-z])")
"""What follows the number in magnetic-stripe data: the name, expiry and service code."""
_EXPIRY_AND_CVV = re.compile(r"(?:[23]\d(?:0[1-9]|1[0-2])|(?:0[1-9]|1[0-2])[23]\d)(?:\d{3,4})?")
_ONLY_A_NUMBER = re.compile(r"[ .-]*(?:\d[ .-]*){12,19}|\d{4}(?:[^\dA-Za-z]+\d{4}){3}")

_PSEUDONYM = r"(?:card|id|merchant|entity)_[0-9a-f]{24}"
_UUID = r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
# EMV writes card data in hex too: alone and padded with F, or among other tags as track 2 or 5A.
_EMV = (
    r"f*\d{13,}(?:[a-f]f*\d*)?f*(?![0-9a-f])"
    r"|[0-9a-f]*?(?:\d{13}d\d\d(?:0[1-9]|1[0-2])\d{3}|5a0[7-9a]\d{13})"
)
_DIGEST_SIZES = "|".join(f"[0-9a-f]{{{size}}}" for size in (24, 32, 40, 56, 64, 96, 128))
_DIGEST = rf"(?i:(?=(?:{_DIGEST_SIZES})(?![0-9a-f]))(?!{_EMV})[0-9a-f]+)"
_DATE_AND_TIME = r"20\d\d-[01]\d-[0-3]\d[T ][0-2]\d:[0-5]\d:[0-6]\d(?:\.\d{1,9})?"
_ADDRESS = r"(?<!\.)(?:[12]?\d?\d\.){3}[12]?\d?\d:\d{2,5}"
_NOT_A_CARD = re.compile(
    rf"\b{_PSEUDONYM}\b|(?<![0-9A-Fa-f])(?:{_UUID}|{_DIGEST})(?![0-9A-Fa-f])"
    rf"|(?<!\d)(?:{_DATE_AND_TIME}|{_ADDRESS})(?!\d)"
)
"""Shapes whose digits would pass for a card number now and then by chance."""
_TIMESTAMP = re.compile(r"(?:1[5-9]|2[01])\d{14}(?:\d{3})?", re.ASCII)
"""Epoch µs or ns from 2017 to 2039, or a Snowflake id. No card number or live expiry begins so."""


# Decoding checks the same value several times in a row.
@lru_cache(maxsize=1)
def card_number_in(text: str) -> str | None:
    """The digits of a valid card number anywhere in the text, or None."""
    return _likeliest(number for run in _digit_runs(text) for number in _candidates(run[0]))


def card_number_of(card: str) -> str | None:
    """The digits of a card field that holds a card number, or None if it holds a token.

    Any 12 to 19 digits count, valid or not. Otherwise a tenth of a column of numeric tokens would
    be treated one way and the rest another, and a mistyped number would be shown.
    """
    if not _ONLY_A_NUMBER.fullmatch(plain := _to_ascii(card).strip()):
        return card_number_in(card)
    groups = _SEPARATORS.split(plain)
    # An unbroken number may have its CVV beside it.
    if len(groups) > 1 and (number := card_number_in(card)) in groups:
        return number
    return "".join(groups)


def masked(text: str) -> str:
    """The text unchanged, or only the last four digits of the card number that it holds."""
    number = card_number_in(text)
    return stars(number) if number else text


def redacted(text: str) -> str:
    """The text with each card number masked in place, along with adjoining digits or track data."""
    parts, done = [], 0
    for run in _digit_runs(text):
        if number := _likeliest(_candidates(run[0])):
            parts += [text[done : run.start()], stars(number)]
            rest = _REST_OF_TRACK.match(run.string, run.end())
            done = rest.end() if rest else run.end()
    return "".join(parts) + text[done:]


def redacted_values(value: Any) -> Any:
    """Convert any data to JSON types, masking card numbers in every key, string and number."""
    if hasattr(value, "tolist"):  # numpy's numbers and arrays.
        value = value.tolist()
    if isinstance(value, dict):
        return {redacted_values(key): redacted_values(it) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return list(map(redacted_values, value))
    if isinstance(value, int | float) and 10 ** (SHORTEST - 1) <= abs(value) < math.inf:
        return stars(number) if (number := card_number_in(str(int(value)))) else value
    return value if isinstance(value, int | float | None) else redacted(str(value))


def truncated(text: str) -> str:
    """The text with only the first six and the last four digits of each long run of digits.

    The other digits can't be recovered from the result, nor from any hash of it.
    """
    parts, done = [], 0
    for run in _RUN.finditer(_to_ascii(text)):
        digits = _SEPARATORS.sub("", run[0])
        parts += [text[done : run.start()], digits[:6], "*" * (len(digits) - 10), digits[-4:]]
        done = run.end()
    return "".join(parts) + text[done:]


def stars(number: str) -> str:
    """Twelve asterisks and the last four digits of a card number."""
    return f"************{number[-4:]}"


def _to_ascii(text: str) -> str:
    """Replace non-ASCII digits with 0-9, and other non-ASCII characters with spaces."""
    if text.isascii():
        return text
    return _NOT_ASCII.sub(lambda it: str(unicodedata.digit(it[0], " ")), text)


def _digit_runs(text: str) -> Iterator[re.Match[str]]:
    """Find runs of 12 or more digits, with any separators, outside UUIDs, digests and times."""
    if _TIMESTAMP.fullmatch(text):
        return iter(())
    plain = _to_ascii(text)
    if not plain.isdigit() and _RUN.search(plain):
        plain = _NOT_A_CARD.sub(lambda it: "x" * len(it[0]), plain)
    return _RUN.finditer(plain)


def _likeliest(numbers: Iterator[tuple[int, str]]) -> str | None:
    # A megabyte of digits holds thousands, and any of them will do.
    return min(islice(numbers, _MAX_CANDIDATES), key=lambda it: it[0], default=(0, None))[1]


def _candidates(run: str) -> Iterator[tuple[int, str]]:
    """Yield (rank, digits) for each valid card number in a run of digits."""
    data, places = run.encode(), [at for at, char in enumerate(run) if char.isdigit()]
    for index, first in enumerate(places[: 1 - SHORTEST]):
        if lengths := numbers_at(data, first, 0, len(data), ISSUED):
            for length in range(SHORTEST, LONGEST + 1):
                if lengths >> length - SHORTEST & 1:
                    end = places[index + length - 1] + 1
                    digits = _SEPARATORS.sub("", run[first:end])
                    yield _rank(run, first, end, digits), digits


def _rank(run: str, first: int, end: int, digits: str) -> int:
    """Rank a candidate among those that overlap it. The lowest is the likeliest card number.

    A candidate ranks better if it cuts no group of digits, uses one kind of separator, belongs to a
    common network, and has an expiry date beside it.
    """
    cuts = run[max(first - 1, 0) : first].isdigit() + run[end : end + 1].isdigit()
    separators = len(set(_SEPARATORS.findall(run, first, end)))
    if not (cuts or separators):
        return -2
    if separators == 1 and end - first == len(run):
        return -1
    common = lengths_issued(ISSUED, int(digits[:4]), OPEN_BOTH) >> len(digits) - SHORTEST & 1
    place = 0 if first == 0 else 1 if end == len(run) else 2
    dated = place < 2 and _EXPIRY_AND_CVV.fullmatch(_SEPARATORS.sub("", run[:first] + run[end:]))
    return 2 * (cuts + (separators > 1) + (not common)) + place + 3 * (not dated)
