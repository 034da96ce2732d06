"""Read labels from a table, as a case system or a spreadsheet saves it, and publish them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, get_args

import polars as pl

from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.files.side_table import read_table
from worker.kafka.producer import Sender
from worker.kafka.topics import require_topics
from worker.settings import Settings
from worker.settings.input import InputSettings
from worker.stream.feedback_format import LabelRecord, Source

_FRAUD = "fraud | label"


def read_labels(
    path: Path, settings: InputSettings, source: Source, fraud: bool | None = None
) -> list[LabelRecord]:
    """Read a label from each row that has one. `source` is for the rows that name none.

    `fraud` applies to every row of a file that has no column for it.
    """
    texts = ["id", "source", "card", "merchant"]
    table = read_table(path, settings, texts=texts, truths=[_FRAUD], times=["known_at"])
    if fraud is not None:
        if _FRAUD in table.columns:
            raise SetupError(f"{path} has verdicts of its own: leave out --fraud and --not-fraud.")
        table = table.with_columns(pl.lit(fraud).alias(_FRAUD))
    if not {"id", _FRAUD} <= set(table.columns):
        raise SetupError(
            f"{path} has no verdicts: it needs the columns id and fraud, or id alone with --fraud "
            "or --not-fraud."
        )
    return [
        _label_of_row(row, source, f"{path}, row {number} of data")
        for number, row in enumerate(table.iter_rows(named=True), 1)
        if row[_FRAUD] is not None
    ]


class Sent(NamedTuple):
    event_ids: list[str]
    """As workers know them, so with no card number."""
    unfindable: int
    """How many labels have an id by which no worker can find the event."""


def send_labels(settings: Settings, labels: Sequence[LabelRecord]) -> Sent:
    """Publish the labels without any card number. If one can't be made safe, none is sent."""
    cards = CardNames(settings.input, may_number=False)
    safe = [label.without_card_numbers(cards) for label in labels]
    records = [label.record() for label in safe]
    require_topics(settings, settings.kafka.feedback_topic)
    sender = Sender(settings, settings.kafka.feedback_topic)
    sender.send(records)
    sender.finish()
    unfindable = sum(cards.needs_its_event(str(label.id)) for label in labels)
    return Sent([str(label.id) for label in safe], unfindable)


def _label_of_row(row: dict[str, Any], default_source: Source, place: str) -> LabelRecord:
    source: Any = (row.get("source") or default_source).strip().lower()
    if not row["id"]:
        raise SetupError(f"{place}: the id is missing.")
    if source not in get_args(Source):
        raise SetupError(f"{place}: the source must be analyst or chargeback.")
    known_s = row.get("known_at")
    known_at = None if known_s is None else datetime.fromtimestamp(known_s, UTC)
    return LabelRecord(
        row["id"], row[_FRAUD], source, known_at, row.get("card"), row.get("merchant")
    )
