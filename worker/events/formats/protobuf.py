"""Decode Protobuf records with their writer's schema. No generated code is needed."""

import base64
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC
from importlib import import_module
from operator import attrgetter
from typing import Any

# Importing this puts Confluent's own types in the default pool.
import confluent_kafka.schema_registry.protobuf  # noqa: F401
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from worker.errors import SetupError
from worker.events.extract.schema import Node, RecordSchema
from worker.events.formats.interface import Message
from worker.events.formats.schemas import Schema, Schemas
from worker.events.rejections import DroppedRows, Reject

_GOOGLE_FILE = re.compile(r"(google/(?:protobuf|type|api|rpc)/\w+)\.proto")

_NOT_PROTOBUF = Reject("not_protobuf", "The record doesn't fit its Protobuf schema.")
_BAD_SCHEMA = Reject("unknown_schema", "The record's Protobuf schema can't be loaded.")


class Protobuf:
    """Reads the records of one Protobuf schema, which may define several message types."""

    def __init__(self, schema: Schema, schemas: Schemas, record_schema: RecordSchema) -> None:
        self._root = record_schema.root.event or record_schema.root
        pool = descriptor_pool.DescriptorPool()
        try:
            file = _add_file(pool, "record.proto", schema, schemas)
        except (TypeError, KeyError, RecursionError):
            raise _BAD_SCHEMA from None
        package = f"{file.package}." if file.package else ""
        self._classes = {
            prefix: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
            for prefix, name in _types_by_prefix(file.message_type, package, ()).items()
        }

    def read(
        self, values: list[bytes | None], messages: Sequence[Message], dropped: DroppedRows
    ) -> list[Any]:
        groups: dict[Any, dict[int, Any]] = defaultdict(dict)
        for row, value in enumerate(values):
            try:
                size = _prefix_size(value) if value and value[0] else 1
                kind = self._classes[value[:size]]  # type: ignore[index]
                groups[kind][row] = kind.FromString(value[size:])  # type: ignore[index]
            except (DecodeError, KeyError):
                dropped.add_row(row, _NOT_PROTOBUF)
        records: list[Any] = [None] * len(values)
        for kind, parsed in groups.items():
            structs = _structs(self._root, kind.DESCRIPTOR, list(parsed.values()))
            for row, record in zip(parsed, structs, strict=True):
                records[row] = record
        return records


def _add_file(pool: Any, name: str, schema: Schema | None, schemas: Schemas) -> Any:
    """Add a file to the pool, after those that it imports. With no schema it is a built-in one."""
    file = _file_descriptor(schema) if schema else _built_in(name)
    references = {it.name: it for it in (schema and schema.references) or ()}
    for imported in file.dependency:
        if _has_file(pool, imported):
            continue
        # Prefer the runtime's own well-known files: the writer's may be of another version.
        reference = None if imported.startswith("google/protobuf/") else references.get(imported)
        referenced = schemas.referenced(reference, schema) if schema and reference else None
        _add_file(pool, imported, referenced, schemas)
    file.name = name
    pool.Add(file)
    return file


def _has_file(pool: Any, name: str) -> bool:
    with suppress(KeyError):
        return bool(pool.FindFileByName(name))
    return False


def _file_descriptor(schema: Schema) -> FileDescriptorProto:
    try:
        return FileDescriptorProto.FromString(base64.b64decode(schema.text, validate=True))
    except (ValueError, DecodeError):
        raise SetupError("The registry must serve Protobuf with format=serialized.") from None


def _built_in(name: str) -> FileDescriptorProto:
    """Load a well-known file, which a registry leaves out of references. Raises `KeyError`."""
    if google_file := _GOOGLE_FILE.fullmatch(name):
        with suppress(ImportError):  # Importing its module puts a file in the default pool.
            import_module(google_file[1].replace("/", ".") + "_pb2")
    file = FileDescriptorProto()
    descriptor_pool.Default().FindFileByName(name).CopyToProto(file)
    return file


def _types_by_prefix(types: Any, scope: str, parents: tuple[int, ...]) -> dict[bytes, str]:
    """Map each message-index prefix to its message type's name.

    After the schema id, Confluent's wire format gives the type's path through the nested types, as
    zigzag varints: the path's length, then each index. A single 0 stands for the first type.
    """
    names = {}
    for index, it in enumerate(types):
        path = (*parents, index)
        names[b"".join(map(_zigzag, (len(path), *path)))] = scope + it.name
        names |= _types_by_prefix(it.nested_type, f"{scope}{it.name}.", path)
    return names | ({b"\0": scope + types[0].name} if types and not parents else {})


def _zigzag(number: int) -> bytes:
    return bytes([2 * number] if number < 64 else [2 * number & 127 | 128, number >> 6])


def _prefix_size(value: bytes) -> int:
    """The bytes in the message-index prefix that starts `value`, or 0 if it is cut short."""
    ends = [at for at, byte in enumerate(value[:64], 1) if byte < 128]
    return ends[value[0] // 2] if value[0] // 2 < len(ends) else 0


def _structs(node: Node, descriptor: Any, messages: list[Any]) -> list[Any]:
    """A struct for each message, built a field at a time."""
    if not node.children:
        return list(map(_to_dict, messages))
    fields = descriptor.fields_by_name
    columns = (
        _column(child, fields[name], messages) if name in fields else [None] * len(messages)
        for name, child in node.children.items()
    )
    return list(map(node.type, *columns))


def _column(node: Node, field: Any, messages: list[Any]) -> list[Any]:
    """Read one field from every message.

    A scalar that is not on the wire reads as its default, or as None if the field tracks presence.
    """
    values = list(map(attrgetter(field.name), messages))
    inner, target = field.message_type, node.event or node
    ordinary = inner and not inner.GetOptions().map_entry and inner.name != "Struct"
    if ordinary and node.event and field.is_repeated:
        events = iter(_structs(target, inner, [event for listed in values for event in listed]))
        values = [[next(events) for _ in range(len(listed))] for listed in values]
    elif ordinary and target.children and not field.is_repeated:
        values = _structs(target, inner, values)
    elif inner or field.enum_type or field.is_repeated or target.children:
        values = [node.project(_field_value(field, value)) for value in values]
    if field.has_presence:
        pairs = zip(values, messages, strict=True)
        return [value if message.HasField(field.name) else None for value, message in pairs]
    return values


def _field_value(field: Any, value: Any) -> Any:
    inner = field.message_type
    if inner and inner.GetOptions().map_entry:
        return {str(key): _one_value(inner.fields_by_name["value"], value[key]) for key in value}
    return (
        [_one_value(field, it) for it in value] if field.is_repeated else _one_value(field, value)
    )


def _one_value(field: Any, value: Any) -> Any:
    """Convert one value to plain Python: an enum to its name, a well-known type to its value."""
    if field.enum_type:
        named = field.enum_type.values_by_number.get(value)
        return named.name if named else value
    if not (inner := field.message_type):
        return value
    try:
        if inner.full_name == "google.protobuf.Timestamp":
            return value.ToDatetime(UTC)
        if inner.full_name == "google.protobuf.Struct":
            return json_format.MessageToDict(value)
    except (ValueError, OverflowError, json_format.Error):
        return float("inf")
    if inner.full_name == "google.type.Money":
        return (value.units * 10**9 + value.nanos) / 10**9
    if inner.full_name == "confluent.type.Decimal":
        return {"scale": value.scale, "value": value.value or b"\0"}
    if inner.full_name.startswith("google.") and list(inner.fields_by_name) == ["value"]:
        return value.value
    return _to_dict(value)


def _to_dict(message: Any) -> dict[str, Any]:
    fields = message.DESCRIPTOR.fields
    present = (it for it in fields if not it.has_presence or message.HasField(it.name))
    return {it.name: _field_value(it, getattr(message, it.name)) for it in present}
