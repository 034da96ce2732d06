"""What happened to each event, kept on disk so that memory doesn't grow with the replay."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from worker.backtest.chunk import Chunk
from worker.backtest.plain_forest import PlainForest
from worker.detection.assessment import Assessment

DAY_S = 86400
_PART_ROWS = 100_000
SCHEMA = pl.Schema(
    dict.fromkeys(("id", "card"), pl.String)
    | dict.fromkeys(("card_key", "currency", "case"), pl.UInt64)
    | dict.fromkeys(("time", "clock", "amount", "label", "threshold"), pl.Float64)
    | dict.fromkeys(("risk", "unaided_risk", "anomaly_score", "plain_forest"), pl.Float64)
    | dict.fromkeys(("flagged", "suppressed", "opens_case"), pl.Boolean)
)
_ASSESSED = ("risk", "unaided_risk", "anomaly_score", "flagged", "suppressed", "opens_case", "case")


class Journal:
    """One row for each assessed event, in replay order. NaN is stored as null."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.rows = 0
        self._folder = folder
        self._plain_forest = PlainForest(seed)
        self._waiting = [SCHEMA.to_frame()]
        self._waiting_rows = 0
        self._parts: list[Path] = []

    def record(self, chunk: Chunk, assessments: Sequence[Assessment]) -> None:
        """Add a chunk, given the assessments of all its pieces in order."""
        kept = np.concatenate([assessment.kept for assessment in assessments])
        chunk = chunk if kept.all() else chunk.take(kept)
        events = chunk.events
        sizes = [len(assessment.risk) for assessment in assessments]
        columns = {
            "id": events.text.series("id", events.text_row),
            "card": events.text.series("card", events.text_row),
            "card_key": events.card,
            "currency": events.currency,
            "time": events.time,
            "clock": chunk.clock,
            "amount": events.amount,
            "label": chunk.labels,
            "plain_forest": self._plain_forest.score(events),
            "threshold": np.repeat([float(a.threshold) for a in assessments], sizes),
            **{name: np.concatenate([getattr(a, name) for a in assessments]) for name in _ASSESSED},
        }
        self.append(pl.DataFrame(columns, nan_to_null=True))

    def append(self, rows: pl.DataFrame) -> None:
        self.rows += len(rows)
        self._waiting.append(rows[SCHEMA.names()])
        self._waiting_rows += len(rows)
        if self._waiting_rows >= _PART_ROWS:
            self._flush()

    def scan(self) -> pl.LazyFrame:
        self._flush()
        return pl.scan_ipc(self._parts, glob=False)

    def parts(self) -> Iterator[pl.LazyFrame]:
        """All rows so far, a bounded number at a time."""
        self._flush()
        return (pl.scan_ipc(part, glob=False) for part in self._parts)

    def _flush(self) -> None:
        if self._waiting:
            self._parts.append(self._folder / f"journal-{len(self._parts)}.arrow")
            pl.concat(self._waiting, rechunk=True).write_ipc(self._parts[-1])
            self._waiting, self._waiting_rows = [], 0


def timestamp(column: str) -> pl.Expr:
    """A column of epoch seconds as UTC datetimes."""
    return (pl.col(column) * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
