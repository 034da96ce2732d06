"""A column of values of any mix of types, as the source gave them, before they are mapped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self

import msgspec
import numpy as np

from worker.arrays import Bools, Ints
from worker.events.extract.msgpack import (
    ABSENT,
    BOOLEAN,
    FLOAT,
    INSTANT,
    INTEGER,
    PACKED,
    SIZE_BITS,
    SIZE_MASK,
    TEXT,
    UNPACKABLE,
    Bytes,
    pack,
    unpack,
    unpack_members,
)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_NO_KEY, _ONE_NODE = np.zeros(1, np.int64), np.ones(1, np.int64)


@dataclass(slots=True)
class RawColumn:
    """A kind and a 64-bit value for each row. `extract/msgpack.py` defines what they mean."""

    kind: Bytes
    value: Ints
    buffer: bytes = field(repr=False)
    met: int
    """A bit for each kind, other than absent, that the column may hold."""

    @classmethod
    def of(cls, values: Sequence[Any]) -> Self:
        try:
            buffer = pack(values)
        except UNPACKABLE:
            buffer = pack([packable(value) for value in values])
        kinds, bits, met = unpack(np.frombuffer(buffer, np.uint8), len(values), _NO_KEY, _ONE_NODE)
        return cls(kinds[0, : len(values)], bits[0, : len(values)], buffer, int(met[0]))

    @classmethod
    def absent(cls, count: int) -> Self:
        return cls(np.zeros(count, np.uint8), np.zeros(count, np.int64), b"", 0)

    def __len__(self) -> int:
        return len(self.kind)

    @property
    def data(self) -> Bytes:
        return np.frombuffer(self.buffer, np.uint8)

    def holds_only(self, *kinds: int) -> bool:
        """Whether every value is absent or of one of these kinds."""
        return not self.met & ~sum(1 << kind for kind in kinds)

    def take(self, rows: Ints | Bools) -> Self:
        return type(self)(self.kind[rows], self.value[rows], self.buffer, self.met)

    def members(self, most: int) -> tuple[Ints, Self, Self]:
        """Split a column of objects into their sizes, member names and member values.

        See `unpack_members`.
        """
        sizes, kinds, bits, met = unpack_members(self.kind, self.value, self.data, most)
        names, values = map(type(self), kinds, bits, [self.buffer] * 2, met.tolist())
        return sizes, names, values

    def otherwise(self, other: "RawColumn") -> "RawColumn":
        """This column with its absent values filled from `other`, like SQL's COALESCE."""
        if not (self.met and other.met):
            return self if self.met else other
        buffer, value = self.buffer, other.value
        if other.buffer is not buffer:
            spans = (other.kind == TEXT) | (other.kind == PACKED)
            buffer, value = buffer + other.buffer, value + spans * (len(buffer) << SIZE_BITS)
        gaps = self.kind == ABSENT
        kind, value = np.where(gaps, other.kind, self.kind), np.where(gaps, value, self.value)
        return RawColumn(kind, value, buffer, self.met | other.met)

    def tolist(self) -> list[Any]:
        """Convert to Python values, with None for an absent one."""
        kinds = self.kind[:1].tolist()
        if kinds and (self.kind == kinds[0]).all():
            return self._to_python(kinds[0], self.value)
        values = np.full(len(self), None, object)
        for kind in np.unique(self.kind).tolist():
            rows = self.kind == kind
            values[rows] = np.fromiter(self._to_python(kind, self.value[rows]), object)
        return list(values)

    def _to_python(self, kind: int, value: Ints) -> list[Any]:
        if kind == ABSENT:
            return [None] * len(value)
        if kind in (INTEGER, FLOAT, BOOLEAN):
            typed = {INTEGER: value, FLOAT: value.view(np.float64), BOOLEAN: value != 0}
            return list(typed[kind].tolist())
        if kind not in (TEXT, PACKED):
            epoch = EPOCH if kind == INSTANT else EPOCH.replace(tzinfo=None)
            return [_to_datetime(epoch, micros) for micros in value.tolist()]
        start, buffer = value >> SIZE_BITS, self.buffer
        spans = zip(start.tolist(), (start + (value & SIZE_MASK)).tolist(), strict=True)
        if kind == TEXT:
            return [buffer[start:end].decode("utf-8", "replace") for start, end in spans]
        return [_unpacked(buffer[start:end]) for start, end in spans]


Table = dict[str, RawColumn]
"""Columns by their path in the settings. A path that no row has may be left out."""


def packable(value: Any, *, is_member: bool = False) -> Any:
    """The value itself, or a close substitute if MessagePack can't hold it."""
    try:
        pack(value)
    except UNPACKABLE:
        if isinstance(value, str):
            return value.encode(errors="replace").decode()
        if isinstance(value, int):
            return str(value) if value.bit_length() < 4096 else float("inf")
        if isinstance(value, dict) and not is_member:
            member = partial(packable, is_member=True)
            return {member(str(name)): member(it) for name, it in value.items()}
        return []
    return value


def _to_datetime(epoch: datetime, micros: int) -> datetime | float:
    try:
        return epoch + timedelta(microseconds=micros)
    except OverflowError:
        return float("inf")


def _unpacked(packed: bytes) -> Any:
    try:
        return msgspec.msgpack.decode(packed)
    except (msgspec.DecodeError, RecursionError):
        return {}
