"""The account of what a source held."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import polars as pl

from worker.backtest.tables import append_csv

_SHOWN = 20

Fault = tuple[str, str, str]
"""A rejected record's place, its cause and a sentence about it."""

Progress = Callable[[str, float | None], None]
"""Takes the name of a stage and the share of it that is done, if that is known."""


def file_place(path: Path, row: int) -> str:
    return f"{path}, row {row + 1} of data"


def topic_place(topic: str, partition: int, offset: int) -> str:
    return f"{topic}, partition {partition}, offset {offset}"


def unwatched(stage: str, share: float | None) -> None:
    """The `Progress` of a backtest that nobody watches."""


class Intake:
    """Counts what a source yields, and lists each rejected record in the folder."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder = folder
        self.progress = progress
        self.events = 0
        self.skipped: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        self.first_faults: list[Fault] = []

    def reject(self, faults: list[Fault]) -> None:
        self.rejected.update(cause for _, cause, _ in faults)
        self.list_faults(faults)

    def list_faults(self, faults: list[Fault]) -> None:
        if faults:
            self.first_faults += faults[: _SHOWN - len(self.first_faults)]
            table = pl.LazyFrame(faults, schema=["place", "cause", "detail"], orient="row")
            append_csv(table, self.folder / "rejected.csv")
