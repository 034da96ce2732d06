"""Counts the events, skips and rejections of a backtest's source."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import polars as pl

from worker.backtest.recording.tables import append_csv
from worker.backtest.sources.chunk import Chunk
from worker.card_numbers import redacted
from worker.events.batch import EventBatch
from worker.settings.fields import FIELDS
from worker.settings.input import InputSettings

_SHOWN = 20

RejectedRow = tuple[str, str, str]
"""A rejected record's place, its cause and a sentence about it."""

Progress = Callable[[str, float | None], None]
"""Takes the name of a stage and the share of it that is done, if that is known."""


def topic_place(topic: str, partition: int, offset: int) -> str:
    return f"{topic}, partition {partition}, offset {offset}"


def no_progress(stage: str, share: float | None) -> None:
    """The `Progress` of a backtest that nobody watches."""


class Accounting:
    """Counts what a source yields, and lists each rejected record in the folder."""

    def __init__(
        self, folder: Path, progress: Progress, label: Callable[[Chunk], Chunk] | None = None
    ) -> None:
        self.label = label
        """Joins labels to events as they are read, while their ids are still known as given."""
        self.folder = folder
        self.progress = progress
        self.events = 0
        self.skipped: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        self.first_rejections: list[RejectedRow] = []
        self.notes: list[str] = []
        """What the user should know of how a topic was read."""
        self.offsets: dict[int, range] = {}
        """The span of each partition that is read, for a topic."""
        self.refunds = 0
        self._unseen: set[str] | None = None

    def admit(self, events: EventBatch) -> None:
        self.events += len(events)
        self.refunds += int((events.amount < 0).sum())
        unseen = {*FIELDS, *events.declared} if self._unseen is None else self._unseen
        self._unseen = {name for name in unseen if not events.has(name).any()}

    def lacking(self, settings: InputSettings) -> list[str]:
        """List the card and the mapped fields, if no event has had a value for them."""
        wanted = (
            name for name in sorted(self._unseen or ()) if settings.parts(name) and self.events
        )
        return [name for name in wanted if name == "card" or settings.is_mapped(name)]

    def reject(self, rejections: list[RejectedRow]) -> None:
        self.rejected.update(cause for _, cause, _ in rejections)
        self.list_rejections(rejections)

    def list_rejections(self, rejections: list[RejectedRow]) -> None:
        if rejections := [(redacted(place), cause, detail) for place, cause, detail in rejections]:
            self.first_rejections += rejections[: _SHOWN - len(self.first_rejections)]
            table = pl.LazyFrame(rejections, schema=["place", "cause", "detail"], orient="row")
            append_csv(table, self.folder / "rejected.csv")
