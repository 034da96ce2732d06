"""The one hash of text: 64-bit FNV-1a over UTF-8, then SplitMix64's finalizer.

Snapshots hold its results, so it can never change. An integer hashes as its digits do.
"""

import numpy as np
from numba.extending import register_jitable

from worker.arrays import Ints, Keys
from worker.card_scan import ISSUED, is_digit, is_letter, lengths_issued, numbers_at
from worker.events.extract.msgpack import ABSENT, INTEGER, PACKED, SIZE_BITS, SIZE_MASK, TEXT, Bytes
from worker.events.limits import MAX_TEXT_BYTES
from worker.events.mapping.spellings import normal_form, trimmed
from worker.native.jit import inlined, kernel, short_kernel
from worker.native.splitmix import mix

# Levels of suspicion: how closely Python must check a value. Each includes those below it.
PLAIN = 0
LONG_NUMBER = 1  # Twelve digits or more, but for certain no valid card number.
SUSPECT = 2  # It may hold a card number, is rounded, is too long, or is of an odd kind.

_LONG = 12
_FIRST_OF_SEVERAL = 0xC0  # In UTF-8, from here up a byte begins a character that is not ASCII.
_ISSUED = np.frombuffer(ISSUED, np.uint8)
_PLUS = ord("+")  # As in 2.70319E+15, which a spreadsheet makes of a card number.

_BASIS, _PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)

for _step in (is_digit, is_letter, lengths_issued, numbers_at):
    register_jitable(forceinline=True, _nrt=False)(_step)


@inlined
def _finish(state: np.uint64) -> np.uint64:
    state = mix(state)
    return state if state else _BASIS


@inlined
def _hash(data: Bytes, start: int, end: int) -> tuple[np.uint64, int]:
    """Return the key of a span, and an upper bound on its digits in any script."""
    state, digits = _BASIS, 0
    for at in range(start, end):
        byte = data[np.uint64(at)]
        state = (state ^ np.uint64(byte)) * _PRIME
        digits += int(np.uint8(byte - 48) < 10) + int(byte >= _FIRST_OF_SEVERAL)
    return _finish(state), digits


@inlined
def lower_case_hash(data: Bytes, start: int, end: int) -> np.uint64:
    """Return the key that a span would have with A to Z in lower case."""
    state = _BASIS
    for at in range(start, end):
        byte = data[np.uint64(at)]
        state = (state ^ np.uint64(byte | 32 * is_letter(byte))) * _PRIME
    return _finish(state)


@inlined
def trimmed_span(data: Bytes, span: int) -> tuple[int, int]:
    """Return where a text starts and ends, without the blanks around it."""
    start = span >> SIZE_BITS
    end = start + (span & SIZE_MASK)
    while start < end and data[np.uint64(start)] <= 32:
        start += 1
    while start < end and data[np.uint64(end - 1)] <= 32:
        end -= 1
    return start, end


@inlined
def _write(number: int, page: Bytes, end: int) -> int:
    """Write an integer so that it stops before `end`, and return where it starts."""
    left = np.uint64(abs(number))
    while True:
        end -= 1
        page[np.uint64(end)] = np.uint64(48) + left % np.uint64(10)
        left //= np.uint64(10)
        if not left:
            break
    page[np.uint64(end - 1)] = 45
    return end - (number < 0)


@inlined
def _screen(data: Bytes, start: int, end: int, screens: bool) -> tuple[np.uint64, int]:
    """Return the key of a span, and whether it is PLAIN, a LONG_NUMBER or SUSPECT."""
    key, digits = _hash(data, start, end)
    if digits < _LONG or not screens:
        return key, PLAIN
    run = longest = foreign = 0
    for at in range(start, end):
        byte = data[np.uint64(at)]
        wide = int(byte >= _FIRST_OF_SEVERAL)  # Only Python can tell whether it is a digit.
        run = (run + int(is_digit(byte)) + wide) * (1 - int(is_letter(byte)))
        longest, foreign = max(longest, run), foreign | wide
    if longest < _LONG:
        return key, PLAIN
    if foreign:
        return key, SUSPECT
    for first in range(start, end - _LONG):
        if numbers_at(data, first, start, end, _ISSUED):
            return key, SUSPECT
    return key, LONG_NUMBER


@kernel
def hash_text(data: Bytes) -> np.uint64:
    return _hash(data, 0, len(data))[0]


@kernel
def hash_column(kind: Bytes, value: Ints, data: Bytes, screens: bool) -> tuple[Keys, Bytes]:
    """Return each value's key, 0 if absent or blank, and its level of suspicion.

    Text is trimmed. The key of anything but text or an integer serves only to tell values apart.
    Card numbers are looked for only if `screens`.
    """
    keys, suspicion = np.zeros(len(kind), np.uint64), np.zeros(len(kind), np.uint8)
    page = np.zeros(24, np.uint8)
    for row in range(len(kind)):
        start = value[row] >> SIZE_BITS
        end = start + (value[row] & SIZE_MASK)
        if kind[row] == TEXT:
            start, end = trimmed_span(data, value[row])
            if start < end:
                keys[row], suspicion[row] = _screen(data, start, end, screens)
                if end - start > MAX_TEXT_BYTES or (
                    end - start > 3 and data[np.uint64(end - 3)] == _PLUS
                ):
                    suspicion[row] = SUSPECT
        elif kind[row] == INTEGER:
            keys[row], suspicion[row] = _screen(page, _write(value[row], page, 24), 24, screens)
        elif kind[row] != ABSENT:
            bits = _hash(data, start, end)[0] if kind[row] == PACKED else np.uint64(value[row])
            keys[row], suspicion[row] = _finish(_finish(bits) + np.uint64(kind[row])), SUSPECT
    return keys, suspicion


@kernel
def hash_places(origin: Ints, offset: Ints, index: Ints) -> Keys:
    """Return the key of "{origin}-{offset}", with "-{index}" after it unless that is 0."""
    keys = np.zeros(len(offset), np.uint64)
    page = np.zeros(72, np.uint8)
    for row in range(len(offset)):
        # Each number leaves a dash before it.
        end = _write(index[row], page, 72) - 1 if index[row] else 72
        start = _write(origin[row], page, _write(offset[row], page, end) - 1)
        keys[row] = _hash(page, start, 72)[0]
    return keys


@short_kernel
def distinct(keys: Keys) -> tuple[Ints, Ints]:
    """Number keys by first appearance. Returns each row's number and each number's first row."""
    size = 2
    while size < 2 * len(keys):
        size *= 2
    table = np.zeros(size, np.int32)
    codes, firsts = np.zeros(len(keys), np.int64), np.zeros(len(keys), np.int64)
    found = 0
    for row in range(len(keys)):
        slot = np.int64(keys[row]) & size - 1
        while table[slot] and keys[firsts[table[slot] - 1]] != keys[row]:
            slot = slot + 1 & size - 1
        if not table[slot]:
            firsts[found] = row
            found += 1
            table[slot] = found
        codes[row] = table[slot] - 1
    return codes, firsts[:found]


def key_of(text: str) -> int:
    """Hash text to a 64-bit key, which is never 0."""
    return int(hash_text(np.frombuffer(text.encode(errors="replace"), np.uint8)))


def field_key(field: str, value: str | int) -> int:
    """The key that a batch holds for a field's value: "usd" is "USD", and 742 is "0742".

    A card goes through `CardNames.key` instead.
    """
    return key_of(normal_form(field, trimmed(str(value))))
