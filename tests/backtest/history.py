"""Simulated history, and backtests of it."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import polars as pl

from worker.backtest.run import BacktestOptions, run_backtest
from worker.backtest.sources.chunk import Chunk
from worker.backtest.sources.events import CHUNK_ROWS, FileSource
from worker.backtest.sources.span import Span
from worker.demo.simulator import Simulator
from worker.events.card_names import CardNames
from worker.events.files.reader import read_events
from worker.settings import Settings

OUTPUTS = ("scores.parquet", "alerts.jsonl", "metrics.json", "cases.csv")


@cache
def traffic(events=6000, days=6, attacks=4):
    simulator = Simulator(cards=300, events=events, days=days, attacks=attacks)
    return pl.concat(part.labelled() for part in simulator)


def epoch_s(frame):
    return frame["time"].str.to_datetime(time_zone="UTC").dt.epoch("s")


@dataclass
class Result:
    folder: Path
    model: object = None

    @property
    def scores(self):
        return pl.read_parquet(self.folder / "scores.parquet")

    @property
    def metrics(self):
        return json.loads((self.folder / "metrics.json").read_bytes())

    @property
    def provenance(self):
        return json.loads((self.folder / "provenance.json").read_bytes())

    @property
    def alerts(self):
        return list(map(json.loads, (self.folder / "alerts.jsonl").read_bytes().splitlines()))

    @property
    def report(self):
        return (self.folder / "report.html").read_bytes()

    @property
    def outputs(self):
        return {name: (self.folder / name).read_bytes() for name in OUTPUTS}


def save(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    writers = {".parquet": "write_parquet", ".csv": "write_csv", ".jsonl": "write_ndjson"}
    getattr(frame, writers[path.suffix])(path)
    return path


def as_chunk(folder, frame):
    mapping = Settings().input
    path = save(frame, folder / "events.parquet")
    (read,) = read_events([path], mapping, CardNames(mapping, may_number=True))
    return Chunk(read.events, read.labels, read.events.time)


def backtest_source(folder, source, settings, **options):
    _, model = run_backtest(settings, BacktestOptions(source, **options), folder / "out")
    return Result(folder / "out", model)


def backtest(folder, *inputs, settings=None, span=None, chunk_rows=CHUNK_ROWS, **options):
    """Each input is a file, or a frame to save as one."""
    settings = settings or Settings()
    paths = [
        it if isinstance(it, Path) else save(it, folder / f"{index}.parquet")
        for index, it in enumerate(inputs)
    ]
    source = FileSource(paths, settings, span or Span(), chunk_rows)
    return backtest_source(folder, source, settings, **options)
