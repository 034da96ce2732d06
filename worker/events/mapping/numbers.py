"""Parses amounts, positions and features into finite doubles that hold no card number."""

import base64
import binascii
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from worker.arrays import Floats, Ints
from worker.card_numbers import card_number_in
from worker.events.extract.msgpack import ABSENT, BOOLEAN, FLOAT, INTEGER, Bytes
from worker.events.extract.raw_columns import RawColumn
from worker.events.rejections import DroppedRows, Reject
from worker.native.jit import short_kernel

LARGEST = float(np.finfo(np.float32).max)
"""The forest works in single precision."""

_SHORTEST_CARD_NUMBER = 1e12
_BASE64 = re.compile(r"[A-Za-z0-9+/]{2,63}={1,2}")
_NUMBER_AND_BASE64 = re.compile(r"\+?\d+([eE]\+?\d+)?")
_TWO_READINGS = Reject(
    "bad_amount",
    "amount could be a number or base64: unset input.amount_scale if amounts are plain numbers.",
)


@short_kernel
def plain_numbers(kind: Bytes, value: Ints, limit: float, booleans: bool) -> tuple[Floats, Ints]:
    """Convert numeric values to doubles and absent ones to NaN, and list the rows left to parse.

    Those left are the values of any other type, and the numbers that are not within ±`limit`.
    """
    numbers, left = np.empty(len(kind)), np.empty(len(kind), np.int64)
    floats = value.view(np.float64)
    count = 0
    for row in range(len(kind)):
        whole = kind[row] == INTEGER or (booleans and kind[row] == BOOLEAN)
        numbers[row] = floats[row] if kind[row] == FLOAT else value[row] if whole else np.nan
        if kind[row] != ABSENT and not abs(numbers[row]) <= limit:
            left[count] = row
            count += 1
    return numbers, left[:count]


def as_number(value: Any) -> float | None:
    """Parse a raw value as a number, or None for blank text. Otherwise raise `ValueError`."""
    if isinstance(value, str):
        if "_" in value:
            raise ValueError
        return float(value) if value.strip() else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError
    return float(value)


def looks_encoded(value: Any) -> bool:
    """Tell whether a raw value has the form of a decimal from Kafka Connect."""
    return isinstance(value, bytes) or (isinstance(value, str) and bool(_BASE64.fullmatch(value)))


def decimal_reader(scale: int | None) -> Callable[[Any], float | None]:
    """Make an `as_number` that also reads Kafka Connect's decimals, unscaled and in base64."""

    def read(value: Any) -> float | None:
        if isinstance(value, dict) and value.keys() == {"scale", "value"}:
            return scaled(value["value"], value["scale"])
        if scale is None or not isinstance(value, str | bytes) or not value:
            return as_number(value)
        if isinstance(value, str) and _NUMBER_AND_BASE64.fullmatch(value):
            if len(value) % 4 == 0:
                raise _TWO_READINGS
            return as_number(value)
        try:
            return scaled(value, scale)
        except binascii.Error:
            return as_number(value)

    return read


def scaled(unscaled: Any, scale: Any) -> float:
    """Compute unscaled / 10**scale from bytes or their base64, or raise `ValueError`."""
    if not isinstance(unscaled, str | bytes) or not 0 < len(unscaled) <= 64:
        raise ValueError
    if not isinstance(scale, int) or abs(scale) > 38:
        raise ValueError
    raw = unscaled if isinstance(unscaled, bytes) else base64.b64decode(unscaled, validate=True)
    return float(int.from_bytes(raw, signed=True) / 10**scale)


def read_numbers(
    column: RawColumn,
    name: str,
    cause: str,
    dropped: DroppedRows,
    *,
    limit: float = LARGEST,
    parse: Callable[[Any], float | None] = as_number,
) -> Floats:
    """Parse a column into doubles, NaN where absent. A row with any other value is rejected.

    `name` begins the rejection's message, and `cause` is its code.
    """
    ordinary = min(limit, _SHORTEST_CARD_NUMBER)
    numbers, left = plain_numbers(column.kind, column.value, ordinary, cause == "bad_feature")
    if not len(left):
        return numbers
    values = column.take(left).tolist()
    parsed = []
    for row, value in zip(left.tolist(), values, strict=True):
        number, problem = None, ""
        try:
            number = parse(value)
        except Reject as why:
            dropped.add_row(row, why)
        except ValueError:
            problem = "is not a number"
            if cause == "bad_amount" and looks_encoded(value):
                problem += ": if it is a decimal in base64, set input.amount_scale"
        if number is not None and not abs(number) <= ordinary:
            number, problem = _checked_large(number, value, limit)
        if problem:
            dropped.by_row.setdefault(row, Reject(cause, f"{name} {problem}."))
        parsed.append(np.nan if problem or number is None else number)
    numbers[left] = parsed
    return numbers


def _checked_large(number: float, raw: Any, limit: float) -> tuple[float, str]:
    """Check a very large number. Return what may be kept of it, and why to reject it, or ""."""
    if not np.isfinite(number):
        return number, "is NaN" if np.isnan(number) else "is infinite"
    if abs(number) > limit:
        return number, f"is beyond ±{limit:.3g}"
    digits = str(int(abs(number))) if isinstance(raw, float) and abs(number) < 1e19 else str(raw)
    if not (card := card_number_in(digits)):
        return number, ""
    if number.is_integer() and float(card) == abs(number):
        return number, "is a card number"
    # Long numbers often hold one by chance. Seven digits hide it, and the forest uses no more.
    return float(f"{number:.7g}"), ""
