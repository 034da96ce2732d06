"""Read labels from a file or a topic of their own: `--labels` and `--labels-topic`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from worker.backtest.sources.accounting import RejectedRow, topic_place
from worker.backtest.sources.known_at import KNOWN_AT, read_known_at
from worker.backtest.sources.label_table import LabelTable
from worker.backtest.sources.span import Span
from worker.backtest.sources.topic import TopicSpan
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.events.extract.raw_columns import RawColumn
from worker.events.files.locale import Role
from worker.events.files.opening import file_place
from worker.events.files.side_table import side_rows
from worker.events.mapping.categorical import KeyedReader
from worker.events.mapping.filters import YesNoReader
from worker.events.mapping.mapper import Mapper, RawEvents
from worker.events.mapping.text import BatchText
from worker.events.mapping.times import TimeReader
from worker.events.rejections import Reject
from worker.kafka.topics import require_topics
from worker.settings import Settings
from worker.settings.input import InputSettings

_SCHEMA = pl.Schema(
    {"id": pl.String, "key": pl.UInt64} | dict.fromkeys(("label", "known_at", "order"), pl.Float64)
)
_FORMAT_SETTINGS = ("values", "encoding", "separator", "sheet")
_TIME_SETTINGS = ("day_first", "time_zone", "time_unit", "time_is_local")
_NO_ID = Reject("no_id", "The label has no id.")
_NO_LABEL = Reject("no_label", "The label says neither fraud nor genuine.")


def labels_from_file(
    path: Path, settings: Settings, columns: Sequence[str] = (), *, timed: bool = False
) -> LabelTable:
    """Read a file of labels. `columns` names the id, the label and `known_at`.

    With no label column, every row is a fraud. An ambiguous date stops the backtest, so unless
    `timed`, `known_at` is read only if an id has conflicting labels.
    """
    mapping = _file_mapping(settings.input, columns)
    cards = CardNames(settings.input, may_number=True)
    if timed:
        return _read_file(path, mapping, cards)
    table = _read_file(path, mapping.model_copy(update={"time": ""}), cards)
    return _read_file(path, mapping, cards) if table.corrected else table


def _read_file(path: Path, mapping: InputSettings, cards: CardNames) -> LabelTable:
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
    return _label_table(
        chain([first], chunks), mapping, cards, lambda _, row: file_place(path, row)
    )


def labels_from_topic(topic: str, settings: Settings) -> LabelTable:
    """Read all the labels on a topic in the feedback format."""
    cards = CardNames(settings.input, may_number=True)
    mapping = InputSettings(label="fraud", time=KNOWN_AT, tokens=settings.input.tokens)
    decoder = Decoder(mapping, cards, ("fraud",))
    partitions = require_topics(settings, topic)[topic]
    with TopicSpan(settings, topic, partitions, Span()) as reader:
        records = chain.from_iterable(reader.read(at, decoder) for at in range(partitions))
        return _label_table(records, mapping, cards, partial(topic_place, topic))


def _file_mapping(events: InputSettings, columns: Sequence[str]) -> InputSettings:
    """The mapping for a file of labels. By default, columns are named as in events or feedback."""
    names = [name.strip() for name in columns]
    if names[3:] or not all(names[:1] + names[-1:]):
        raise SetupError(
            "Write --label-columns as ID,LABEL or ID,LABEL,KNOWN_AT. If every row is a fraud, "
            "write ID or ID,,KNOWN_AT."
        )
    ids = events.parts("id")
    usual = (ids if ids[1:] else _any_of(*ids, "id"), _any_of(events.label, "label", "fraud"))
    id_path, label = (*names, "")[:2] if names else usual
    shared = {
        name: getattr(events, name) for name in ("tokens", *_FORMAT_SETTINGS, *_TIME_SETTINGS)
    }
    return InputSettings().model_copy(
        update={**shared, "id": id_path, "label": label, "time": (*names[2:], KNOWN_AT)[0]}
    )


def _any_of(*paths: str) -> str:
    return " | ".join(dict.fromkeys(filter(None, paths)))


def _label_table(
    records: Iterable[RawEvents],
    mapping: InputSettings,
    cards: CardNames,
    place: Callable[[int, int], str],
) -> LabelTable:
    reader = _LabelReader(mapping, cards)
    frames = [_SCHEMA.to_frame()]
    rejections: list[RejectedRow] = []
    for raw in filter(len, records):
        frames.append(reader.read(raw))
        for row, why in sorted(raw.dropped.by_row.items()):
            if isinstance(why, Reject):
                where = place(raw.places.partition[row], raw.places.offset[row])
                rejections.append((where, why.cause, str(why)))
    labels = pl.concat(frames).sort("order", maintain_order=True).drop("order")
    if rejections and labels.is_empty():
        raise SetupError(f"No label could be read. {rejections[0][0]}: {rejections[0][2]}")
    return LabelTable(labels, rejections)


class _LabelReader:
    """Turns raw records into label rows. Ids are hashed as the events' are, so that they join."""

    def __init__(self, mapping: InputSettings, cards: CardNames) -> None:
        self._label, self._time = mapping.label, str(mapping.time)
        self._mapper = Mapper(mapping, cards)
        self._ids = KeyedReader("id", mapping, cards)
        self._times = TimeReader(mapping)
        self._labels = YesNoReader("label", mapping)

    def read(self, raw: RawEvents) -> pl.DataFrame:
        absent = RawColumn.absent(len(raw))
        ids = self._ids.read(self._mapper.raw_column("id", raw) or absent, raw.dropped)
        labels = np.ones(len(raw))
        if self._label:
            labels = self._labels.read(raw.table.get(self._label) or absent, raw.dropped)
        raw.dropped.add(ids.keys == 0, _NO_ID)
        raw.dropped.add(np.isnan(labels), _NO_LABEL)
        rows = np.flatnonzero(raw.dropped.kept(len(raw)))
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
