"""Read labels from a file or a topic of their own."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from worker.arrays import Floats
from worker.backtest.bounds import Span
from worker.backtest.intake import Fault, topic_place
from worker.backtest.topic import TopicReader
from worker.backtest.truth import Truth
from worker.errors import SetupError
from worker.events.cards import CardNames
from worker.events.cells import Cells
from worker.events.conditions import TruthReader
from worker.events.decoder import Decoder
from worker.events.files import file_place
from worker.events.files.conventions import Role
from worker.events.files.side_table import side_rows
from worker.events.mapping import Mapping, RawEvents
from worker.events.outcomes import Sieve, Unusable
from worker.events.terms import TermReader
from worker.events.text import BatchText
from worker.events.times import TimeReader
from worker.kafka import require_topics
from worker.settings import Settings
from worker.settings.input import InputSettings

_SCHEMA = pl.Schema(
    {"id": pl.String, "key": pl.UInt64, "label": pl.Float64, "known_at": pl.Float64}
)
_NAMING = ("tokens", "card_secret", "card_secret_file")
_WRITING = ("values", "encoding", "separator", "sheet")
_DATING = ("day_first", "time_zone", "time_unit", "time_is_local")
_NO_ID = Unusable("no_id", "The label has no id.")
_NO_LABEL = Unusable("no_label", "The label says neither fraud nor genuine.")


def truth_from_file(path: Path, settings: Settings, columns: Sequence[str] = ()) -> Truth:
    """`columns` names the id and the label. With only the id, every row is a fraud."""
    mapping = _file_mapping(settings.input, columns)
    # Dates can be ambiguous, so they are read only if there is a conflict for them to settle.
    truth = _read_file(path, mapping.model_copy(update={"time": ""}))
    return _read_file(path, mapping) if truth.corrected else truth


def _read_file(path: Path, mapping: InputSettings) -> Truth:
    needed: dict[str, Role] = dict.fromkeys(mapping.parts("id"), "name")
    needed |= dict.fromkeys(mapping.parts("label"), "code")
    optional: dict[str, Role] = dict.fromkeys(mapping.parts("time"), "time")
    chunks = (raw for raw in side_rows(path, mapping, needed | optional) if len(raw))
    if (first := next(chunks, None)) is None:
        raise SetupError(f"{path} has no labels in it.")
    if missing := [wanted for wanted in needed if wanted not in first.table]:
        raise SetupError(
            f"{path} has no column {missing[0].replace(' | ', ' or ')}: give --label-columns "
            "ID,LABEL, or --label-columns ID if every row is a fraud."
        )
    return _truth(chain([first], chunks), mapping, lambda _, row: file_place(path, row))


def truth_from_topic(topic: str, settings: Settings) -> Truth:
    """The whole of a topic in the feedback format."""
    naming = {name: getattr(settings.input, name) for name in _NAMING}
    mapping = InputSettings(label="fraud", time="known_at", **naming)
    decoder = Decoder(mapping, CardNames(mapping, may_number=True), ("fraud",))
    partitions = require_topics(settings, topic)[topic]
    with TopicReader(settings, topic, partitions, Span()) as reader:
        records = chain.from_iterable(reader.read(at, decoder) for at in range(partitions))
        return _truth(records, mapping, partial(topic_place, topic))


def _file_mapping(events: InputSettings, columns: Sequence[str]) -> InputSettings:
    """Unless `columns` says otherwise, they are named as in the events or as in feedback."""
    if columns[2:] or not all(map(str.strip, columns)):
        raise SetupError("Write --label-columns as ID,LABEL, or as ID if every row is a fraud.")
    ids = events.parts("id")
    usual = (ids if ids[1:] else _any_of(*ids, "id"), _any_of(events.label, "label", "fraud"))
    id_path, label = (*map(str.strip, columns), "")[:2] if columns else usual
    shared = {name: getattr(events, name) for name in (*_NAMING, *_WRITING, *_DATING)}
    return InputSettings().model_copy(
        update={**shared, "id": id_path, "label": label, "time": "known_at"}
    )


def _any_of(*paths: str) -> str:
    return " | ".join(dict.fromkeys(filter(None, paths)))


def _truth(
    records: Iterable[RawEvents], mapping: InputSettings, place: Callable[[int, int], str]
) -> Truth:
    reader = _LabelReader(mapping)
    frames = [_SCHEMA.to_frame()]
    faults: list[Fault] = []
    for raw in filter(len, records):
        frames.append(reader.read(raw))
        for row, why in sorted(raw.sieve.dropped.items()):
            if isinstance(why, Unusable):
                where = place(raw.places.partition[row], raw.places.offset[row])
                faults.append((where, why.cause, str(why)))
    labels = pl.concat(frames).sort("known_at", maintain_order=True).drop("known_at")
    if faults and labels.is_empty():
        raise SetupError(f"No label could be read. {faults[0][0]}: {faults[0][2]}")
    return Truth(labels, faults)


class _LabelReader:
    """Reads ids as the events' own are read, so that the two agree."""

    def __init__(self, mapping: InputSettings) -> None:
        cards = CardNames(mapping, may_number=True)
        self._label = mapping.label
        self._mapping = Mapping(mapping, cards)
        self._ids = TermReader("id", mapping, cards)
        self._times = TimeReader(mapping)
        self._truths = TruthReader("label", mapping)

    def read(self, raw: RawEvents) -> pl.DataFrame:
        absent = Cells.absent(len(raw))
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
        return pl.DataFrame(
            {
                "id": texts,
                "key": ids.keys[rows],
                "label": labels[rows],
                "known_at": self._known_at(raw)[rows],
            }
        )

    def _known_at(self, raw: RawEvents) -> Floats:
        """It only orders the words on one id, so a label stays even if this can't be read."""
        times = self._times.read(raw.table.get("known_at") or Cells.absent(len(raw)), Sieve())
        missing = np.flatnonzero(np.isnan(times))
        times[missing] = raw.arrival(missing)
        return times
