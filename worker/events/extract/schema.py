"""Build a msgspec type with only the mapped paths, so that parsing skips all other fields."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from worker.events.extract.msgpack import UNPACKABLE, pack, unpack
from worker.events.extract.paths import Steps
from worker.events.extract.raw_columns import RawColumn, packable
from worker.events.rejections import DroppedRows, Reject

NOT_AN_OBJECT = Reject("not_an_object", "The event is not an object: check input.events.")


@dataclass(slots=True)
class Node:
    """A node in the tree of paths: a struct with a field for each child, or a leaf of any type."""

    steps: Steps
    attribute: str = ""
    children: dict[str, "Node"] = field(default_factory=dict)
    type: Any = Any
    event: "Node | None" = None
    """Set on the leaf that holds an event of this shape, or a list of them."""

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def project(self, value: Any) -> Any:
        """Build this node's struct from nested dicts and lists. What doesn't fit becomes None."""
        if self.event and value is not None:
            listed = value if isinstance(value, list | tuple) else [value]
            return [self.event.project(it) if isinstance(it, Mapping) else None for it in listed]
        if not self.children:
            return value
        if isinstance(value, list | tuple):
            value = {step: value[int(step)] for step in self.children if _indexes(step, value)}
        if not isinstance(value, Mapping):
            return None
        return self.type(*(child.project(value.get(step)) for step, child in self.children.items()))


class RecordSchema:
    """Nested structs whose leaves are `paths`. A path with others under it is not a leaf.

    `events` is the path of the leaf that holds events, and their schema. A `sparse` schema is for
    writing JSON without nulls, and can't give `columns`. With no paths, a record is the whole
    value. `unparsed` is one more leaf, whose JSON stays as bytes: `detach` it before `columns`.
    """

    def __init__(
        self,
        paths: Iterable[Steps],
        events: "tuple[Steps, RecordSchema] | None" = None,
        *,
        sparse: bool = False,
        unparsed: Steps = (),
    ) -> None:
        self.root = Node(())
        if unparsed:
            self._node(unparsed).type = Any if sparse else msgspec.Raw
        for steps in paths:
            self._node(steps)
        if events:
            holder, event = self._node(events[0]), events[1].root
            holder.children.clear()
            holder.event, holder.type = event, event.type | list[event.type] | None  # type: ignore[name-defined]
        nodes = list(self.root.walk())
        for node in reversed(nodes):
            node.type = _struct(node, sparse) if node.children else node.type
        self._list_type = list[self.root.type | None]  # type: ignore[name-defined]
        self._leaves = {node.steps: slot for slot, node in enumerate(nodes) if not node.children}
        self._key_sizes = np.array([len(pack(n.steps[-1])) if n.steps else 0 for n in nodes])
        self._extents = np.array([len(list(node.walk())) for node in nodes])

    def _node(self, steps: Steps) -> Node:
        node = self.root
        for depth, step in enumerate(steps, 1):
            if step not in node.children:
                node.children[step] = Node(steps[:depth], f"field_{len(node.children)}")
            node = node.children[step]
        return node

    def convert(self, values: list[Any], dropped: DroppedRows) -> list[Any]:
        """Convert dicts and lists to structs. An already dropped value is None, and stays so."""
        with suppress(msgspec.ValidationError):
            return list(msgspec.convert(values, self._list_type))
        records = []
        for row, value in enumerate(values):
            try:
                records.append(self.project(value))
            except Reject as why:
                dropped.add_row(row, why)
                records.append(None)
        return records

    def project(self, value: Any) -> Any:
        """Build a struct field by field: the slow path, for a value that msgspec refuses."""
        if not isinstance(value, Mapping | list | tuple if self.root.event else Mapping):
            raise NOT_AN_OBJECT
        return self.root.project(value)

    def has_leaf(self, steps: Steps) -> bool:
        return steps in self._leaves

    def assemble(self, columns: Mapping[Steps, list[Any]]) -> list[Any]:
        """Build structs from a list of values for each leaf: the reverse of `columns`."""

        def build(node: Node) -> list[Any]:
            parts = list(map(build, node.children.values()))
            return list(map(node.type, *parts)) if parts else columns[node.steps]

        return build(self.root)

    def detach(self, records: list[Any], steps: Steps) -> list[Any]:
        """Take one leaf out of each record, leaving it absent."""
        node, holders, values = self.root, records, records
        for step in steps:
            node, holders = node.children[step], values
            name = node.attribute
            values = list(map(getattr, holders, repeat(name), repeat(None)))
        if steps and any(values):
            for holder in filter(None, holders):
                setattr(holder, name, None)
        return values

    def columns(self, chunks: Iterable[Sequence[Any]]) -> dict[Steps, RawColumn]:
        """Turn the records into one column per leaf, leaving out leaves that no record has.

        A record may be None.
        """
        packed, rows = [], 0
        for records in filter(None, chunks):
            rows += len(records)
            try:
                packed.append(pack(records))
            except UNPACKABLE:
                packed.append(pack([_repaired(self.root, record) for record in records]))
        buffer = b"".join(packed)
        data = np.frombuffer(buffer, np.uint8)
        kinds, values, mets = unpack(data, rows, self._key_sizes, self._extents)
        kinds, values, met = kinds[:, :rows], values[:, :rows], mets.tolist()
        leaves = ((steps, slot) for steps, slot in self._leaves.items() if met[slot])
        return {steps: RawColumn(kinds[at], values[at], buffer, met[at]) for steps, at in leaves}


def _struct(node: Node, sparse: bool) -> type:
    children = node.children.values()
    fields = [(it.attribute, it.type | None if it.children else it.type, None) for it in children]
    names = {child.attribute: step for step, child in node.children.items()}
    return msgspec.defstruct("Record", fields, rename=names, gc=False, omit_defaults=sparse)


def _indexes(step: str, items: Sequence[Any]) -> bool:
    return step.removeprefix("-").isdecimal() and -len(items) <= int(step) < len(items)


def _repaired(node: Node, value: Any) -> Any:
    """Copy a struct, replacing the values that MessagePack can't hold."""
    if (repaired := packable(value)) is value or not node.children:
        return repaired
    children = node.children.values()
    return node.type(*(_repaired(child, getattr(value, child.attribute)) for child in children))
