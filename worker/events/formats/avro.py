"""Decode Avro records with their writer's schema."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from itertools import repeat
from typing import Any

import numpy as np
from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException, UnknownType

from worker.events.extract.schema import RecordSchema
from worker.events.formats.interface import Message
from worker.events.formats.schemas import Schema, Schemas
from worker.events.rejections import DroppedRows, Reject

# fastavro recurses on the C stack without a check, and a level of nesting can be one byte long.
_LARGEST_RECURSIVE = 4096
_DECIMAL_DIGITS = 38
_LENIENT = "lenient-"

_NOT_AVRO = Reject("not_avro", "The record doesn't fit its Avro schema.")
_BAD_SCHEMA = Reject("unknown_schema", "The record's Avro schema can't be parsed.")
_MAY_BE_DEEP = Reject(
    "too_deep", f"The record has a recursive schema and is over {_LARGEST_RECURSIVE:,} bytes."
)


# Like Java's reader, accept strings that are not UTF-8. Escapes keep different ids different.
_read = partial(schemaless_reader, handle_unicode_errors="backslashreplace")


def _read_leniently(convert: Callable[..., Any], raw: Any, writer: Any, reader: Any) -> Any:
    """Convert a logical type without raising, so that a bad value matters only if it is mapped."""
    try:
        return convert(raw, writer, reader)
    except (ArithmeticError, ValueError, TypeError):
        return math.inf if isinstance(raw, int) else raw  # A bare number would pass for an epoch.


# The lenient readers get new names, so that other users of fastavro in this process see no change.
LOGICAL_READERS.update(
    {
        name.replace("-", f"-{_LENIENT}", 1): partial(_read_leniently, convert)
        for name, convert in LOGICAL_READERS.items()
    }
)


class Avro:
    """Reads the records of one Avro schema."""

    def __init__(self, schema: Schema, schemas: Schemas, record_schema: RecordSchema) -> None:
        self._record_schema = record_schema
        named: dict[str, Any] = {}
        try:
            self._schema = _parse(schema, schemas, named, set())
            self._recursive = _is_recursive(self._schema, named, ())
        except (SchemaParseException, UnknownType, ValueError, KeyError, TypeError, RecursionError):
            raise _BAD_SCHEMA from None
        # A topic of several types has a union of names, which fastavro resolves only in a record.
        self._wrapped = not isinstance(self._schema, dict)
        if self._wrapped:
            field = {"name": "value", "type": json.loads(schema.text, object_hook=_for_reading)}
            self._schema = parse_schema({"type": "record", "name": "_", "fields": [field]}, named)

    def read(
        self, values: list[bytes | None], messages: Sequence[Message], dropped: DroppedRows
    ) -> list[Any]:
        if self._recursive:
            deep = [len(value or b"") > _LARGEST_RECURSIVE for value in values]
            dropped.add(np.array(deep, np.bool_), _MAY_BE_DEEP)
            values = [b"" if too_deep else it for it, too_deep in zip(values, deep, strict=True)]
        parsed: list[Any] = []
        parsing = map(_read, map(BytesIO, values), repeat(self._schema))  # type: ignore[arg-type]
        while len(parsed) < len(values):
            try:
                parsed.extend(parsing)
            except Exception:  # fastavro has no error class for bad data.
                dropped.add_row(len(parsed), _NOT_AVRO)
                parsed.append(None)
        if self._wrapped:
            parsed = [it and it["value"] for it in parsed]
        return self._record_schema.convert(parsed, dropped)


def _parse(schema: Schema, schemas: Schemas, named: dict[str, Any], seen: set[str]) -> Any:
    """Parse a schema after the schemas that it references, collecting their types in `named`."""
    for reference in schema.references or ():
        if reference.name not in seen:
            seen.add(reference.name)
            _parse(schemas.referenced(reference, schema), schemas, named, seen)
    return parse_schema(json.loads(schema.text, object_hook=_for_reading), named)


def _for_reading(part: dict[str, Any]) -> dict[str, Any]:
    """Adapt one JSON object of a schema: lenient logical types, and no defaults or aliases.

    Reading needs neither of those, and fastavro might refuse them.
    """
    part = {key: it for key, it in part.items() if key not in ("default", "aliases")}
    if "logicalType" in part:
        # fastavro rounds a decimal to its stated precision, where Java reads every digit.
        part |= {"logicalType": f"{_LENIENT}{part['logicalType']}", "precision": _DECIMAL_DIGITS}
    return part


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
