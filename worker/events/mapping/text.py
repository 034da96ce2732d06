"""Looks up the text of a batch's keys, with card numbers hidden."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from worker.arrays import Ints, Keys
from worker.events.batch import EventBatch
from worker.events.extract.msgpack import INTEGER, SIZE_BITS, SIZE_MASK, TEXT, Bytes
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.categorical import KeyedColumn
from worker.events.mapping.declared import shown_detail
from worker.events.mapping.hashing import distinct
from worker.events.mapping.lookup import raw_keys
from worker.events.mapping.spellings import trimmed
from worker.events.rejections import Places
from worker.native.jit import kernel

if TYPE_CHECKING:
    import polars as pl


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class BatchText:
    """The `EventText` of a batch that a `Mapper` made."""

    columns: dict[str, KeyedColumn]
    places: Places
    details: dict[str, list[RawColumn]] = dataclasses.field(default_factory=dict)
    """The raw parts of each detail."""

    def column(self, field: str, rows: Ints) -> list[str | None]:
        if raw := self.details.get(field):
            return list(map(partial(shown_detail, field), *(it.take(rows).tolist() for it in raw)))
        texts: list[str | None] = [None] * len(rows)
        if (column := self.columns.get(field)) is not None:
            values, codes = column.values, column.codes[rows].tolist()
            own = map(_own_text, column.raw.take(rows).tolist()) if -1 in codes else texts
            pairs = zip(codes, own, strict=True)
            texts = [values[code].text if code >= 0 else text for code, text in pairs]
        if field == "id" and None in texts:
            parts = (self.places.origin, self.places.offset, self.places.index)
            places = zip(texts, *(part[rows].tolist() for part in parts), strict=True)
            return [text or f"{o}-{n}" + (f"-{i}" if i else "") for text, o, n, i in places]
        return texts

    def series(self, field: str, rows: Ints) -> "pl.Series":
        """Return the same as `column`, without making a Python string for each row."""
        import polars as pl

        column = self.columns.get(field)
        if field == "id" and column is None and not self.places.index.any():
            parts = pl.DataFrame([self.places.origin[rows], self.places.offset[rows]], orient="col")
            return parts.select(pl.concat_str(pl.all(), separator="-").alias(field)).to_series()
        own = _own_series(column.raw, rows) if column and not column.values else None
        if own is not None:
            return own.alias(field)
        if field == "id":
            return pl.Series(field, self.column(field, rows), pl.String)
        keys = column.keys[rows] if column else np.zeros(len(rows), np.uint64)
        for part in self.details.get(field, ()):
            keys = keys * np.uint64(31) + raw_keys(part.take(rows))
        codes, firsts = distinct(keys)
        return pl.Series(field, self.column(field, rows[firsts]), pl.String).gather(codes)


def original_id_keys(events: EventBatch) -> Keys | None:
    """Return the keys of the ids as the input gave them, or None if no id was renamed.

    A label file names events by those. Only a batch that came straight from the mapper has them.
    """
    ids = events.text.columns.get("id") if isinstance(events.text, BatchText) else None
    return None if ids is None or ids.original_keys is None else ids.original_keys[events.text_row]


def _own_text(value: Any) -> str | None:
    return None if value is None else trimmed(str(value)) or None


def _own_series(raw: RawColumn, rows: Ints) -> "pl.Series | None":
    """Convert raw values to text, if all are integers, or all are text that needs no trimming."""
    import polars as pl

    kind, value = raw.kind[rows], raw.value[rows]
    if (kind == INTEGER).all():
        return pl.Series(value).cast(pl.String)
    if not ((kind == TEXT).all() and len(joined := _joined(value, raw.data))):
        return None
    return pl.Series([joined.tobytes().decode(errors="replace")]).str.split("\0").explode()


@kernel
def _joined(spans: Ints, data: Bytes) -> Bytes:
    """Join the texts with NULs. The result is empty if any is empty, is padded or holds a NUL."""
    text, end = np.zeros((spans & SIZE_MASK).sum() + len(spans), np.uint8), 0
    for span in spans:
        start, size = span >> SIZE_BITS, span & SIZE_MASK
        odd = not size or min(data[start], data[start + size - 1]) <= 32
        for step in range(size):
            text[np.uint64(end + step)] = byte = data[np.uint64(start + step)]
            odd |= byte == 0
        if odd:
            return text[:0]
        end += size + 1
    return text[:-1]
