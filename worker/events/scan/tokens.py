"""Steps of the JSON kernel: each reads one string, number or word, and returns where it ends.

Each record has a NUL before and after it, and the data ends in more than 8. No token can hold a
NUL, so no step needs a bound. A step that fails returns `FAILED`, the place of the first NUL, and
so every step after it fails too.
"""

from fractions import Fraction

import numpy as np

from worker.events.extract.msgpack import ABSENT, BOOLEAN, FLOAT, INTEGER, Bytes
from worker.native.jit import inlined
from worker.native.words import load_word, multiply_add, zero_bytes_first

FAILED = 0
UNREAD = 255
"""The kind of a valid value that is left to the other parser, if it is wanted."""

QUOTE, _BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO, _E, _U = b'"\\-+.0eu'
_NULL, _TRUE, _FALSE = (
    np.uint64(int.from_bytes(it, "little")) for it in (b"null", b"true", b"false")
)
_FOUR_BYTES, _FIVE_BYTES = np.uint64(2**32 - 1), np.uint64(2**40 - 1)
_ONES, _TOPS, _SPACES, _QUOTES, _BACKSLASHES, _ZEROS, _PAST_NINE = (
    np.uint64(byte * 0x0101010101010101) for byte in (1, 128, 32, QUOTE, _BACKSLASH, _ZERO, 0x46)
)
_IS_BLANK, _IS_ESCAPE, _IS_HEX = (
    np.isin(np.arange(256), list(it))
    for it in (b" \t\r\n", b'"\\/bfnrt', b"0123456789abcdefABCDEF")
)

_TENS = np.array([10**power for power in range(20)], np.uint64)
_TOO_LONG = np.uint64(2**64 - 1)
_LARGEST_INTEGER = np.uint64(2**63 - 1)
_MOST_EXPONENT = 200
_EXACT_POWERS = [Fraction(10) ** power for power in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1)]
_POWERS = np.array([(float(it), float(it - Fraction(float(it)))) for it in _EXACT_POWERS])
"""Each power of ten as the sum of two doubles, which is right to 106 bits."""
_ERROR = 2.0**-98


@inlined
def byte_at(data: Bytes, at: int) -> int:
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@inlined
def past_blanks(data: Bytes, at: int) -> int:
    while _IS_BLANK[byte_at(data, at)]:
        at += 1
    return at


@inlined
def past_string(data: Bytes, at: int) -> tuple[int, bool]:
    """Pass the string whose opening quote is at `at`, and tell whether it has no escape."""
    plain, at = True, at + 1
    while True:
        word = load_word(data, at)
        # The top bit is set in the first byte that is a quote, a backslash, a control or not ASCII.
        marks = (word ^ _QUOTES) - _ONES | (word ^ _BACKSLASHES) - _ONES | word - _SPACES | word
        step = zero_bytes_first(marks & _TOPS)
        at += step
        if step < 8:
            if byte_at(data, at) == QUOTE:
                return at + 1, plain
            plain &= byte_at(data, at) != _BACKSLASH
            at = _past_character(data, at)
            if at == FAILED:
                return FAILED, False


@inlined
def _past_character(data: Bytes, at: int) -> int:
    """Pass an escape, or a character of several bytes of UTF-8."""
    first, second = byte_at(data, at), byte_at(data, at + 1)
    if first == _BACKSLASH:
        size, valid = (6, True) if second == _U else (2, _IS_ESCAPE[second])
    else:
        size = 2 + (first >= 0xE0) + (first >= 0xF0)
        # These bounds rule out overlong forms, surrogates and what lies past U+10FFFF.
        least = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
        most = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
        valid = (first >= 0xC2) & (first <= 0xF4) & (second >= least) & (second <= most)
    for step in range(2, size):
        byte = byte_at(data, at + step)
        valid &= _IS_HEX[byte] if first == _BACKSLASH else byte >> 6 == 2
    return at + size if valid else FAILED


@inlined
def _digits(data: Bytes, at: int, number: np.uint64) -> tuple[np.uint64, int]:
    """Append the digits at `at` to a number. It becomes `_TOO_LONG` at 20 digits."""
    while True:
        word = load_word(data, at)
        count = zero_bytes_first((word + _PAST_NINE | word - _ZEROS) & _TOPS)
        if count:
            # Eight digits become four pairs, then two fours, then one number.
            more = word - _ZEROS << np.uint64(64 - 8 * count)
            more = more * np.uint64(10 << 8 | 1) >> np.uint64(8) & np.uint64(0x00FF00FF00FF00FF)
            more = more * np.uint64(100 << 16 | 1) >> np.uint64(16) & np.uint64(0x0000FFFF0000FFFF)
            more = more * np.uint64(10_000 << 32 | 1) >> np.uint64(32)
            number = number * _TENS[count] + more if number < _TENS[19 - count] else _TOO_LONG
        at += count
        if count < 8:
            return number, at


@inlined
def _double(number: np.uint64, exponent: int, sign: int) -> tuple[int, int]:
    """Round number * 10**exponent to the nearest double, and return its kind and its bits."""
    if number == _TOO_LONG or abs(exponent) > _MOST_EXPONENT:
        return UNREAD, 0
    high, place = np.float64(number), np.uint64(exponent + _MOST_EXPONENT)
    low, power = np.float64(np.int64(number - np.uint64(high))), _POWERS[place, 0]
    product = high * power
    rest = multiply_add(high, power, -product) + (high * _POWERS[place, 1] + low * power)
    # The exact value lies between these. They differ only if it is all but halfway between doubles.
    below, above = product + (rest - product * _ERROR), product + (rest + product * _ERROR)
    return FLOAT if below == above else UNREAD, np.float64(sign * below).view(np.int64)  # type: ignore[return-value]


@inlined
def read_number(data: Bytes, at: int) -> tuple[int, int, int]:
    """Return the kind and the value of the number at `at`, and where it ends."""
    negative = int(byte_at(data, at) == _MINUS)
    first, exponent, sign = at + negative, 0, 1 - 2 * negative
    number, whole_end = _digits(data, first, np.uint64(0))
    at = whole_end
    if at == first or (at > first + 1 and byte_at(data, first) == _ZERO):
        return UNREAD, 0, FAILED
    if byte_at(data, at) == _POINT:
        number, end = _digits(data, at + 1, number)
        exponent, at = at + 1 - end, end if end > at + 1 else FAILED
    if byte_at(data, at) | 32 == _E:
        mark = byte_at(data, at + 1)
        first = at + 1 + ((mark == _MINUS) | (mark == _PLUS))
        power, end = _digits(data, first, np.uint64(0))
        exponent += int(np.int64(min(power, _TENS[9]))) * (-1 if mark == _MINUS else 1)
        at = end if end > first else FAILED
    if at == whole_end:
        return INTEGER if number <= _LARGEST_INTEGER else UNREAD, sign * np.int64(number), at  # type: ignore[return-value]
    kind, bits = _double(number, exponent, sign)
    return kind, bits, at


@inlined
def read_word(data: Bytes, at: int) -> tuple[int, int, int]:
    """Return the kind and the value of the null, true or false at `at`, and where it ends."""
    word = load_word(data, at)
    if word & _FOUR_BYTES == _NULL:
        return ABSENT, 0, at + 4
    if word & _FOUR_BYTES == _TRUE:
        return BOOLEAN, 1, at + 4
    return BOOLEAN, 0, at + 5 if word & _FIVE_BYTES == _FALSE else FAILED
