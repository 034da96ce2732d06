"""A msgspec type with just the mapped paths, so that the rest of a record is never built."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from worker.events.cells import Cells, packable
from worker.events.packing import UNPACKABLE, pack, unpack
from worker.events.paths import Steps


@dataclass(slots=True)
class _Node:
    steps: Steps
    attribute: str = ""
    children: dict[str, "_Node"] = field(default_factory=dict)
    type: Any = Any

    def walk(self) -> Iterator["_Node"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


class Layout:
    """Nested structs whose leaves are the given paths.

    A leaf takes any value, unless `types` says what. A path with others under it is no leaf.
    A `sparse` layout is for writing JSON without nulls, and can't give `columns`.
    """

    def __init__(
        self,
        paths: Iterable[Steps],
        types: Mapping[Steps, Any] | None = None,
        *,
        sparse: bool = False,
    ) -> None:
        self._root = _Node(())
        for steps in paths:
            node = self._root
            for depth, step in enumerate(steps, 1):
                new = _Node(steps[:depth], f"field_{len(node.children)}")
                node = node.children.setdefault(step, new)
        nodes = list(self._root.walk())
        for node in reversed(nodes):
            node.type = (
                _struct(node, sparse) if node.children else (types or {}).get(node.steps, Any)
            )
        self.type = self._root.type
        self._leaves = {node.steps: slot for slot, node in enumerate(nodes) if not node.children}
        self._key_sizes = np.array([len(pack(n.steps[-1])) if n.steps else 0 for n in nodes])
        self._extents = np.array([len(list(node.walk())) for node in nodes])

    def has_leaf(self, steps: Steps) -> bool:
        return steps in self._leaves

    def assemble(self, columns: Mapping[Steps, list[Any]]) -> list[Any]:
        """Records from a list of values for each leaf."""

        def build(node: _Node) -> list[Any]:
            parts = list(map(build, node.children.values()))
            return list(map(node.type, *parts)) if parts else columns[node.steps]

        return build(self._root)

    def project(self, value: Any) -> Any:
        """The struct for any nest of dictionaries and lists. What doesn't fit is absent."""
        return _project(self._root, value)

    def detach(self, records: list[Any], steps: Steps) -> list[Any]:
        """Take one leaf out of each record, leaving it absent."""
        if steps not in self._leaves:
            return [None] * len(records)
        node, holders, values = self._root, records, records
        for step in steps:
            node, holders = node.children[step], values
            values = [getattr(holder, node.attribute, None) for holder in holders]
        if steps and values.count(None) < len(values):
            for holder in filter(None, holders):
                setattr(holder, node.attribute, None)
        return values

    def attach(self, record: Any, steps: Steps, value: Any) -> Any:
        """The record, with a value where `detach` took one."""
        if not steps:
            return value
        node, holder = self._root, record
        for step in steps[:-1]:
            node = node.children[step]
            holder = getattr(holder, node.attribute)
        setattr(holder, node.children[steps[-1]].attribute, value)
        return record

    def columns(self, records: Sequence[Any]) -> dict[Steps, Cells]:
        """The cells of each leaf that some record has. A record may be None."""
        try:
            buffer = pack(records)
        except UNPACKABLE:
            buffer = pack([_repaired(self._root, record) for record in records])
        data = np.frombuffer(buffer, np.uint8)
        kinds, values, mets = unpack(data, len(records), self._key_sizes, self._extents)
        met = mets.tolist()
        leaves = ((steps, slot) for steps, slot in self._leaves.items() if met[slot])
        return {steps: Cells(kinds[at], values[at], buffer, met[at]) for steps, at in leaves}


def _struct(node: _Node, sparse: bool) -> type:
    children = node.children.values()
    fields = [(it.attribute, it.type | None if it.children else it.type, None) for it in children]
    names = {child.attribute: step for step, child in node.children.items()}
    return msgspec.defstruct("Record", fields, rename=names, gc=False, omit_defaults=sparse)


def _project(node: _Node, value: Any) -> Any:
    if not node.children:
        return value
    if isinstance(value, list | tuple):
        value = {step: value[int(step)] for step in node.children if _is_index(step, len(value))}
    if not isinstance(value, Mapping):
        return None
    return node.type(*(_project(child, value.get(step)) for step, child in node.children.items()))


def _is_index(step: str, size: int) -> bool:
    return step.removeprefix("-").isdecimal() and -size <= int(step) < size


def _repaired(node: _Node, value: Any) -> Any:
    if packable(value) is value or not node.children:
        return packable(value)
    children = node.children.values()
    return node.type(*(_repaired(child, getattr(value, child.attribute)) for child in children))
