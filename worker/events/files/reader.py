"""Reads files of any format as events, numbered as `send` would number them in a topic."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np

from worker.arrays import Floats
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.events.extract.msgpack import ABSENT
from worker.events.extract.raw_columns import RawColumn
from worker.events.files.headers import require_header
from worker.events.files.jsonl import read_lines
from worker.events.files.locale import Role
from worker.events.files.opening import file_place, kind_of
from worker.events.files.table import TableFile, TableRows
from worker.events.mapping.custom_features import FEATURE_PREFIX, declared_members
from worker.events.mapping.filters import YesNoReader
from worker.events.mapping.mapper import RawEvents
from worker.events.rejections import Decoded, DroppedRows, Places
from worker.settings.fields import FIELDS, Kind, fields_of
from worker.settings.input import MAX_FEATURES, InputSettings

# Where one column serves two fields, the later role stands.
_KIND_ROLES: dict[Kind, Role] = {Kind.NAME: "name", Kind.TIME: "time", Kind.NUMBER: "number"}
_ROLES = {name: role for kind, role in _KIND_ROLES.items() for name in fields_of(kind)}
_MONEY = (*fields_of(Kind.MONEY), "refund_amount")


@dataclass(frozen=True, slots=True)
class RawChunk:
    """Some rows of a file, before validation."""

    raw: RawEvents
    first_row: int
    rows: int
    """How many rows or lines. One line may hold several events."""
    lines: list[bytes | None] | None
    skipped: Counter[str]
    share_read: float


@dataclass(frozen=True, slots=True)
class FileChunk(Decoded):
    """Some events of a file, with their labels.

    A rejection's offset is the row's number in `path`, from 0, among its rows of data.
    """

    labels: Floats
    """1 for fraud, 0, or NaN where unknown. One for each event."""
    path: Path
    share_read: float
    """Of all the files' bytes, from 0 to 1."""
    raw: RawEvents
    known_at: RawColumn | None = None
    """When each label became known, as the file has it. Only if that was asked for."""


def read_events(
    paths: Sequence[Path],
    settings: InputSettings,
    cards: CardNames,
    *,
    chunk_rows: int = 2**16,
    known_at: bool = False,
) -> Iterator[FileChunk]:
    """Yield the files' events in order, about `chunk_rows` at a time. A chunk may have none.

    Raises `SetupError` where a file as a whole can't be read, or could be read in two ways.
    """
    source = FileReader(settings, cards, labels=True, known_at=known_at)
    sizes = np.array([path.stat().st_size if path.exists() else 0 for path in paths]) + 1
    for path, size, before in zip(paths, sizes, sizes.cumsum() - sizes, strict=True):
        for chunk in source.read(path, chunk_rows):
            decoded = source.decoder.mapper.apply(chunk.raw)
            labels = labels_of(path, chunk.raw, settings)
            share_read = float((before + size * chunk.share_read) / sizes.sum())
            skipped = decoded.skipped + chunk.skipped
            known = chunk.raw.table.get("known_at")
            known = known.take(chunk.raw.dropped.kept(len(known))) if known else None
            yield FileChunk(
                decoded.events,
                decoded.rejected,
                skipped,
                labels,
                path,
                share_read,
                chunk.raw,
                known,
            )


def labels_of(path: Path, raw: RawEvents, settings: InputSettings) -> Floats:
    """Read the labels of the rows of `raw` that became events."""
    rows = raw.dropped.kept(len(raw)).nonzero()[0]
    if settings.label not in raw.table:
        return np.full(len(rows), np.nan)
    rejected = DroppedRows()
    labels = YesNoReader("label", settings).read(raw.table[settings.label].take(rows), rejected)
    if rejected.by_row:
        first = min(rejected.by_row)
        place = file_place(path, raw.places.offset[rows[first]])
        raise SetupError(f"{place}: {rejected.by_row[first]}")
    return labels


class FileReader:
    """Reads files in turn. A row without a time is dated by its number among all their rows."""

    def __init__(
        self, settings: InputSettings, cards: CardNames, *, labels: bool, known_at: bool = False
    ) -> None:
        self._settings = settings
        self._label = settings.parts("label") if labels else ()
        self._known_at = ("known_at",) if known_at else ()
        extra = (*self._label, *self._known_at)
        self.decoder = Decoder(settings.model_copy(update={"format": "json"}), cards, extra)
        self._files = self._rows = 0

    def read(self, path: Path, chunk_rows: int) -> Iterator[RawChunk]:
        kind = kind_of(path, self._settings)
        if kind == "lines":
            yield from self._from_lines(path, chunk_rows)
        else:
            yield from self._from_table(self.open_table(path, kind == "parquet"), chunk_rows)
        self._files += 1

    def open_table(self, path: Path, parquet: bool) -> TableFile:
        """Open a table. Raises `SetupError` unless it has the columns that the settings name."""
        settings = self._settings
        if settings.function:
            raise SetupError(
                f"{path} is a table, and input.function decodes records: unset it and map the "
                "columns, or give a file with one record on each line."
            )
        roles: dict[str, Role] = dict.fromkeys((*settings.paths(), *self._label), "code")
        roles |= {
            it: "name" for name in settings.declared("entities") for it in settings.parts(name)
        }
        roles |= dict.fromkeys(settings.features or (), "number")
        roles |= {it: role for name, role in _ROLES.items() for it in settings.parts(name)}
        money: Role = "number" if settings.amount_scale is None else "decimal"
        roles |= {it: money for name in _MONEY for it in settings.parts(name)}
        roles |= dict.fromkeys(self._known_at, "time")
        file = TableFile(path, settings, roles, parquet=parquet)
        features = file.add_open_features() if settings.features is None else settings.features
        for setting, wanted in _required(settings, labels=bool(self._label)):
            if wanted not in file.found:
                raise _no_column(path, file.names, setting, wanted)
        if not features and settings.amount not in file.found:
            raise _no_column(path, file.names, "amount or input.features", "amount")
        if len(features) > MAX_FEATURES:
            raise SetupError(
                f"{path} has over {MAX_FEATURES} features: list some in input.features."
            )
        return file

    def _places(self, first: int, count: int) -> Places:
        return Places.in_file(self._files, first, count)

    def _from_lines(self, path: Path, chunk_rows: int) -> Iterator[RawChunk]:
        first = 0
        for lines, blank, share_read in read_lines(path, self._settings, chunk_rows):
            seconds = range(self._rows, self._rows + len(lines))
            raw = self.decoder.read(lines, self._places(first, len(lines)), _Lines(seconds))  # type: ignore[arg-type]
            yield RawChunk(raw, first, len(lines), lines, +Counter(blank_row=blank), share_read)
            first, self._rows = first + len(lines), seconds.stop

    def _from_table(self, file: TableFile, chunk_rows: int) -> Iterator[RawChunk]:
        first = 0
        timed = any(path in file.found for path in self._settings.parts("time"))
        for rows in file.rows(chunk_rows):
            raw = self._raw(rows, first, np.nan if timed else self._rows)
            yield RawChunk(raw, first, rows.count, None, rows.skipped, rows.share_read)
            first, self._rows = first + rows.count, self._rows + rows.count

    def _raw(self, rows: TableRows, first: int, start_s: float) -> RawEvents:
        places = self._places(first, rows.count)
        raw = RawEvents(
            rows.table, places, rows.dropped, lambda at: at.astype(np.float64) + start_s
        )
        raw.written = rows.written
        if self._settings.features is None:
            for path in sorted(rows.table.keys() - declared_members(self._settings).keys()):
                if path.startswith(FEATURE_PREFIX) and (rows.table[path].kind != ABSENT).any():
                    raw.features[path.removeprefix(FEATURE_PREFIX)] = rows.table[path]
        return raw


class _Line(NamedTuple):
    """Stands in for a Kafka message. Lines without a time are a second apart, from 1970."""

    second: int

    def timestamp(self) -> tuple[int, int]:
        return 1, self.second * 1000

    def headers(self) -> None:
        return None


@dataclass(frozen=True, slots=True)
class _Lines:
    seconds: range

    def __getitem__(self, row: int) -> _Line:
        return _Line(self.seconds[row])


def _required(settings: InputSettings, *, labels: bool) -> Iterator[tuple[str, str]]:
    for name in (*FIELDS, "refund_amount", *settings.declared(), *["label"] * labels):
        if settings.is_mapped(name):
            yield from ((name, path) for path in settings.parts(name))
    for name in ("features", "keep", "skip", "refunds"):
        yield from ((name, path) for path in getattr(settings, name) or ())


def _no_column(path: Path, names: list[str], setting: str, wanted: str) -> SetupError:
    require_header(path, names)
    shown = get_close_matches(wanted, names, 3, 0.75) or names[:12]
    listed = ", ".join(name[:40] for name in shown) + " and more" * (len(shown) < len(names))
    return SetupError(
        f"{path} has no column {wanted}: set input.{setting}. It has {listed}. "
        "`fraud-worker check FILE` proposes a mapping."
    )
