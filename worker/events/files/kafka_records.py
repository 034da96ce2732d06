"""Converts a file's rows to Kafka records, which the same settings decode to the same events."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from worker.card_numbers import card_number_of
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.extract.envelope import OPERATION, Envelope
from worker.events.extract.msgpack import ABSENT, FLOAT
from worker.events.extract.paths import Steps, list_steps, routes
from worker.events.extract.raw_columns import EPOCH, RawColumn
from worker.events.extract.schema import RecordSchema
from worker.events.files.reader import FileReader, RawChunk
from worker.events.formats.json import PlainJson
from worker.events.mapping.custom_features import OPEN_FEATURES, declared_members
from worker.events.mapping.lookup import Lookup
from worker.events.mapping.mapper import RawEvents
from worker.events.mapping.spellings import as_text
from worker.events.rejections import Decoded, DroppedRows, Rejection, Skip
from worker.settings.input import InputSettings

_UNREADABLE = b"unreadable"
"""Takes the place of a row that can't be written as JSON, so that the worker rejects it too."""


@dataclass(frozen=True, slots=True)
class FileRecords:
    """One key and one value for each row, even a row that the worker will skip or reject."""

    keys: list[bytes | None]
    values: list[bytes | None]
    rejected: list[Rejection]
    skipped: Counter[str]
    share_read: float


def file_records(
    path: Path, settings: InputSettings, *, chunk_rows: int = 2**14
) -> Iterator[FileRecords]:
    """Write each row as JSON with only the mapped paths, so without labels, keyed by its raw card.

    Under `input.function`, lines are sent unchanged.
    """
    if settings.format != "json":
        raise SetupError(f"Files are sent as JSON, but input.format is {settings.format}.")
    source = FileReader(settings, CardNames(settings, may_number=True), labels=False)
    keys, lines = Lookup(_record_key), _LineWriter(settings)
    for chunk in source.read(path, chunk_rows):
        decoded = source.decoder.mapper.apply(chunk.raw)
        values = lines.write(chunk, decoded) if chunk.lines else _rows(chunk, settings)
        for rejection in decoded.rejected:
            if rejection.cause in _lost_in_writing(chunk):
                values[rejection.offset - chunk.first_row] = _UNREADABLE
        cards = source.decoder.mapper.raw_column("card", chunk.raw) or RawColumn.absent(
            len(chunk.raw)
        )
        codes, found = keys(cards.take(chunk.raw.places.index == 0), DroppedRows())
        row_keys = list(map(found.__getitem__, codes.tolist()))
        skipped = decoded.skipped + chunk.skipped
        yield FileRecords(row_keys, values, decoded.rejected, skipped, chunk.share_read)


def _lost_in_writing(chunk: RawChunk) -> tuple[str, ...]:
    """List the causes of rejection that writing the row as JSON could hide from the worker."""
    if chunk.lines:
        return "too_large", "too_deep"
    # A member of `features` that is no number is ignored, unlike a cell in such a column.
    return "ragged_row", "rounded_id", "no_time", *["bad_feature"] * bool(chunk.raw.features)


def _record_key(card: Any) -> bytes | None:
    text = as_text("card", card)
    return (card_number_of(text) or text).encode() or None


def _rows(chunk: RawChunk, settings: InputSettings) -> list[bytes | None]:
    if not chunk.rows:
        return []
    columns = {_place(path, settings): it for path, it in _columns(chunk.raw, settings).items()}
    layout = RecordSchema(columns, sparse=True)
    if hidden := [steps for steps in columns if not layout.has_leaf(steps)]:
        raise SetupError(
            f"Can't send both {'.'.join(hidden[0])} and a column under it: rename one."
        )
    return list(msgspec.json.Encoder().encode_lines(layout.assemble(columns)).splitlines())


def _columns(raw: RawEvents, settings: InputSettings) -> dict[str, list[Any]]:
    columns = {
        path: _json_values(raw.table[path]) for path in settings.paths() if path in raw.table
    }
    if raw.features:
        members = {name: _json_values(it) for name, it in raw.features.items()}
        inside = declared_members(settings).items()
        members |= {steps[0]: columns.pop(path) for path, steps in inside if not steps[1:]}
        rows = zip(*members.values(), strict=True)
        columns[OPEN_FEATURES] = [dict(zip(members, row, strict=True)) for row in rows]
    if settings.time == "time" and "time" not in columns:
        # As the record's timestamp, a time in 1970 would have retention delete it at once.
        seconds = raw.arrival(np.arange(len(raw))).tolist()
        columns["time"] = [EPOCH + timedelta(seconds=second) for second in seconds]
    if settings.envelope:
        columns[OPERATION] = ["c"] * len(raw)
    return columns


def _place(path: str, settings: InputSettings) -> Steps:
    from_top, steps = routes(path, settings)[0]
    return steps if from_top else list_steps(settings) + steps


def _json_values(column: RawColumn) -> list[Any]:
    """Convert a column for JSON. NaN becomes text, since null would read as absent and not bad."""
    values = column.tolist()
    for row in ((column.kind == FLOAT) & ~np.isfinite(column.value.view(np.float64))).nonzero()[0]:
        values[row] = str(values[row])
    return values


class _LineWriter:
    """Rewrites the lines of a JSON Lines file with only the mapped paths."""

    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._layout = Envelope(settings, sparse=True).record_schema
        self._json = PlainJson(self._layout)
        flat = not (settings.events or settings.envelope)
        self._dates = flat and settings.time == "time" and not settings.is_mapped("time")

    def write(self, chunk: RawChunk, decoded: Decoded) -> list[bytes | None]:
        lines = chunk.lines or []
        if self._settings.function:
            return list(lines)
        dropped = DroppedRows()
        records = self._json.read(lines, (), dropped)
        if self._dates:
            self._date(records, chunk.raw)
        rejected = {rejection.offset - chunk.first_row for rejection in decoded.rejected}
        values = [_encoded(record, row in rejected) for row, record in enumerate(records)]
        for row, why in dropped.by_row.items():
            values[row] = None if isinstance(why, Skip) else _UNREADABLE
        return values

    def _date(self, records: list[Any], raw: RawEvents) -> None:
        """Give each record without a time the one that a backtest of the file would give it."""
        times = raw.table.get("time") or RawColumn.absent(len(raw))
        rows = (times.kind == ABSENT).nonzero()[0]
        attribute = self._layout.root.children["time"].attribute
        for row, second in zip(rows.tolist(), raw.arrival(rows).tolist(), strict=True):
            if records[row] is not None:
                setattr(records[row], attribute, EPOCH + timedelta(seconds=second))


def _encoded(record: Any, rejected: bool) -> bytes | None:
    """Encode a record as JSON, keeping any NaN or broken text that it is to be rejected for.

    msgspec would lose those, so such a record goes through the standard library.
    """
    try:
        if not rejected:
            return msgspec.json.encode(record)
    except UnicodeError:
        pass
    try:
        return json.dumps(msgspec.to_builtins(record)).encode()
    except RecursionError:
        return _UNREADABLE
