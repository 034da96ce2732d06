"""Python objects to typed columns, with no Python code run for each value.

msgspec writes a whole batch as MessagePack in one call, and a kernel reads that into arrays.
This is several times faster than a list comprehension for each column, and costs no more when a
column mixes types.
"""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from worker.arrays import Ints
from worker.compiled import inlined, kernel

Bytes = NDArray[np.uint8]

# What a cell holds, and so what its 64-bit value means.
ABSENT = 0
TEXT = 1  # A span of UTF-8 in the buffer.
INTEGER = 2
FLOAT = 3  # The bits of a double.
BOOLEAN = 4
INSTANT = 5  # Microseconds since the epoch.
WALL_TIME = 6  # The same, on the clock of a zone that is not named.
PACKED = 7  # A span of MessagePack: a list, an object, bytes or an outsize number.

SIZE_BITS = 24
SIZE_MASK = 2**SIZE_BITS - 1
"""A span is its start, shifted left by `SIZE_BITS`, plus its size."""

_SIGNED, _UNSIGNED, _STAMP, _BLOB, _EXTENSION, _LIST, _MAP = range(8, 15)


def _tag_table() -> Ints:
    """For each first byte: its type, the bytes of argument after it, and its built-in argument."""
    tags = {tag: (INTEGER, 0, tag) for tag in range(0x80)}
    tags |= {tag: (INTEGER, 0, tag - 256) for tag in range(0xE0, 0x100)}
    for first, count, what in ((0x80, 16, _MAP), (0x90, 16, _LIST), (0xA0, 32, TEXT)):
        tags |= {first + size: (what, 0, size) for size in range(count)}
    sized = [(0xC4, _BLOB, 1, 3), (0xC7, _EXTENSION, 1, 3), (0xCC, _UNSIGNED, 1, 4)]
    sized += [(0xD0, _SIGNED, 1, 4), (0xD9, TEXT, 1, 3), (0xDC, _LIST, 2, 2), (0xDE, _MAP, 2, 2)]
    for first, what, width, count in sized:
        tags |= {first + step: (what, width << step, 0) for step in range(count)}
    tags |= {0xC2: (BOOLEAN, 0, 0), 0xC3: (BOOLEAN, 0, 1), 0xCB: (FLOAT, 8, 0)}
    tags |= {0xD4: (_BLOB, 0, 2), 0xD5: (_BLOB, 0, 3), 0xD8: (_BLOB, 0, 17)}
    tags |= {0xD6: (_STAMP, 5, 0), 0xD7: (_STAMP, 9, 0)}
    return np.array([tags.get(tag, (ABSENT, 0, 0)) for tag in range(256)], np.int64)


_TAGS = _tag_table()


def _plain(value: Any) -> Any:
    """NumPy's numbers are numbers. Any other stranger is, to the mapping, an object."""
    return value.item() if isinstance(value, np.generic) else {}


pack = msgspec.msgpack.Encoder(enc_hook=_plain, decimal_format="number").encode

UNPACKABLE = (OverflowError, UnicodeError, RecursionError, TypeError, ValueError)
"""What `pack` raises on a huge integer, half a surrogate pair or an endless nest."""


@inlined
def _head(data: Bytes, at: int) -> tuple[int, int, int]:
    """The type and argument of the item at `at`, and where its head ends."""
    tag = data[np.uint64(at)]
    width, argument = _TAGS[tag, 1], _TAGS[tag, 2]
    for step in range(1, width + 1):
        argument = argument << 8 | data[np.uint64(at + step)]
    return _TAGS[tag, 0], argument, at + 1 + width


@kernel
def _end_of(data: Bytes, at: int) -> int:
    pending = 1
    while pending:
        what, argument, at = _head(data, at)
        pending += (argument if what == _LIST else 2 * argument if what == _MAP else 0) - 1
        if what in (TEXT, _BLOB, _EXTENSION):
            at += argument + (what == _EXTENSION)
    return at


@inlined
def _cell(data: Bytes, start: int) -> tuple[int, int, int]:
    """The kind and value of the item at `start`, and where it ends."""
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
    """Read packed lists, end to end, of trees that all have one shape. None may be empty.

    Slots number a tree's nodes depth first. `key_sizes` is the packed size of each slot's name,
    and `extents` its number of nodes, itself included. Any node may be null. Returns kinds and
    values, both (slots, rows and padding), and for each slot a bit for every kind met in it.
    """
    slots = len(extents)
    # Columns a power of two apart would compete for the same few lines of the cache.
    kinds = np.zeros((slots, rows + 64), np.uint8)
    values = np.zeros((slots, rows + 8), np.int64)
    met = np.zeros(slots, np.int64)
    at = list_end = 0
    for row in range(rows):
        if row == list_end:
            _, length, at = _head(data, at)
            list_end += length
        slot = 0
        while slot < slots:
            at += key_sizes[slot]
            if data[np.uint64(at)] == 0xC0:
                at += 1
                slot += extents[slot]
                continue
            if extents[slot] > 1:
                at += 1 + _TAGS[data[np.uint64(at)], 1]
            else:
                kind, values[slot, row], at = _cell(data, at)
                kinds[slot, row] = kind
                met[slot] |= 1 << kind
            slot += 1
    return kinds, values, met
