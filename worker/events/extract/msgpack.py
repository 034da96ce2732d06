"""Convert Python objects to typed columns, with no Python code run for each value.

msgspec writes a whole batch as MessagePack in one call, and a kernel reads that into arrays.
This is several times faster than a list comprehension for each column, and costs no more when a
column mixes types.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from worker.arrays import Ints
from worker.native.jit import inlined, kernel

Bytes = NDArray[np.uint8]

# The kinds of raw value. The kind says what the 64-bit number stored with it means.
ABSENT = 0
TEXT = 1  # A span of UTF-8 in the buffer.
INTEGER = 2
FLOAT = 3  # The bits of a double.
BOOLEAN = 4
INSTANT = 5  # Microseconds since the epoch.
WALL_TIME = 6  # The same, for a local time with no zone.
PACKED = 7  # A span of MessagePack: a list, an object, bytes or an outsize number.

SIZE_BITS = 24
SIZE_MASK = 2**SIZE_BITS - 1
"""span = start << SIZE_BITS | size, in bytes of the buffer."""

_SIGNED, _UNSIGNED, _STAMP, _BLOB, _EXTENSION, _LIST, _MAP = range(8, 15)
_SHORT_TEXT, _NULL, _DOUBLE = 0xA0, 0xC0, 0xCB


def _tag_table() -> Ints:
    """For each MessagePack tag: its type, its argument's size in bytes, and its inline argument."""
    tags = {tag: (INTEGER, 0, tag) for tag in range(0x80)}
    tags |= {tag: (INTEGER, 0, tag - 256) for tag in range(0xE0, 0x100)}
    for first, count, what in ((0x80, 16, _MAP), (0x90, 16, _LIST), (_SHORT_TEXT, 32, TEXT)):
        tags |= {first + size: (what, 0, size) for size in range(count)}
    sized = [(0xC4, _BLOB, 1, 3), (0xC7, _EXTENSION, 1, 3), (0xCC, _UNSIGNED, 1, 4)]
    sized += [(0xD0, _SIGNED, 1, 4), (0xD9, TEXT, 1, 3), (0xDC, _LIST, 2, 2), (0xDE, _MAP, 2, 2)]
    for first, what, width, count in sized:
        tags |= {first + step: (what, width << step, 0) for step in range(count)}
    tags |= {0xC2: (BOOLEAN, 0, 0), 0xC3: (BOOLEAN, 0, 1), _DOUBLE: (FLOAT, 8, 0)}
    tags |= {0xD4: (_BLOB, 0, 2), 0xD5: (_BLOB, 0, 3), 0xD8: (_BLOB, 0, 17)}
    tags |= {0xD6: (_STAMP, 5, 0), 0xD7: (_STAMP, 9, 0)}
    return np.array([tags.get(tag, (ABSENT, 0, 0)) for tag in range(256)], np.int64)


_TAGS = _tag_table()


def _to_builtin(value: Any) -> Any:
    """Convert what msgspec can't pack. An unknown type becomes a list, which no field accepts."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.item() if isinstance(value, np.generic) else []


pack = msgspec.msgpack.Encoder(enc_hook=_to_builtin, decimal_format="number").encode

UNPACKABLE = (OverflowError, UnicodeError, RecursionError, TypeError, ValueError)
"""What `pack` raises on a huge integer, a lone surrogate or too deep nesting."""


@inlined
def _big_endian(data: Bytes, at: int, number: int, width: int) -> int:
    for step in range(width):
        number = number << 8 | data[np.uint64(at) + np.uint64(step)]
    return number


@inlined
def _head(data: Bytes, at: int) -> tuple[int, int, int]:
    """The type and argument of the item at `at`, and where its head ends."""
    tag = data[np.uint64(at)]
    width = _TAGS[tag, 1]
    return _TAGS[tag, 0], _big_endian(data, at + 1, _TAGS[tag, 2], width), at + 1 + width


@inlined
def _end_of(data: Bytes, at: int) -> int:
    """Where the item at `at` ends, with everything nested in it."""
    pending = 1
    while pending:
        what, argument, at = _head(data, at)
        pending += (argument if what == _LIST else 2 * argument if what == _MAP else 0) - 1
        if what in (TEXT, _BLOB, _EXTENSION):
            at += argument + (what == _EXTENSION)
    return at


@inlined
def _read_item(data: Bytes, start: int) -> tuple[int, int, int]:
    """The kind and value of the item at `start`, and where it ends."""
    # The two commonest items go first, since a guessed branch is quicker than the table.
    tag = int(np.int64(data[np.uint64(start)]))
    if tag & 0xE0 == _SHORT_TEXT:
        return TEXT, start + 1 << SIZE_BITS | tag & 0x1F, start + 1 + (tag & 0x1F)
    if tag == _DOUBLE:
        return FLOAT, _big_endian(data, start + 1, 0, 8), start + 9
    what, argument, at = _head(data, start)
    if what == TEXT:
        argument, at = at << SIZE_BITS | min(argument, SIZE_MASK), at + argument
    elif what == _UNSIGNED and argument >= 0:
        what = INTEGER
    elif what == _SIGNED:
        spare_bits = 72 - 8 * (at - start)
        what, argument = INTEGER, argument << spare_bits >> spare_bits
    elif what == _STAMP and at - start == 6:
        what, argument = INSTANT, (argument & 0xFFFFFFFF) * 10**6
    elif what == _STAMP:
        nanos = argument >> 34 & 0x3FFFFFFF
        what, argument = INSTANT, (argument & 0x3FFFFFFFF) * 10**6 + nanos // 1000
    elif what > PACKED:
        at = _end_of(data, start)
        what, argument = PACKED, start << SIZE_BITS | min(at - start, SIZE_MASK)
    return what, argument, at


@kernel
def unpack(data: Bytes, rows: int, key_sizes: Ints, extents: Ints) -> tuple[Bytes, Ints, Ints]:
    """Read concatenated MessagePack lists of same-shaped structs. No list may be empty.

    Slots number a struct's nodes depth first. `key_sizes` is the packed size of each slot's name,
    and `extents` its number of nodes, itself included. Any node may be null. Returns kinds and
    values, both (slots, rows and padding), and for each slot a bit for every kind met in it.
    """
    slots = len(extents)
    # Columns a power of two apart would compete for the same few lines of the cache.
    kinds = np.zeros((slots, rows + 64), np.uint8)
    values = np.zeros((slots, rows + 8), np.int64)
    at = list_end = 0
    for row in range(rows):
        if row == list_end:
            _, length, at = _head(data, at)
            list_end += length
        slot = 0
        while slot < slots:
            here = np.uint64(slot), np.uint64(row)
            at += key_sizes[here[0]]
            tag = data[np.uint64(at)]
            if tag == _NULL:
                at += 1
                slot += extents[here[0]]
                continue
            if extents[here[0]] > 1:
                at += 1 + _TAGS[tag, 1]
            else:
                kinds[here], values[here], at = _read_item(data, at)
            slot += 1
    return kinds, values, kinds_present(kinds)


@kernel
def unpack_members(
    kind: Bytes, value: Ints, data: Bytes, most: int
) -> tuple[Ints, Bytes, Ints, Ints]:
    """Read the members of a column of objects. Returns the objects' sizes, then as `unpack` does.

    Slot 0 has the names of all members, and slot 1 their values. An absent value has size 0, and
    one that is not an object -1. An object of over `most` members contributes none of them.
    """
    sizes, starts = np.zeros(len(kind), np.int64), np.zeros(len(kind), np.int64)
    total = 0
    for row in range(len(kind)):
        sizes[row] = 0 if kind[row] == ABSENT else -1
        if kind[row] == PACKED:
            what, size, starts[row] = _head(data, value[row] >> SIZE_BITS)
            sizes[row] = size if what == _MAP else -1
        total += sizes[row] if 0 < sizes[row] <= most else 0
    kinds, values = np.empty((2, total), np.uint8), np.empty((2, total), np.int64)
    member = 0
    for row in range(len(kind)):
        at = starts[row]
        for _ in range(sizes[row] if sizes[row] <= most else 0):
            for slot in range(2):
                kinds[slot, member], values[slot, member], at = _read_item(data, at)
            member += 1
    return sizes, kinds, values, kinds_present(kinds)


@kernel
def kinds_present(kinds: Bytes) -> Ints:
    """For each slot, a bit for every kind that occurs in it, other than `ABSENT`."""
    met = np.zeros(len(kinds), np.int64)
    for slot in range(len(kinds)):
        bits = 0
        for row in range(kinds.shape[1]):
            bits |= 1 << kinds[slot, row]
        met[slot] = bits & ~(1 << ABSENT)
    return met
