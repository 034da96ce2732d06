"""Writes the outputs that are tables: scores.parquet and CSV files."""

from collections.abc import Iterator
from pathlib import Path
from queue import SimpleQueue

import polars as pl
from polars.io.plugins import register_io_source

from worker.arrays import Arrays, Floats
from worker.backtest.threads import side_thread
from worker.events.batch import EventBatch

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"  # noqa: RUF001
_CONTROL = r"[\x00-\x1f\x7f-\x9f]"
_GROUP_ROWS = 100_000
_TIME = pl.Datetime("us", "UTC")
_RESULTS = {"risk": pl.Float64(), "anomaly_score": pl.Float64(), "flagged": pl.Boolean()}
_SCORES = pl.Schema({"id": pl.String(), "time": _TIME, "card": pl.String(), **_RESULTS})


class ScoreFile:
    """Writes scores.parquet as the replay goes on. The file is complete once it is closed."""

    def __init__(self, path: Path) -> None:
        self._waiting = _SCORES.to_frame()
        self._groups: SimpleQueue[pl.DataFrame | None] = SimpleQueue()
        # polars can't append to a Parquet file. Its sink pulls rows, so it blocks in a thread.
        writer = side_thread("scores")
        self._writing = writer.submit(self._write, path)
        writer.shutdown(wait=False)

    def add(self, events: EventBatch, results: Arrays) -> None:
        texts = {field: events.text.series(field, events.text_row) for field in ("id", "card")}
        columns = {**texts, "time": timestamps(events.time), **results}
        rows = pl.DataFrame({name: columns[name] for name in _SCORES}, nan_to_null=True)
        self._waiting = self._waiting.vstack(rows)
        while len(self._waiting) >= _GROUP_ROWS:
            self._hand_over()

    def close(self) -> None:
        try:
            self._hand_over()
        finally:
            self._groups.put(None)
        self._writing.result()

    def _hand_over(self) -> None:
        """Pass one row group to the writer's thread.

        Groups have a fixed size and are contiguous, so the file's bytes don't depend on batch size.
        """
        if self._writing.done():
            self._writing.result()
        self._groups.put(self._waiting[:_GROUP_ROWS].rechunk())
        self._waiting = self._waiting[_GROUP_ROWS:]

    def _write(self, path: Path) -> None:
        scores = register_io_source(self._pull, schema=_SCORES)
        try:
            scores.sink_parquet(path, compression="snappy", row_group_size=_GROUP_ROWS)
        except pl.exceptions.ComputeError as error:  # As polars reports a full disk.
            raise OSError(str(error).rpartition(": ")[2]) from None

    def _pull(self, *_: object) -> Iterator[pl.DataFrame]:
        while (group := self._groups.get()) is not None:
            yield group


def write_cases(alerts: pl.DataFrame, path: Path) -> None:
    """Write a row for each case. `frauds` is blank if none of its alerts has a label."""
    fraud = pl.col("fraud")
    timed = alerts.with_columns(time=timestamps(alerts["time"].to_numpy()))
    cases = (
        timed.lazy()
        .group_by("case_id", maintain_order=True)
        .agg(
            opened=pl.col("time").first(),
            card=pl.col("card").first(),
            alerts=pl.len(),
            frauds=pl.when(fraud.count() > 0).then(fraud.sum()),
            highest_risk=pl.col("risk").max().round(2),
            first_reason=pl.col("reasons").list.first().first(),
        )
    )
    append_csv(cases, path)


def timestamps(seconds: Floats) -> pl.Series:
    """Convert seconds since the epoch to UTC datetimes."""
    return pl.Series((seconds * 1e6).round().astype("int64")).cast(_TIME)


def append_csv(table: pl.LazyFrame, path: Path) -> None:
    """Add rows to a CSV file so that their text stays text in a spreadsheet or a terminal."""
    text = pl.col(pl.String).str.replace(_FORMULA, "'$1").str.replace_all(_CONTROL, "\ufffd")
    with path.open("ab") as file:
        table.with_columns(text).sink_csv(
            file, include_header=not file.tell(), datetime_format="%Y-%m-%dT%H:%M:%S%.fZ"
        )
