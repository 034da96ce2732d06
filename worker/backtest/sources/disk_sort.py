"""An external merge sort of events by the replay's clock, in bounded memory."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from worker.arrays import Floats
from worker.backtest.sources.chunk import Chunk, from_frame, to_frame

_SAMPLE_EVERY = 64


class DiskSort:
    """A stable sort of events by their clock: sorted runs on disk, merged by range.

    The ranges of time come from a sample of each run's clock, and hold about `run_rows` events.
    """

    def __init__(self, folder: Path, run_rows: int = 200_000) -> None:
        self.rows = 0
        self._folder = folder
        self._run_rows = run_rows
        self._waiting: list[pl.DataFrame] = []
        self._written = 0
        self._runs: list[Path] = []
        self._sampled_times: list[Floats] = []

    def add(self, chunk: Chunk) -> None:
        self._waiting.append(to_frame(chunk))
        self.rows += len(chunk)
        if self.rows - self._written >= self._run_rows:
            self._write_run()

    def chunks(self, chunk_rows: int) -> Iterator[Chunk]:
        """Everything that was added, in order."""
        self._write_run()
        if not self._runs:
            return
        step = max(self._run_rows // _SAMPLE_EVERY, 1)
        edges = [
            -math.inf,
            *np.unique(np.sort(np.concatenate(self._sampled_times))[step::step]),
            math.inf,
        ]
        cuts = {run: _cuts(run, edges) for run in self._runs}
        for index in range(len(edges) - 1):
            parts = [
                _read(run).slice(cut[index], size).collect()
                for run, cut in cuts.items()
                if (size := cut[index + 1] - cut[index])
            ]
            if parts:
                yield from map(from_frame, _sorted(parts).iter_slices(chunk_rows))

    def _write_run(self) -> None:
        if self.rows > self._written:
            run = _sorted(self._waiting)
            self._runs.append(self._folder / f"run-{len(self._runs)}.arrow")
            run.write_ipc(self._runs[-1], record_batch_size=4096)
            self._sampled_times.append(run["clock"].to_numpy()[::_SAMPLE_EVERY].copy())
        self._waiting, self._written = [], self.rows


def _read(run: Path) -> pl.LazyFrame:
    return pl.scan_ipc(run, glob=False)


def _cuts(run: Path, edges: list[float]) -> list[int]:
    clock = _read(run).select("clock").collect().to_series().to_numpy()
    return list(clock.searchsorted(edges).tolist())


def _sorted(frames: list[pl.DataFrame]) -> pl.DataFrame:
    frame = pl.concat(frames, how="diagonal", rechunk=True)
    return frame if frame["clock"].is_sorted() else frame.sort("clock", maintain_order=True)
