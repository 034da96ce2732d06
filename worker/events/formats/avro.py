"""Avro, by one writer's schema."""

import json
from collections.abc import Sequence
from io import BytesIO
from itertools import repeat
from typing import Any

import numpy as np
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from fastavro import parse_schema, schemaless_reader
from fastavro.schema import SchemaParseException, UnknownType

from worker.events.formats import Message
from worker.events.formats.registry import referenced
from worker.events.layout import Layout
from worker.events.outcomes import Sieve, Unusable

# fastavro recurses on the C stack without a check, and each level can take as little as a byte.
_LARGEST_RECURSIVE = 4096

_NOT_AVRO = Unusable("not_avro", "The record doesn't fit its Avro schema.")
_BAD_SCHEMA = Unusable("unknown_schema", "The record's Avro schema can't be parsed.")
_MAY_BE_DEEP = Unusable(
    "too_deep", f"The record has a recursive schema and is over {_LARGEST_RECURSIVE:,} bytes."
)


class Avro:
    def __init__(self, schema: Schema, client: SchemaRegistryClient, layout: Layout) -> None:
        self._layout = layout
        named: dict[str, Any] = {}
        try:
            self._schema = _parse(schema, client, named, set())
        except (SchemaParseException, UnknownType, ValueError):
            raise _BAD_SCHEMA from None
        self._recursive = _is_recursive(self._schema, named, ())

    def read(
        self, values: list[bytes | None], messages: Sequence[Message], sieve: Sieve
    ) -> list[Any]:
        if self._recursive:
            deep = [len(value or b"") > _LARGEST_RECURSIVE for value in values]
            sieve.drop(np.array(deep, np.bool_), _MAY_BE_DEEP)
            values = [b"" if too_deep else it for it, too_deep in zip(values, deep, strict=True)]
        parsed: list[Any] = []
        parsing = map(schemaless_reader, map(BytesIO, values), repeat(self._schema))  # type: ignore[arg-type]
        while len(parsed) < len(values):
            try:
                parsed.extend(parsing)
            except Exception:  # fastavro has no error class for bad data.
                sieve.drop_row(len(parsed), _NOT_AVRO)
                parsed.append(None)
        return self._layout.convert(parsed, sieve)


def _parse(
    schema: Schema, client: SchemaRegistryClient, named: dict[str, Any], seen: set[str | None]
) -> Any:
    for reference in schema.references or ():
        if reference.name not in seen:
            seen.add(reference.name)
            _parse(referenced(client, reference), client, named, seen)
    return parse_schema(json.loads(schema.schema_str or ""), named)


def _is_recursive(schema: Any, named: dict[str, Any], within: tuple[str, ...]) -> bool:
    if isinstance(schema, str):
        return schema in within or (schema in named and _is_recursive(named[schema], named, within))
    if isinstance(schema, list):
        return any(_is_recursive(choice, named, within) for choice in schema)
    if "fields" in schema:
        within = (*within, schema["name"])
    inner = [it["type"] for it in schema.get("fields", ())]
    inner += [schema[key] for key in ("items", "values") if key in schema]
    return _is_recursive(inner, named, within)
