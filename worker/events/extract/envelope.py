"""Find the events in each record: the record itself, a list in it, or a Debezium change."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from worker.arrays import Bools, Floats, Ints
from worker.events.extract.connect import SCHEMA, ConnectSchemas
from worker.events.extract.paths import list_steps, routes
from worker.events.extract.raw_columns import RawColumn, Table
from worker.events.extract.schema import NOT_AN_OBJECT, RecordSchema
from worker.events.limits import MAX_EVENTS, TOO_MANY_EVENTS
from worker.events.mapping.custom_features import (
    FEATURE_PREFIX,
    OPEN_FEATURES,
    OpenFeatures,
    declared_members,
    member,
)
from worker.events.mapping.lookup import Lookup
from worker.events.mapping.mapper import RawEvents
from worker.events.mapping.spellings import as_text
from worker.events.rejections import DroppedRows, Places, Reject, Skip
from worker.events.scan.scanner import Columns, Scanned, completed
from worker.settings.input import InputSettings

OPERATION = "$.op"

_SCANNED = object()
"""Stands for an event whose values are already in columns."""
_CREATED, _SNAPSHOT = "c", "r"
_SKIPPED_OPERATIONS = {
    "u": Skip("update"),
    "d": Skip("delete"),
    "t": Skip("delete"),
    "m": Skip("no_events"),
}
_NO_OPERATION = Reject("no_event", "The record has no Debezium op: check input.envelope.")
_NO_EVENTS = Skip("no_events")
_NOTHING_THERE = Reject("no_event", "The record has nothing at input.events.")


class Envelope:
    """Turns records, parsed with `self.record_schema`, into columns of raw events.

    It reads the paths in the settings, and the `extra` ones.
    """

    def __init__(
        self, settings: InputSettings, extra: tuple[str, ...] = (), *, sparse: bool = False
    ) -> None:
        self._changes = _DebeziumChanges() if settings.envelope else None
        self._open = OpenFeatures() if settings.features is None and not self._changes else None
        paths = (*settings.paths(), *extra, *([OPERATION] if self._changes else []))
        self._members = declared_members(settings) if self._open else {}
        if any(it.startswith(FEATURE_PREFIX) for it in paths if it not in self._members):
            self._members = {}  # Another path leads into the object, so it is not read whole.
        self._routes = {it: routes(it, settings) for it in paths if it not in self._members}
        every = [route for choices in self._routes.values() for route in choices]
        outer = [steps for from_top, steps in every if from_top]
        inner = [steps for from_top, steps in every if not from_top]
        self._list = list_steps(settings) if settings.events or settings.function else None
        self._schemas = ConnectSchemas(settings)
        # A Connect schema is most of its record and seldom changes, so it is parsed only when new.
        unmapped = self._list != () and all(
            steps[:1] != SCHEMA for steps in (*outer, self._list or ())
        )
        self._unparsed = SCHEMA if unmapped and self._schemas.may_apply else ()
        features = [(OPEN_FEATURES,)] if self._open else []
        if self._list is None:
            self.record_schema = self._event = RecordSchema(
                outer + features, sparse=sparse, unparsed=self._unparsed
            )
        else:
            self._event = RecordSchema(inner + features, sparse=sparse)
            self.record_schema = RecordSchema(
                outer, (self._list, self._event), sparse=sparse, unparsed=self._unparsed
            )

    def to_events(
        self,
        chunks: Iterable[list[Any]],
        places: Places,
        dropped: DroppedRows,
        arrival: Callable[[Ints], Floats],
        scanned: Scanned | None = None,
    ) -> RawEvents:
        """Extract one row per event. A rejected or skipped record, which is None, keeps one row.

        `chunks` holds in order the records that `scanned` left, or else all of them. Each chunk can
        be freed as soon as it has been read.
        """
        scanned = scanned or Scanned.nothing(len(places.offset))
        schemas: list[Any] = []
        if self._unparsed:
            chunks = self._without_schemas(chunks, schemas)
        if self._list is None:
            owner, parsed = None, self._event.columns(chunks)
            inner = outer = completed(scanned.outer, scanned.count, scanned.left, parsed)
        else:
            records = list(chain.from_iterable(chunks))
            inner, owner, places, dropped = self._events(records, scanned, places, dropped)
            parsed = self.record_schema.columns([records]) if self._list else {}
            outer = _taken(completed(scanned.outer, scanned.count, scanned.left, parsed), owner)
        if any(schemas):
            schemas = scanned.in_place(schemas, None)
            of_rows = schemas if owner is None else [schemas[at] for at in owner]
            self._schemas.convert(of_rows, (inner, outer))
        at = arrival if owner is None else lambda rows: arrival(owner[rows])
        raw = RawEvents(self._table(inner, outer), places, dropped, at)
        self._add_features(raw, inner.get((OPEN_FEATURES,)))
        if self._changes:
            raw.quiet = self._changes.keep_inserts(raw.table, len(raw), dropped)
        return raw

    def _without_schemas(
        self, chunks: Iterable[list[Any]], schemas: list[Any]
    ) -> Iterator[list[Any]]:
        for chunk in chunks:
            schemas += self.record_schema.detach(chunk, SCHEMA)
            yield chunk

    def _events(
        self, records: list[Any], scanned: Scanned, places: Places, dropped: DroppedRows
    ) -> tuple[Columns, Ints | None, Places, DroppedRows]:
        """Make columns of the events within the records. The rest is as `_flatten` returns it."""
        if not records:
            return scanned.inner, None, places, dropped
        contents = scanned.in_place(self.record_schema.detach(records, self._list or ()), _SCANNED)
        events, owner, places, dropped = _flatten(contents, places, dropped)
        if len(records) == scanned.count:
            return self._event.columns([events]), owner, places, dropped
        rows = scanned.left if owner is None else np.isin(owner, scanned.left).nonzero()[0]
        parsed = self._event.columns([[events[row] for row in rows.tolist()]])
        inner = completed(_taken(scanned.inner, owner), len(events), rows, parsed)
        return inner, owner, places, dropped

    def _table(self, *found: Columns) -> Table:
        """Build one column per path, taking each row's value from the first route that has one."""
        table = {}
        for path, choices in self._routes.items():
            if columns := [found[top][steps] for top, steps in choices if steps in found[top]]:
                table[path] = reduce(RawColumn.otherwise, columns)
        return table

    def _add_features(self, raw: RawEvents, objects: RawColumn | None) -> None:
        if self._open and objects:
            raw.features = self._open.columns(objects, raw.dropped)
            for path, steps in self._members.items():
                raw.table[path] = reduce(member, steps, objects)
                raw.features.pop(steps[0], None)


def _taken(columns: Columns, rows: Ints | None) -> Columns:
    return columns if rows is None else {steps: it.take(rows) for steps, it in columns.items()}


class _DebeziumChanges:
    """Filters Debezium change events by their `op` field."""

    def __init__(self) -> None:
        self._operations = Lookup(lambda value: as_text("op", value))

    def keep_inserts(self, table: Table, count: int, dropped: DroppedRows) -> Bools:
        """Drop all but inserts and snapshot reads. Returns the latter, which raise no alerts."""
        codes, operations = self._operations(
            table.get(OPERATION) or RawColumn.absent(count), dropped
        )
        known = (_CREATED, _SNAPSHOT, *_SKIPPED_OPERATIONS)
        dropped.add(
            np.array([it not in known for it in operations], np.bool_)[codes], _NO_OPERATION
        )
        for operation, skip in _SKIPPED_OPERATIONS.items():
            if operation in operations:
                dropped.add(codes == operations.index(operation), skip)
        return np.array([it == _SNAPSHOT for it in operations], np.bool_)[codes]


def _flatten(
    contents: list[Any], places: Places, dropped: DroppedRows
) -> tuple[list[Any], Ints | None, Places, DroppedRows]:
    """Flatten each record's list of events to one row per event.

    Returns the events, the index of each one's record (None if no record holds a list), and
    `places` and `dropped` renumbered to match.
    """
    if not {list, type(None)} & set(map(type, contents)):
        return contents, None, places, dropped
    lists = [it if type(it) is list else [it] for it in contents]
    sizes = np.fromiter(map(len, lists), np.int64, len(lists))
    for row in ((sizes == 0) | (sizes > MAX_EVENTS)).nonzero()[0].tolist():
        dropped.by_row.setdefault(row, TOO_MANY_EVENTS if lists[row] else _NO_EVENTS)
        lists[row], sizes[row] = [None], 1
    events = [event for listed in lists for event in listed]
    owner, first = np.repeat(np.arange(len(lists)), sizes), sizes.cumsum() - sizes
    dropped_events = DroppedRows({int(first[row]): why for row, why in dropped.by_row.items()})
    for row in [row for row, event in enumerate(events) if event is None]:
        missing = contents[owner[row]] is None
        dropped_events.by_row.setdefault(row, _NOTHING_THERE if missing else NOT_AN_OBJECT)
    index = np.arange(len(events)) - first[owner]
    places = Places(places.partition[owner], places.offset[owner], index, places.origin[owner])
    return events, owner, places, dropped_events
