"""Chunks of labelled events, as sources yield them and as they are sorted on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import polars as pl

from worker.arrays import Bools, Floats, Ints, Keys
from worker.backtest.row_sample import select
from worker.events.batch import EventBatch, EventText
from worker.settings.fields import KEYED_FIELDS, TABLES, table_of

_KEY_MATRICES = ("entities", "codes")
_DECLARED_NAMES = ("entity_names", "code_names", "detail_names")
_NOT_PLAIN = ("features", "feature_names", "text", "text_row", "arrived")
EVENT_ARRAYS = tuple(
    field.name
    for field in fields(EventBatch)
    if field.name not in (*_NOT_PLAIN, *_KEY_MATRICES, *_DECLARED_NAMES)
)
"""The fields of an `EventBatch` that are one plain value for each event."""


@dataclass(frozen=True, slots=True)
class Chunk:
    """A batch of events with their labels."""

    events: EventBatch
    labels: Floats
    """1 for fraud, 0 for genuine, NaN where unknown."""
    clock: Floats
    """The replay's time at each event. It never goes back; for sorted input it is `events.time`."""
    known_at: Floats | None = None
    """Two times for each label, if they were asked for: when its opposite was known, if it
    overturned one, and when it was known itself. They are as `read_known_at` gives them."""

    def __len__(self) -> int:
        return len(self.events)

    def take(self, rows: slice | Ints | Bools) -> "Chunk":
        known_at = None if self.known_at is None else self.known_at[rows]
        return Chunk(self.events.take(rows), self.labels[rows], self.clock[rows], known_at)


def interleaved(chunks: Sequence[Chunk]) -> Chunk:
    """Merge chunks in order of `clock`. Ties keep the order of the chunks."""
    batches = [chunk.events for chunk in chunks]
    clock = np.concatenate([chunk.clock for chunk in chunks])
    order = np.argsort(clock, kind="stable")
    listings = {batch.feature_names for batch in batches}
    names = listings.pop() if len(listings) == 1 else tuple(sorted(set().union(*listings)))
    features = np.concatenate([select(it.features, it.feature_names, names) for it in batches])
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(it, name) for it in batches])[order]
        for name in (*EVENT_ARRAYS, *_KEY_MATRICES)
    }
    events = replace(
        batches[0],
        **arrays,
        arrived=None,
        features=features[order],
        feature_names=names,
        text_row=order,
        text=_JoinedText([(batch.text, batch.text_row) for batch in batches]),
    )
    labels = np.concatenate([it.labels for it in chunks])[order]
    known_at = [it.known_at for it in chunks if it.known_at is not None]
    return Chunk(
        events, labels, clock[order], np.concatenate(known_at)[order] if known_at else None
    )


@dataclass(frozen=True, slots=True, repr=False)
class _JoinedText:
    """The text of several batches, whose `text_row`s are numbered on from one to the next."""

    parts: list[tuple[EventText, Ints]]

    def series(self, field: str, rows: Ints) -> pl.Series:
        return pl.concat([text.series(field, own) for text, own in self.parts]).gather(rows)

    def column(self, field: str, rows: Ints) -> list[str | None]:
        texts, start = np.empty(len(rows), object), 0
        for text, own in self.parts:
            if len(places := np.flatnonzero((start <= rows) & (rows < start + len(own)))):
                texts[places] = text.column(field, own[rows[places] - start])
            start += len(own)
        return list(texts)


_FEATURE = "feature:"
_TEXT = "text:"
_KNOWN_AT = ("overturned_known_at", "known_at")


@dataclass(frozen=True, slots=True)
class _FrameText:
    frame: pl.DataFrame

    def series(self, field: str, rows: Ints) -> pl.Series:
        return self.frame[_TEXT + field].gather(rows)

    def column(self, field: str, rows: Ints) -> list[str | None]:
        return list(map(self.frame[_TEXT + field].item, rows.tolist()))


def to_frame(chunk: Chunk) -> pl.DataFrame:
    """Convert a chunk to a data frame for sorting on disk. `from_frame` reverses it."""
    events = chunk.events
    features = zip(events.feature_names, events.features.T, strict=True)
    known_at = () if chunk.known_at is None else zip(_KNOWN_AT, chunk.known_at.T, strict=True)
    texts = (*KEYED_FIELDS, *events.declared)
    return pl.DataFrame(
        {
            "label": chunk.labels,
            "clock": chunk.clock,
            **dict(known_at),
            **{name: getattr(events, name) for name in EVENT_ARRAYS},
            **{it: events.keys(it) for it in events.declared if table_of(it) in _KEY_MATRICES},
            **{_TEXT + field: events.text.series(field, events.text_row) for field in texts},
            **{_FEATURE + name: values for name, values in features},
        }
    )


def from_frame(frame: pl.DataFrame) -> Chunk:
    names = [name for name in frame.columns if name.startswith(_FEATURE)]
    features = np.empty((len(frame), len(names)))
    for index, name in enumerate(names):
        features[:, index] = frame[name].to_numpy()
    entities, codes, details = (_names_in(frame, table) for table in TABLES)
    events = EventBatch(
        **{name: frame[name].to_numpy(writable=True) for name in EVENT_ARRAYS},
        features=features,
        feature_names=tuple(name.removeprefix(_FEATURE) for name in names),
        entities=_key_matrix(frame, "entities", entities),
        entity_names=entities,
        codes=_key_matrix(frame, "codes", codes),
        code_names=codes,
        detail_names=details,
        text_row=np.arange(len(frame)),
        text=_FrameText(frame.select(it for it in frame.columns if it.startswith(_TEXT))),
    )
    known_at = frame[_KNOWN_AT].to_numpy() if "known_at" in frame.columns else None
    return Chunk(events, frame["label"].to_numpy(), frame["clock"].to_numpy(), known_at)


def _names_in(frame: pl.DataFrame, table: str) -> tuple[str, ...]:
    prefix = f"{_TEXT}{table}."
    return tuple(it.removeprefix(prefix) for it in frame.columns if it.startswith(prefix))


def _key_matrix(frame: pl.DataFrame, table: str, names: tuple[str, ...]) -> Keys:
    keys = np.empty((len(frame), len(names)), np.uint64)
    for index, name in enumerate(names):
        keys[:, index] = frame[f"{table}.{name}"].to_numpy()
    return keys
