"""Runs the JSON kernel for a `RecordSchema`, and joins its columns with the other parser's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from worker.arrays import Ints
from worker.events.extract.msgpack import PACKED, SIZE_BITS, TEXT, Bytes
from worker.events.extract.paths import Steps
from worker.events.extract.raw_columns import RawColumn
from worker.events.extract.schema import Node, RecordSchema
from worker.events.scan.records import (
    BUCKETS,
    EVENT,
    LEAF,
    OBJECT,
    PADDING,
    UNWANTED,
    bucket_of,
    scan_records,
)

Columns = dict[Steps, RawColumn]

_LARGE_BATCH = 100
_REST_BATCHES = 20


@dataclass(frozen=True, slots=True)
class Scanned:
    """The columns of a batch's records, in which the rows that are `left` have no values yet."""

    outer: Columns
    """The record's own leaves."""
    inner: Columns
    """Those of its event, where the schema has a path to it."""
    left: Ints
    count: int

    @classmethod
    def nothing(cls, count: int) -> Self:
        return cls({}, {}, np.arange(count), count)

    def of_left(self, items: list[Any]) -> list[Any]:
        """Pick, from a list with an item for each record, those of the records that are left."""
        return items if len(self.left) == self.count else [items[it] for it in self.left.tolist()]

    def in_place(self, of_left: list[Any], filler: Any) -> list[Any]:
        """Do the reverse of `of_left`."""
        if len(self.left) == self.count:
            return of_left
        items = [filler] * self.count
        for row, item in zip(self.left.tolist(), of_left, strict=True):
            items[row] = item
        return items


class JsonScanner:
    def __init__(self, schema: RecordSchema) -> None:
        nodes, keys, buckets = [], b"", np.full(BUCKETS, UNWANTED)
        self._leaves: list[tuple[int, bool, Steps]] = []
        self._event_slot = self._resting = 0
        slot_of: dict[int, int] = {}
        for slot, (node, parent, is_inner) in enumerate(_walk(schema.root, schema.root, False)):
            slot_of[id(node)] = slot
            key = f'"{node.steps[-1] if slot else ""}"'.encode(errors="surrogatepass")
            shape = EVENT if node.event or not slot else OBJECT if node.children else LEAF
            bucket = bucket_of(key, 0, len(key), slot_of[id(parent)])
            nodes.append((slot_of[id(parent)], shape, len(keys), len(key), buckets[bucket]))
            keys, buckets[bucket] = keys + key, slot or UNWANTED
            if shape == EVENT:
                self._event_slot = slot
            elif shape == LEAF:
                self._leaves.append((slot, is_inner, node.steps))
        self._tree = np.array(nodes), np.frombuffer(keys + bytes(PADDING), np.uint8), buckets

    def scan(self, values: Sequence[bytes | None]) -> Scanned:
        """Read what the kernel can. After a large batch of which it read none, it rests a while."""
        if self._resting:
            self._resting -= 1
            return Scanned.nothing(len(values))
        scanned = self._scan(values)
        self._resting = _REST_BATCHES * (len(scanned.left) == len(values) > _LARGE_BATCH)
        return scanned

    def _scan(self, values: Sequence[bytes | None]) -> Scanned:
        try:
            data, sizes = _end_to_end(values)
        except TypeError:  # A tombstone has no value.
            data, sizes = _end_to_end([value or b"" for value in values])
        kinds, bits, mets, texts, left = scan_records(data, sizes, self._tree, self._event_slot)
        buffer, met, rows = texts.tobytes(), mets.tolist(), len(values)
        tables: tuple[Columns, Columns] = ({}, {})
        for slot, is_inner, steps in self._leaves:
            if met[slot]:
                column = RawColumn(kinds[slot, :rows], bits[slot, :rows], buffer, met[slot])
                tables[is_inner][steps] = column
        return Scanned(*tables, left.nonzero()[0], rows)


def _end_to_end(values: Sequence[Any]) -> tuple[Bytes, Ints]:
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    return np.frombuffer(b"\0".join([b"", *values, bytes(PADDING)]), np.uint8), sizes


def _walk(node: Node, parent: Node, is_inner: bool) -> Iterator[tuple[Node, Node, bool]]:
    """Yield each node with its parent, and whether it is within the event."""
    yield node, parent, is_inner
    for child in (node.event or node).children.values():
        yield from _walk(child, node, is_inner or bool(node.event))


def completed(scanned: Columns, count: int, rows: Ints, parsed: Columns) -> Columns:
    """Fill some of the `count` rows of scanned columns, in place, from columns of only those."""
    if not parsed or len(rows) == count:
        return parsed or scanned
    first, second = (next((it.buffer for it in of.values()), b"") for of in (scanned, parsed))
    buffer = first + second
    for steps, part in parsed.items():
        whole = scanned.setdefault(steps, RawColumn.absent(count))
        is_span = (part.kind == TEXT) | (part.kind == PACKED)
        whole.kind[rows] = part.kind
        whole.value[rows] = part.value + is_span * (len(first) << SIZE_BITS)
        whole.met |= part.met
    for whole in scanned.values():
        whole.buffer = buffer
    return scanned
