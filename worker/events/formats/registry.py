"""Decode records that carry a Schema Registry id, in a prefix or a header, as Confluent's do."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import monotonic
from typing import Any
from uuid import UUID

from worker.events.extract.schema import RecordSchema
from worker.events.formats.interface import TOMBSTONE, Format, Message, RegistryBusy
from worker.events.formats.json import PlainJson
from worker.events.formats.registry_client import extra_installed
from worker.events.formats.schemas import Schema, Schemas
from worker.events.rejections import DroppedRows, Reject
from worker.settings.input import InputSettings

_HEADER = "__value_schema_id"
_ID_SIZES = {0: 5, 1: 17}  # A first byte of 0 comes before a number, and of 1 before a GUID.
_SCHEMA_TYPES = {"avro": "AVRO", "protobuf": "PROTOBUF", "json-schema": "JSON"}
_MAX_CACHED = 1000
_FAULT_CACHE_S = 10.0
"""How long a failed look-up is cached. A newly registered schema's records may fail this long."""
_FETCH_BUDGET_S = 5.0

_UNFRAMED = Reject("not_framed", "The record names no schema: check input.format.")


class RegistryFormat:
    """Reads each record by its writer's schema, so that schemas may evolve freely."""

    def __init__(self, settings: InputSettings, record_schema: RecordSchema) -> None:
        self._format, self._schemas = settings.format, Schemas(settings)
        self._readers: dict[bytes, Format] = {}
        self._faults: dict[bytes, Reject] = {}
        self._faults_since = 0.0
        self._interrupted = False
        self._make_reader: Callable[[Schema], Format] = lambda schema: PlainJson(record_schema)
        with extra_installed(self._format):
            if self._format == "avro":
                from worker.events.formats.avro import Avro

                self._make_reader = lambda schema: Avro(schema, self._schemas, record_schema)
            elif self._format == "protobuf":
                from worker.events.formats.protobuf import Protobuf

                self._make_reader = lambda schema: Protobuf(schema, self._schemas, record_schema)

    def read(
        self, values: list[bytes | None], messages: Sequence[Message], dropped: DroppedRows
    ) -> list[Any]:
        groups = _by_schema(values, messages, dropped)
        self._load(groups, messages[0].topic() if messages else None)
        records: list[Any] = [None] * len(values)
        for schema_id, (rows, payloads) in groups.items():
            if fault := self._faults.get(schema_id):
                for row in rows:
                    dropped.add_row(row, fault)
                continue
            read = self._readers[schema_id].read(payloads, (), failed := DroppedRows())
            for at, why in failed.by_row.items():
                dropped.add_row(rows[at], why)
            if len(rows) == len(values):
                return read
            for row, record in zip(rows, read, strict=True):
                records[row] = record
        return records

    def _load(self, schema_ids: Iterable[bytes], topic: str | None) -> None:
        """Cache a reader for each schema id, or the reason why its records are rejected.

        Raises `RegistryBusy` rather than start another request after `_FETCH_BUDGET_S`.
        """
        start = monotonic()
        # Expiring between the calls for one batch could keep that batch from ever finishing.
        if not self._interrupted:
            self._expire_caches(start)
        self._interrupted = True
        for schema_id in schema_ids:
            if schema_id in self._readers or schema_id in self._faults:
                continue
            if monotonic() - start > _FETCH_BUDGET_S:
                raise RegistryBusy("The Schema Registry is slow to give this batch's schemas.")
            try:
                self._readers[schema_id] = self._make_reader(self._fetch(schema_id, topic))
            except Reject as fault:
                self._faults[schema_id] = fault.with_traceback(None)
        self._interrupted = False

    def _expire_caches(self, now: float) -> None:
        if len(self._readers) > _MAX_CACHED:
            self._readers.clear()
        if not 0 < len(self._faults) <= _MAX_CACHED or now - self._faults_since > _FAULT_CACHE_S:
            self._faults, self._faults_since = {}, now

    def _fetch(self, schema_id: bytes, topic: str | None) -> Schema:
        if len(schema_id) != _ID_SIZES.get(schema_id[0] if schema_id else -1):
            raise _UNFRAMED
        if schema_id[0]:
            schema = self._schemas.by_guid(UUID(bytes=schema_id[1:]))
        else:
            schema = self._schemas.by_id(int.from_bytes(schema_id[1:]), topic)
        if (schema.kind or "AVRO") != _SCHEMA_TYPES[self._format]:
            raise Reject("wrong_format", f"The record's schema is not {self._format}.")
        return schema


def _by_schema(
    values: list[bytes | None], messages: Sequence[Message], dropped: DroppedRows
) -> Mapping[bytes, tuple[Sequence[int], list[bytes | None]]]:
    """Group the records by schema id. Each group is its rows and their payloads without the id."""
    headers = [message.headers() for message in messages]
    if any(headers):
        frames = (dict(it or ()).get(_HEADER) or b"" for it in headers)
        pairs = zip(frames, values, strict=True)
        values = [None if value is None else frame + value for frame, value in pairs]
    numbers = {value and value[:5] for value in values}
    if len(numbers) == 1 and (number := numbers.pop()) and number[0] == 0:
        return {number: (range(len(values)), [value and value[5:] for value in values])}
    groups: dict[bytes, tuple[list[int], list[bytes | None]]] = defaultdict(lambda: ([], []))
    for row, value in enumerate(values):
        if value is None:
            dropped.add_row(row, TOMBSTONE)
            continue
        size = _ID_SIZES.get(value[0], 1) if value else 0
        rows, payloads = groups[value[:size]]
        rows.append(row)
        payloads.append(value[size:])
    return groups
