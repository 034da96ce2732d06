"""Recognise a card number in bytes by its prefix, length and Luhn check, skipping separators.

Python runs these functions directly, and `events/mapping/hashing.py` compiles the same ones with
numba, so the two can't disagree. They may use only what numba compiles.
"""

from typing import Any

SHORTEST, LONGEST = 13, 19

# A prefix's "reach" says where its numbers are looked for within a longer group of digits. One in
# ten random numbers passes the Luhn check at each position tried, so only the common networks are
# looked for everywhere.
OPEN_END = 0  # Only at the start of a group of digits.
OPEN_START = 1  # At its start or its end.
OPEN_BOTH = 2  # Anywhere in it.

_PREFIXES = 10_000
# Prefixes, lengths and reach. None begins with 0, 1 or 20, as a timestamp or a date does.
_RANGES = (
    ("4 51-55 2221-2720 2200-2204 3528-3589 6011 62 644-649 65", "16", OPEN_BOTH),
    ("34 37", "15", OPEN_BOTH),
    ("300-305 36 38-39", "14", OPEN_BOTH),
    ("4", "13 19", OPEN_START),
    ("50 56-58 601-608 63 670 675-677 81-82 86 9792 9990", "16", OPEN_START),
    ("35 50 56-58 6011 62-65 670 675-677", "17 18 19", OPEN_START),
    ("22-27 3-7 9", "16", OPEN_END),
    ("59 6", "17 18 19", OPEN_END),
)


def _issued() -> bytes:
    table = bytearray(3 * _PREFIXES)
    for prefixes, lengths, reach in _RANGES:
        bits = sum(1 << int(length) - SHORTEST for length in lengths.split())
        with_bits = bytes(byte | bits for byte in range(256))
        for span in (it.split("-") for it in prefixes.split()):
            low, high = int(span[0].ljust(4, "0")), int(span[-1].ljust(4, "9")) + 1
            for row in range(0, (reach + 1) * _PREFIXES, _PREFIXES):
                table[row + low : row + high] = table[row + low : row + high].translate(with_bits)
    return bytes(table)


ISSUED = _issued()
"""For each reach and first four digits, bit n says that numbers of SHORTEST + n digits exist."""


def is_digit(byte: int) -> bool:
    return 48 <= byte <= 57


def is_letter(byte: int) -> bool:
    """Whether the byte is an ASCII letter. A letter ends a number; other non-digits are skipped."""
    return 97 <= byte | 32 <= 122


def lengths_issued(issued: Any, prefix: int, reach: int) -> int:
    """The lengths that exist for a four-digit prefix at this reach, as bits like `ISSUED`'s."""
    return int(issued[reach * _PREFIXES + prefix])


def numbers_at(data: Any, first: int, start: int, end: int, issued: Any) -> int:
    """The lengths of the valid numbers that begin at `first`, as bits like `ISSUED`'s.

    The text is data[start:end].
    """
    runs_in = first > start and is_digit(data[first - 1])
    count = prefix = luhn = shifted = found = 0
    wanted = 1  # The lengths that are still possible, as bits from the present one up.
    for at in range(first, end):
        digit = data[at] - 48
        if not 0 <= digit <= 9:
            if not count or is_letter(data[at]):
                break
            continue
        # Luhn's sum if the number ends here, and if it ends one digit later.
        luhn, shifted = shifted + digit, luhn + 2 * digit - 9 * (digit > 4)
        count += 1
        if count <= 4:
            prefix = 10 * prefix + digit
            if count == 4:
                wanted = lengths_issued(issued, prefix, int(runs_in))
        elif count >= SHORTEST:
            if wanted & 1 and luhn % 10 == 0:
                runs_on = at + 1 < end and is_digit(data[at + 1])
                reach = int(runs_in) + int(runs_in and runs_on)
                found |= lengths_issued(issued, prefix, reach) & 1 << count - SHORTEST
            wanted >>= 1
        if not wanted:
            break
    return found
