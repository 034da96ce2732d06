"""The outputs that are tables: scores and rejected records."""

from pathlib import Path

import polars as pl

from worker.backtest.journal import timestamp

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"  # noqa: RUF001
_CONTROL = r"[\x00-\x1f\x7f-\x9f]"


def write_scores(journal: pl.LazyFrame, path: Path) -> None:
    """Write Parquet or CSV, as the path's suffix says."""
    scores = journal.select("id", timestamp("time"), "card", "risk", "anomaly_score", "flagged")
    if path.suffix == ".csv":
        append_csv(scores, path)
    else:
        scores.sink_parquet(path, compression="snappy", row_group_size=100_000)


def append_csv(table: pl.LazyFrame, path: Path) -> None:
    """Add rows to a CSV file so that their text stays text in a spreadsheet or a terminal."""
    text = pl.col(pl.String).str.replace(_FORMULA, "'$1").str.replace_all(_CONTROL, "\ufffd")
    with path.open("ab") as file:
        table.with_columns(text).sink_csv(
            file, include_header=not file.tell(), datetime_format="%Y-%m-%dT%H:%M:%S%.fZ"
        )
