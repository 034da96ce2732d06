"""Maps raw values to valid events. Topics and files of every format share this one path."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from worker.arrays import Bools, Floats, Ints, Keys
from worker.events.batch import EventBatch
from worker.events.card_names import CardNames
from worker.events.extract.raw_columns import RawColumn, Table
from worker.events.mapping.categorical import KeyedColumn
from worker.events.mapping.custom_features import read_features
from worker.events.mapping.declared import declared_text, reader_for
from worker.events.mapping.filters import Matcher, YesNoReader
from worker.events.mapping.hashing import hash_places
from worker.events.mapping.numbers import LARGEST, decimal_reader, read_numbers
from worker.events.mapping.spellings import as_text, is_remote, minor_digits, spelled
from worker.events.mapping.stand_ins import StrayCards, name_after_events
from worker.events.mapping.text import BatchText
from worker.events.mapping.times import TimeReader
from worker.events.rejections import Decoded, DroppedRows, Places, Reject, Skip
from worker.settings.fields import FIELDS, KEYED_FIELDS, TABLES, Kind, fields_of, table_of
from worker.settings.input import InputSettings

_FILTERED = Skip("filtered")
_NO_TIME = Reject("no_time", "The event has no time: check input.time.")
_NO_AMOUNT = Reject(
    "no_amount", "The event has no amount and no feature: check input.amount or input.features."
)


@dataclass(slots=True)
class RawEvents:
    """A source's rows before validation. Those that it could not read are already dropped."""

    table: Table
    places: Places
    dropped: DroppedRows
    arrival: Callable[[Ints], Floats]
    """The time to give rows that have none of their own."""
    features: Table = field(default_factory=dict)
    """The members of `features`, when the settings list none."""
    quiet: Bools | None = None
    written: Table = field(default_factory=dict)
    """For a table, the text of the times and numbers that were respelled, by path."""

    def __len__(self) -> int:
        return len(self.places.offset)


class Mapper:
    """Applies the `[input]` settings to raw rows."""

    def __init__(self, settings: InputSettings, cards: CardNames) -> None:
        self._settings, self._strays = settings, StrayCards()
        self._entities, self._codes, self._details = map(settings.declared, TABLES)
        keyed = (*KEYED_FIELDS, *self._entities, *self._codes)
        self._parts = {name: settings.parts(name) for name in (*keyed, *self._details, "time")}
        self._readers = {name: reader_for(name, settings, cards) for name in keyed}
        self._times = TimeReader(settings)
        self._yes_no = {name: YesNoReader(name, settings) for name in fields_of(Kind.YES_NO)}
        self._plain_fields = fields_of(Kind.YES_NO, Kind.NUMBER)
        self._keep, self._skip = Matcher(settings.keep), Matcher(settings.skip)
        self._refunds = Matcher(settings.refunds)
        self._decimal = decimal_reader(settings.amount_scale)
        self._digits = {code.upper(): digits for code, digits in settings.minor_digits.items()}

    def apply(self, raw: RawEvents) -> Decoded:
        """Filter and parse the rows. One with several bad values is rejected for the first read."""
        self._filter(raw)
        time = self._time(raw)
        keyed = self._read_keyed(raw)
        amount = self._amount(raw, keyed.get("currency"))
        names, features = self._features(raw, amount)
        name_after_events(keyed, time, amount)
        columns: dict[str, Any] = {
            **_keys(keyed, raw.places),
            **{name: self._number(raw, name) for name in self._plain_fields},
        }
        events = EventBatch(
            **columns,
            **self._declared(keyed, len(raw)),
            time=time,
            amount=amount,
            remote=_remote(keyed.get("channel"), len(raw)),
            quiet=np.zeros(len(raw), np.bool_) if raw.quiet is None else raw.quiet,
            arrived=None,
            features=features,
            feature_names=names,
            partition=raw.places.partition,
            offset=raw.places.offset,
            text_row=np.arange(len(raw)),
            text=BatchText(keyed, raw.places, self._raw_details(raw)),
        )
        return raw.dropped.remove_from(events, raw.places)

    def raw_column(self, name: str, raw: RawEvents) -> RawColumn | None:
        """Return the raw values of the time or a text field, joining its parts if it has any."""
        parts = [raw.table[path] for path in self._parts[name] if path in raw.table]
        if len(self._parts[name]) > 1 and parts:
            return _joined(name, parts, raw.dropped)
        return parts[0] if parts else None

    def _filter(self, raw: RawEvents) -> None:
        for matches in self._keep.each(raw.table, len(raw)):
            raw.dropped.add(~matches, _FILTERED)
        for matches in self._skip.each(raw.table, len(raw)):
            raw.dropped.add(matches, _FILTERED)

    def _read_keyed(self, raw: RawEvents) -> dict[str, KeyedColumn]:
        columns = ((name, self.raw_column(name, raw)) for name in self._readers)
        keyed = {
            name: self._readers[name].read(column, raw.dropped)
            for name, column in columns
            if column
        }
        if "card" in keyed:
            self._strays.admit(keyed["card"], raw.places.offset)
        return keyed

    def _declared(self, keyed: dict[str, KeyedColumn], count: int) -> dict[str, Any]:
        return {
            "entities": _key_matrix(keyed, self._entities, count),
            "entity_names": tuple(self._settings.entities),
            "codes": _key_matrix(keyed, self._codes, count),
            "code_names": tuple(self._settings.codes),
            "detail_names": tuple(self._settings.details),
        }

    def _raw_details(self, raw: RawEvents) -> dict[str, list[RawColumn]]:
        """Collect each detail's parts. They are read only for the events that are shown."""
        return {
            name: [raw.table[path] for path in self._parts[name] if path in raw.table]
            for name in self._details
        }

    def _time(self, raw: RawEvents) -> Floats:
        column = self.raw_column("time", raw)
        time = self._times.read(column, raw.dropped) if column else np.full(len(raw), np.nan)
        if len(rows := np.isnan(time).nonzero()[0]):
            rows = rows[raw.dropped.kept(len(raw))[rows]]
            if len(rows) and not self._settings.is_mapped("time"):
                time[rows] = raw.arrival(rows)
            raw.dropped.add(rows[np.isnan(time[rows])], _NO_TIME)
        return time

    def _amount(self, raw: RawEvents, currency: KeyedColumn | None) -> Floats:
        settings = self._settings
        amount = self._money(raw, "amount")
        if settings.purchases == "negative":
            amount = 0.0 - amount
        if settings.refund_amount:
            refund = np.abs(self._money(raw, "refund_amount"))
            amount = np.where(np.isnan(refund), amount, np.nan_to_num(amount) - refund)
        if settings.amount_unit == "minor":
            codes = [value.text or "" for value in currency.values] if currency else [""]
            scales = np.array([10.0 ** self._digits.get(c, minor_digits(c)) for c in codes])
            amount /= scales[currency.codes] if currency else scales[0]
        for matches in self._refunds.each(raw.table, len(raw)):
            amount[matches] = 0.0 - np.abs(amount[matches])
        return amount

    def _money(self, raw: RawEvents, name: str) -> Floats:
        if column := raw.table.get(getattr(self._settings, name)):
            return read_numbers(column, name, "bad_amount", raw.dropped, parse=self._decimal)
        return np.full(len(raw), np.nan)

    def _features(self, raw: RawEvents, amount: Floats) -> tuple[tuple[str, ...], Floats]:
        columns = raw.features
        if (listed := self._settings.features) is not None:
            columns = {path: raw.table.get(path) or RawColumn.absent(len(raw)) for path in listed}
        features = read_features(columns, len(raw), raw.dropped)
        if len(rows := np.isnan(amount).nonzero()[0]):
            raw.dropped.add(rows[np.isnan(features[rows]).all(axis=1)], _NO_AMOUNT)
        return tuple(columns), features

    def _number(self, raw: RawEvents, name: str) -> Floats:
        """Read a field of the kind `NUMBER` or `YES_NO`."""
        if not (column := raw.table.get(getattr(self._settings, name))):
            return np.full(len(raw), np.nan)
        if name in self._yes_no:
            return self._yes_no[name].read(column, raw.dropped)
        limit = FIELDS[name].limit or LARGEST
        return read_numbers(column, name, f"bad_{name}", raw.dropped, limit=limit)


def _keys(keyed: dict[str, KeyedColumn], places: Places) -> dict[str, Keys]:
    """Give each text field its keys. An event without an id gets one from its place."""
    count = len(places.offset)
    keys = {n: keyed[n].keys if n in keyed else np.zeros(count, np.uint64) for n in KEYED_FIELDS}
    if not keys["id"].all():
        made_up = hash_places(places.origin, places.offset, places.index)
        keys["id"] = np.where(keys["id"], keys["id"], made_up)
    return keys


def _key_matrix(keyed: dict[str, KeyedColumn], names: tuple[str, ...], count: int) -> Keys:
    matrix = np.zeros((count, len(names)), np.uint64)
    for at, name in enumerate(names):
        if name in keyed:
            matrix[:, at] = keyed[name].keys
    return matrix


def _remote(channel: KeyedColumn | None, count: int) -> Bools:
    if channel is None:
        return np.zeros(count, np.bool_)
    remote = [is_remote(value.text or "") for value in channel.values]
    return np.array(remote, np.bool_)[channel.codes]


def _joined(name: str, parts: list[RawColumn], dropped: DroppedRows) -> RawColumn:
    separator = " " if name == "time" else ":"
    text_of = declared_text if table_of(name) else as_text
    joined: list[str | None] = []
    for row, values in enumerate(zip(*(part.tolist() for part in parts), strict=True)):
        try:
            texts = [text_of(name, spelled(value)) for value in values]
        except Reject as error:
            dropped.by_row.setdefault(row, error)
            texts = []
        joined.append(separator.join(texts) if any(texts) else None)
    return RawColumn.of(joined)
