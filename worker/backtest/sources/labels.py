"""Labels from a file or a topic of their own, joined to their events by id."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from worker.arrays import Floats, Ints, Keys
from worker.backtest.recording.tables import append_csv
from worker.backtest.sources.accounting import Fault, Intake, topic_place
from worker.backtest.sources.chunk import Chunk
from worker.backtest.sources.known_at import KNOWN_AT, read_known_at
from worker.backtest.sources.span import Span
from worker.backtest.sources.topic import TopicReader
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.events.extract.raw_columns import RawColumn
from worker.events.files.locale import Role
from worker.events.files.reader import file_place
from worker.events.files.side_table import side_rows
from worker.events.mapping.categorical import TermReader
from worker.events.mapping.filters import TruthReader
from worker.events.mapping.mapper import Mapping, RawEvents
from worker.events.mapping.text import BatchText, given_ids
from worker.events.mapping.times import TimeReader
from worker.events.rejections import Unusable
from worker.kafka.clients import require_topics
from worker.settings import Settings
from worker.settings.input import InputSettings


class Truth:
    """`labels` has id, key, label and known_at, oldest first. The last word on an id stands."""

    COUNTS = ("unmatched", "repeated", "corrected", "rejected")

    def __init__(self, labels: pl.DataFrame, faults: list[Fault]) -> None:
        ordered = labels.with_row_index("row").sort("key", maintain_order=True)
        same_id = pl.col("key") == pl.col("key").shift(-1)
        changed = pl.col("label") != pl.col("label").shift(-1)
        self._labels = ordered.filter(~same_id.fill_null(False))
        self.corrected = ordered.filter(same_id & changed)["key"].n_unique()
        self._repeated = len(ordered.filter(same_id & ~changed))
        self._faults = faults
        self._keys = self._labels["key"].to_numpy()
        # An event without a label gets the extra row at the end.
        self._values = np.append(self._labels["label"].to_numpy(), np.nan)
        self._known_at = np.vstack([_known_at(ordered), [np.nan, np.nan]])
        self._matched = np.zeros(len(self._keys), np.bool_)

    def label(self, chunk: Chunk) -> Chunk:
        rows = np.full(len(chunk), len(self._keys))
        if (given := given_ids(chunk.events)) is not None:
            self._join(given, rows)
        self._join(chunk.events.id, rows)
        return replace(chunk, labels=self._values[rows], known_at=self._known_at[rows])

    def _join(self, ids: Keys, label_rows: Ints) -> None:
        if len(self._keys):
            # Searching in order is several times faster in a table larger than the cache.
            rows = np.argsort(ids)
            keys = ids[rows]
            places = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
            found = self._keys[places] == keys
            label_rows[rows[found]] = places[found]
            self._matched[places[found]] = True

    def account(self, intake: Intake) -> dict[str, int]:
        """After the replay: list the labels that were of no use, and give `COUNTS`."""
        intake.list_faults(self._faults)
        unmatched = self._labels.filter(~self._matched).sort("row")
        if len(unmatched):
            listing = unmatched.lazy().select("id", fraud=pl.col("label") == 1)
            append_csv(listing, intake.folder / "unmatched.csv")
        counts = (len(unmatched), self._repeated, self.corrected, len(self._faults))
        return dict(zip(self.COUNTS, counts, strict=True))


def _known_at(ordered: pl.DataFrame) -> Floats:
    """A `Chunk.known_at` row for each key. A word that is repeated is known from its first time."""
    key, stated = pl.col("key"), pl.col("known_at")
    run = pl.struct("key", "label").rle_id()
    earliest = pl.when(stated.is_finite()).then(stated).min().fill_null(stated.first())
    runs = ordered.group_by(run.alias("run"), maintain_order=True).agg(key.first(), earliest)
    overturned = pl.when(key == key.shift()).then(stated.shift()).alias("overturned")
    return runs.select(overturned, stated).filter(runs["key"].is_last_distinct()).to_numpy()


_SCHEMA = pl.Schema(
    {"id": pl.String, "key": pl.UInt64} | dict.fromkeys(("label", "known_at", "order"), pl.Float64)
)
_WRITING = ("values", "encoding", "separator", "sheet")
_DATING = ("day_first", "time_zone", "time_unit", "time_is_local")
_NO_ID = Unusable("no_id", "The label has no id.")
_NO_LABEL = Unusable("no_label", "The label says neither fraud nor genuine.")


def truth_from_file(
    path: Path, settings: Settings, columns: Sequence[str] = (), *, timed: bool = False
) -> Truth:
    """`columns` names the id, the label and `known_at`. With no label, every row is a fraud.

    Dates can be ambiguous, so unless `timed` they are read only to settle a conflict.
    """
    mapping = _file_mapping(settings.input, columns)
    cards = CardNames(settings.input, may_number=True)
    if timed:
        return _read_file(path, mapping, cards)
    truth = _read_file(path, mapping.model_copy(update={"time": ""}), cards)
    return _read_file(path, mapping, cards) if truth.corrected else truth


def _read_file(path: Path, mapping: InputSettings, cards: CardNames) -> Truth:
    needed: dict[str, Role] = dict.fromkeys(mapping.parts("id"), "name")
    needed |= dict.fromkeys(mapping.parts("label"), "code")
    optional: dict[str, Role] = dict.fromkeys(mapping.parts("time"), "time")
    chunks = (raw for raw in side_rows(path, mapping, needed | optional) if len(raw))
    if (first := next(chunks, None)) is None:
        raise SetupError(f"{path} has no labels in it.")
    if mapping.time not in ("", KNOWN_AT, *first.table):
        raise SetupError(f"{path} has no column {mapping.time}: correct --label-columns.")
    if missing := [wanted for wanted in needed if wanted not in first.table]:
        raise SetupError(
            f"{path} has no column {missing[0].replace(' | ', ' or ')}: give --label-columns "
            "ID,LABEL, or --label-columns ID if every row is a fraud."
        )
    return _truth(chain([first], chunks), mapping, cards, lambda _, row: file_place(path, row))


def truth_from_topic(topic: str, settings: Settings) -> Truth:
    """The whole of a topic in the feedback format."""
    cards = CardNames(settings.input, may_number=True)
    mapping = InputSettings(label="fraud", time=KNOWN_AT, tokens=settings.input.tokens)
    decoder = Decoder(mapping, cards, ("fraud",))
    partitions = require_topics(settings, topic)[topic]
    with TopicReader(settings, topic, partitions, Span()) as reader:
        records = chain.from_iterable(reader.read(at, decoder) for at in range(partitions))
        return _truth(records, mapping, cards, partial(topic_place, topic))


def _file_mapping(events: InputSettings, columns: Sequence[str]) -> InputSettings:
    """Unless `columns` says otherwise, they are named as in the events or as in feedback."""
    names = [name.strip() for name in columns]
    if names[3:] or not all(names[:1] + names[-1:]):
        raise SetupError(
            "Write --label-columns as ID,LABEL or ID,LABEL,KNOWN_AT. If every row is a fraud, "
            "write ID or ID,,KNOWN_AT."
        )
    ids = events.parts("id")
    usual = (ids if ids[1:] else _any_of(*ids, "id"), _any_of(events.label, "label", "fraud"))
    id_path, label = (*names, "")[:2] if names else usual
    shared = {name: getattr(events, name) for name in ("tokens", *_WRITING, *_DATING)}
    return InputSettings().model_copy(
        update={**shared, "id": id_path, "label": label, "time": (*names[2:], KNOWN_AT)[0]}
    )


def _any_of(*paths: str) -> str:
    return " | ".join(dict.fromkeys(filter(None, paths)))


def _truth(
    records: Iterable[RawEvents],
    mapping: InputSettings,
    cards: CardNames,
    place: Callable[[int, int], str],
) -> Truth:
    reader = _LabelReader(mapping, cards)
    frames = [_SCHEMA.to_frame()]
    faults: list[Fault] = []
    for raw in filter(len, records):
        frames.append(reader.read(raw))
        for row, why in sorted(raw.sieve.dropped.items()):
            if isinstance(why, Unusable):
                where = place(raw.places.partition[row], raw.places.offset[row])
                faults.append((where, why.cause, str(why)))
    labels = pl.concat(frames).sort("order", maintain_order=True).drop("order")
    if faults and labels.is_empty():
        raise SetupError(f"No label could be read. {faults[0][0]}: {faults[0][2]}")
    return Truth(labels, faults)


class _LabelReader:
    """Reads ids as the events' own are read, so that the two agree."""

    def __init__(self, mapping: InputSettings, cards: CardNames) -> None:
        self._label, self._time = mapping.label, str(mapping.time)
        self._mapping = Mapping(mapping, cards)
        self._ids = TermReader("id", mapping, cards)
        self._times = TimeReader(mapping)
        self._truths = TruthReader("label", mapping)

    def read(self, raw: RawEvents) -> pl.DataFrame:
        absent = RawColumn.absent(len(raw))
        ids = self._ids.read(self._mapping.cells_of("id", raw) or absent, raw.sieve)
        labels = np.ones(len(raw))
        if self._label:
            labels = self._truths.read(raw.table.get(self._label) or absent, raw.sieve)
        raw.sieve.drop(ids.keys == 0, _NO_ID)
        raw.sieve.drop(np.isnan(labels), _NO_LABEL)
        rows = np.flatnonzero(raw.sieve.kept(len(raw)))
        if not len(rows):
            return _SCHEMA.to_frame()
        texts = BatchText({"id": ids}, raw.places).series("id", rows)
        known_at = read_known_at(raw.table.get(self._time), len(raw), self._times)[rows]
        # A label without a time of its own is ordered among its id's by when it arrived.
        order = np.where(np.isfinite(known_at), known_at, raw.arrival(rows))
        return pl.DataFrame(
            {
                "id": texts,
                "key": ids.keys[rows],
                "label": labels[rows],
                "known_at": known_at,
                "order": order,
            }
        )
