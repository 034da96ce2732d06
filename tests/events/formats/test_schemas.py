"""Schemas that a registry holds and Java reads, though the Python libraries need help with them."""

import base64
import json
import math

import pytest
from google.api import field_behavior_pb2
from google.protobuf import descriptor_pb2, text_format

from tests.events.decoding import NOON, causes, decoder_for, feed, rows
from tests.events.registry import avro_bytes, avro_record, proto_message

LARGEST = 2**63 - 1
# The files that Confluent's registry knows, and so leaves out of a schema's references.
BUILT_IN = {
    "confluent": "meta",
    "confluent/type": "decimal variant",
    "google/type": "calendar_period color date datetime dayofweek decimal expr fraction interval "
    "latlng money month phone_number postal_address quaternion timeofday",
    "google/protobuf": "any api descriptor duration empty field_mask source_context struct "
    "timestamp type wrappers",
}


def reader(registry, form="avro", **mapping):
    return decoder_for(format=form, registry_url=registry.url, **mapping)


def add_file(registry, number, file, **more):
    """Registers a FileDescriptorProto without building it, which would import its built-ins."""
    text = base64.b64encode(file.SerializeToString()).decode()
    return registry.add(number, text, "PROTOBUF", **more)


def proto_file(imports, message):
    text = " ".join(['syntax: "proto3"', *(f'dependency: "{it}"' for it in imports), message])
    return text_format.Parse(text, descriptor_pb2.FileDescriptorProto())


def test_a_protobuf_schema_may_import_every_built_in_file(registry):
    imports = [f"{at}/{name}.proto" for at, names in BUILT_IN.items() for name in names.split()]
    file = proto_file(imports, proto_message("P", amount=".google.type.Decimal"))
    value = add_file(registry, 1, file) + b"\0" + b"\n\x07\n\x0512.50"
    assert feed(reader(registry, "protobuf"), [value]).events.amount.tolist() == [12.5]


@pytest.mark.parametrize("name", ["google/api/field_behavior.proto", "google/acme/marks.proto"])
def test_one_of_googles_files_may_come_by_reference(registry, name):
    marks = descriptor_pb2.FileDescriptorProto.FromString(
        field_behavior_pb2.DESCRIPTOR.serialized_pb
    )
    marks.message_type.add(name="OnlyInTheWritersCopy")
    add_file(registry, 1, marks, subject=name)
    message = proto_message("P", amount="int32", mark=".google.api.OnlyInTheWritersCopy")
    reference = {"name": name, "subject": name, "version": 1}
    frame = add_file(registry, 2, proto_file([name], message), references=[reference])
    assert feed(reader(registry, "protobuf"), [frame + b"\0\x08\x07"]).events.amount.tolist() == [7]


@pytest.mark.parametrize("name", ["google/type/nothing.proto", "os.proto"])
def test_an_import_that_is_nowhere_rejects_only_that_schemas_records(registry, name):
    message = proto_message("P", amount="int32")
    frames = (
        add_file(registry, 1, proto_file([name], message)),
        add_file(registry, 2, proto_file([], message)),
    )
    decoded = feed(reader(registry, "protobuf"), [it + b"\0\x08\x07" for it in frames])
    assert (causes(decoded), len(decoded.events)) == ([(0, "unknown_schema")], 1)


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def record_with(registry, field, kind, raw, **more):
    """A payment with one more field, whose raw value is written whatever its logical type."""
    schema = avro_record("P", amount="double") if field != "amount" else avro_record("P")
    stated = {"name": field, "type": kind, **more}
    bare = {"name": field, "type": kind["type"] if "logicalType" in kind else kind}
    frame = registry.add(1, json.dumps(schema | {"fields": [*schema["fields"], stated]}))
    bare["type"] = "bytes" if isinstance(raw, bytes) else bare["type"]
    written = schema | {"fields": [*schema["fields"], bare]}
    return frame + avro_bytes(written, {"amount": 3, field: raw})


@pytest.mark.parametrize(
    ("kind", "raw", "default"),
    [
        ("string", "a", None),
        ("long", 1, "none"),
        (["string", "long"], 1, None),
        ({"type": "array", "items": "int"}, [], None),
        ({"type": "enum", "name": "E", "symbols": ["A"]}, "A", 0),
    ],
)
def test_an_invalid_avro_default_is_ignored(registry, kind, raw, default):
    value = record_with(registry, "note", kind, raw, default=default)
    assert feed(reader(registry), [value]).events.amount.tolist() == [3]


@pytest.mark.parametrize(
    ("kind", "raw"),
    [
        (logical("long", "timestamp-millis"), LARGEST),
        (logical("long", "timestamp-micros"), -LARGEST),
        (logical("long", "local-timestamp-millis"), LARGEST),
        (logical("int", "date"), 2**31 - 1),
        (logical("int", "time-millis"), 86_400_000),
        (logical("long", "time-micros"), -1),
        (logical("string", "uuid"), ""),
        (logical("bytes", "decimal", precision=1, scale=2), b"\1"),
        (logical("bytes", "decimal", scale="2"), b"\1"),
        ("string", b"caf\xe9"),
    ],
)
def test_an_unmapped_avro_field_rejects_no_record(registry, kind, raw):
    value = record_with(registry, "valid_until", kind, raw)
    assert feed(reader(registry), [value]).events.amount.tolist() == [3]


@pytest.mark.parametrize("unit", ["timestamp-millis", "timestamp-micros"])
def test_a_mapped_time_beyond_the_calendar_is_rejected_as_a_time(registry, unit):
    value = record_with(registry, "time", logical("long", unit), LARGEST)
    assert causes(feed(reader(registry), [value])) == [(0, "bad_time")]


@pytest.mark.parametrize(("raw", "read"), [("", "0-0"), ("tx-1", "tx-1")])
def test_a_mapped_uuid_that_is_none_is_read_as_text(registry, raw, read):
    value = record_with(registry, "id", logical("string", "uuid"), raw)
    assert rows(feed(reader(registry), [value]).events) == [{"id": read, "time": NOON, "amount": 3}]


def test_a_decimal_with_more_digits_than_its_schema_states_is_not_rounded(registry):
    kind = logical("bytes", "decimal", precision=4, scale=2)
    value = record_with(registry, "amount", kind, (1234567).to_bytes(3))
    assert math.isclose(feed(reader(registry), [value]).events.amount[0], 12345.67)


def test_a_topic_of_several_avro_types_is_read(registry):
    types = [avro_record("Refund", note="string"), avro_record("Payment", amount="double")]
    references = [{"name": it["name"], "subject": it["name"], "version": 1} for it in types]
    for number, kind in enumerate(types, 1):
        registry.add_avro(number, kind, subject=kind["name"])
    frame = registry.add(3, '["Refund", "Payment"]', references=references)
    value = frame + avro_bytes(types, ("Payment", {"amount": 4}))
    decoded = feed(reader(registry), [value, value[:-1]])
    assert (decoded.events.amount.tolist(), causes(decoded)) == ([4], [(1, "not_avro")])


@pytest.mark.parametrize("text", ["{", "{}", "7", '{"type": "array"}', '"Unnamed"', "[" * 5000])
def test_an_avro_schema_that_is_none_rejects_its_records(registry, text):
    assert causes(feed(reader(registry), [registry.add(1, text) + b"\0"])) == [
        (0, "unknown_schema")
    ]
