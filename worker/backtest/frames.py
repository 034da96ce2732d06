"""Chunks as data frames, in which form they can be sorted and kept on disk."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from worker.arrays import Ints
from worker.backtest.chunk import EVENT_ARRAYS, Chunk
from worker.events.batch import KEYED_FIELDS, EventBatch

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
    events = chunk.events
    features = zip(events.feature_names, events.features.T, strict=True)
    known_at = () if chunk.known_at is None else zip(_KNOWN_AT, chunk.known_at.T, strict=True)
    return pl.DataFrame(
        {
            "label": chunk.labels,
            "clock": chunk.clock,
            **dict(known_at),
            **{name: getattr(events, name) for name in EVENT_ARRAYS},
            **{_TEXT + field: events.text.series(field, events.text_row) for field in KEYED_FIELDS},
            **{_FEATURE + name: values for name, values in features},
        }
    )


def from_frame(frame: pl.DataFrame) -> Chunk:
    names = [name for name in frame.columns if name.startswith(_FEATURE)]
    features = np.empty((len(frame), len(names)))
    for index, name in enumerate(names):
        features[:, index] = frame[name].to_numpy()
    events = EventBatch(
        **{name: frame[name].to_numpy(writable=True) for name in EVENT_ARRAYS},
        features=features,
        feature_names=tuple(name.removeprefix(_FEATURE) for name in names),
        text_row=np.arange(len(frame)),
        text=_FrameText(frame.select(_TEXT + field for field in KEYED_FIELDS)),
    )
    known_at = frame[_KNOWN_AT].to_numpy() if "known_at" in frame.columns else None
    return Chunk(events, frame["label"].to_numpy(), frame["clock"].to_numpy(), known_at)
