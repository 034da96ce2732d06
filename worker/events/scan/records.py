"""The JSON kernel: walks each record, and stores the values at the wanted paths."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from worker.arrays import Bools, Ints
from worker.events.extract.msgpack import ABSENT, SIZE_BITS, TEXT, Bytes, kinds_present
from worker.events.limits import MAX_RECORD_BYTES
from worker.events.scan.tokens import (
    FAILED,
    QUOTE,
    UNREAD,
    byte_at,
    past_blanks,
    past_string,
    read_number,
    read_word,
)
from worker.native.jit import inlined, kernel
from worker.native.words import load_word, store_word

PARENT, SHAPE, KEY_START, KEY_SIZE, NEXT_IN_BUCKET = range(5)
"""The columns of `nodes`, which has a row for each slot. Slot 0 is the record itself."""
LEAF, OBJECT, EVENT = range(3)
"""What a slot may hold: anything but an object or a list, an object or null, or only an object."""
UNWANTED = -1
BUCKETS = 2048
PADDING = 16

_OPEN_OBJECT, _OPEN_LIST, _CLOSE_OBJECT, _CLOSE_LIST, _COLON, _COMMA, _NINE, _N = b"{[}]:,9n"
_DEEPEST = 60
"""One bit of an integer says of each open level whether it is an object."""


@register_jitable(forceinline=True, _nrt=False)  # type: ignore[untyped-decorator]
def bucket_of(data: Any, start: int, size: int, parent: int) -> int:
    """Hash a key, with its quotes, by its size and its last three characters."""
    last = start + size - 2
    tail = data[last] + 11 * data[max(last - 1, start)] + 127 * data[max(last - 2, start)]
    return int(tail + 601 * size + 257 * parent) & BUCKETS - 1


@inlined
def _is_key(data: Bytes, at: int, slot: int, parent: int, tree: Any) -> bool:
    """Tell whether the key at `at` is this slot's."""
    nodes, keys, _ = tree
    own, size = nodes[np.uint64(slot), KEY_START], nodes[np.uint64(slot), KEY_SIZE]
    while size > 8 and load_word(data, at) == load_word(keys, own):
        at, own, size = at + 8, own + 8, size - 8
    differing = (load_word(data, at) ^ load_word(keys, own)) << np.uint64(max(64 - 8 * size, 0))
    return bool((differing == 0) & (nodes[np.uint64(slot), PARENT] == parent))


@inlined
def _read_key(data: Bytes, at: int, parent: int, guess: int, tree: Any) -> tuple[int, int]:
    """Read a key and its colon. Return its slot, and where its value starts."""
    nodes, _, buckets = tree
    slot, end = guess, at + nodes[np.uint64(guess), KEY_SIZE]
    if not _is_key(data, at, guess, parent, tree):
        end, plain = past_string(data, at)
        if byte_at(data, at) != QUOTE or not (plain or parent == UNWANTED) or end == FAILED:
            return UNWANTED, FAILED
        slot = buckets[np.uint64(bucket_of(data, at, end - at, parent))]
        while slot != UNWANTED and not _is_key(data, at, slot, parent, tree):
            slot = nodes[np.uint64(slot), NEXT_IN_BUCKET]
    colon = past_blanks(data, end)
    return slot, past_blanks(data, colon + 1) if byte_at(data, colon) == _COLON else FAILED


@inlined
def _read_scalar(data: Bytes, at: int, slot: int, row: int, out: Any) -> int:
    """Read a value that is no object or list, store it if it is wanted, and return its end."""
    kinds, values, texts, used = out
    if byte_at(data, at) == QUOTE:
        end, plain = past_string(data, at)
        kind, value = TEXT if plain else UNREAD, used[0] << SIZE_BITS | end - at - 2
    else:
        is_number = byte_at(data, at) <= _NINE
        kind, value, end = read_number(data, at) if is_number else read_word(data, at)
    if slot == UNWANTED:
        return end
    kinds[np.uint64(slot), np.uint64(row)], values[np.uint64(slot), np.uint64(row)] = kind, value
    if kind == TEXT:
        for step in range(0, end - at - 2, 8):
            store_word(texts, used[0] + step, load_word(data, at + 1 + step))
        used[0] += end - at - 2
    return FAILED if kind == UNREAD else end


@inlined
def _fits(byte: int, slot: int, row: int, nodes: Ints, seen: Ints) -> bool:
    """Tell whether a wanted key is new in its record, and has an object just where one is due."""
    is_new, seen[np.uint64(slot)] = seen[np.uint64(slot)] != row, row
    shape = nodes[np.uint64(slot), SHAPE]
    if shape == LEAF:
        return bool(is_new & (byte | 32 != _OPEN_OBJECT))
    return bool(is_new & ((byte == _OPEN_OBJECT) | (shape == OBJECT) & (byte == _N)))


@inlined
def _read_record(data: Bytes, at: int, row: int, tree: Any, notes: Any, out: Any) -> int:
    """Return where the record and the blanks after it end."""
    seen, follows = notes
    slot = last = parent = depth = unwanted_depth = objects = int(np.int64(0))
    while at != FAILED and depth < _DEEPEST:
        byte, opens = byte_at(data, at), byte_at(data, at) | 32 == _OPEN_OBJECT
        if slot != UNWANTED and not _fits(byte, slot, row, tree[0], seen):
            break
        if opens:
            depth, objects = depth + 1, objects << 1 | (byte == _OPEN_OBJECT)
            unwanted_depth += slot == UNWANTED
            parent = parent if unwanted_depth else slot
        at = past_blanks(data, at + 1 if opens else _read_scalar(data, at, slot, row, out))
        while byte_at(data, at) == (_CLOSE_OBJECT if objects & 1 else _CLOSE_LIST):
            at, depth, objects, opens = past_blanks(data, at + 1), depth - 1, objects >> 1, False
            if not depth:
                return at
            parent = parent if unwanted_depth else tree[0][parent, PARENT]
            unwanted_depth = max(unwanted_depth - 1, 0)
        if not opens:
            at = past_blanks(data, at + 1) if byte_at(data, at) == _COMMA else FAILED
        slot = UNWANTED
        if objects & 1:
            within = UNWANTED if unwanted_depth else parent
            slot, at = _read_key(data, at, within, follows[np.uint64(last)], tree)
            if slot != UNWANTED:
                follows[np.uint64(last)] = last = slot
    return FAILED


@kernel
def scan_records(
    data: Bytes, sizes: Ints, tree: tuple[Ints, Bytes, Ints], event_slot: int
) -> tuple[Bytes, Ints, Ints, Bytes, Bools]:
    """Read records that each follow a NUL, with `PADDING` more after the last.

    Returns what `unpack` does, then the buffer of the texts, and which records were not read. One
    that has no object at `event_slot` is not.
    """
    slots, rows = len(tree[0]), len(sizes)
    # Columns a power of two apart would compete for the same few lines of the cache.
    kinds, values = np.zeros((slots, rows + 64), np.uint8), np.zeros((slots, rows + 8), np.int64)
    texts, used = np.empty(len(data), np.uint8), np.zeros(1, np.int64)
    # For each slot, the last row that had it, and the slot that came next, as it most likely will.
    notes = np.zeros(slots, np.int64), np.zeros(slots, np.int64)
    out, left, start = (kinds, values, texts, used), np.zeros(rows, np.bool_), 1
    seen = notes[0]
    for slot in range(slots):
        seen[slot] = -1
    for row in range(rows):
        end = start + sizes[row]
        at = past_blanks(data, start) if sizes[row] <= MAX_RECORD_BYTES else FAILED
        left[row] = _read_record(data, at, row, tree, notes, out) != end or seen[event_slot] != row
        for slot in range(slots if left[row] else 0):
            kinds[slot, row] = ABSENT
        start = end + 1
    return kinds, values, kinds_present(kinds), texts[: used[0]], left
