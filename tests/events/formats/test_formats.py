import json
import os
import time
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import timestamp_pb2, wrappers_pb2
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.events.decoding import NOON, Message, causes, decoder_for, feed, rows
from tests.events.registry import Registry, avro_bytes, avro_record, proto_message
from tests.stream.rig import until
from worker.errors import SetupError
from worker.events.formats.interface import RegistryUnavailable

PAYMENT = avro_record("Payment", id="string", amount="double")


def reader(registry, form="avro", **mapping):
    return decoder_for(format=form, registry_url=registry.url, **mapping)


def test_avro_schemas_evolve_within_a_batch(registry):
    old = registry.add_avro(1, PAYMENT)
    new = registry.add_avro(2, avro_record("Payment", extra="long", total="float", id="long"))
    values = [old({"id": "a", "amount": 1}), new({"extra": 0, "total": 2, "id": 7})] * 2
    decoded = feed(reader(registry, amount="amount | total"), values)
    assert [(it["id"], it["amount"]) for it in rows(decoded.events)] == [("a", 1), ("7", 2)] * 2
    assert registry.requests == 2


def test_a_schema_may_be_named_by_a_guid_in_a_header(registry):
    guid = UUID(int=77)
    registry.add_avro(1, avro_record("P", n="long", amount="double"), guid=guid)
    value = avro_bytes(avro_record("P", n="long", amount="double"), {"n": 0, "amount": 3})
    message = Message(header_list=[("__value_schema_id", b"\1" + guid.bytes)])
    assert feed(reader(registry), [value], [message]).events.amount.tolist() == [3]


def test_avro_references_are_followed(registry):
    money = avro_record("Money", value="double")
    registry.add_avro(1, money, subject="money")
    reference = {"name": "Money", "subject": "money", "version": 1}
    frame = registry.add(2, json.dumps(avro_record("P", paid="Money")), references=[reference])
    value = frame + avro_bytes(avro_record("P", paid=money), {"paid": {"value": 4}})
    assert feed(reader(registry, amount="paid.value"), [value]).events.amount.tolist() == [4]


@pytest.fixture(params=["UTC", "Asia/Tokyo"])
def machine_zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(os.environ, "TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("clock", ["timestamp-micros", "local-timestamp-micros"])
def test_logical_types_mean_the_same_in_any_machine_zone(registry, machine_zone, clock):
    schema = avro_record(
        "P",
        id={"type": "string", "logicalType": "uuid"},
        time={"type": "long", "logicalType": clock},
        amount={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3},
    )
    record = {"id": UUID(int=5), "time": int(NOON) * 10**6 + 250, "amount": Decimal("-42.180")}
    decoded = feed(reader(registry), [registry.add_avro(1, schema)(record)])
    assert rows(decoded.events) == [
        {"id": str(UUID(int=5)), "time": NOON + 25e-5, "amount": -42.18}
    ]


def test_zoneless_text_means_the_same_in_any_machine_zone(machine_zone):
    times = ["2026-03-09T12:00:00", "2026-03-09T12:00"]
    decoded = feed(decoder_for(), [{"amount": 1, "time": it} for it in times])
    assert decoded.events.time.tolist() == [NOON, NOON]


def test_what_is_not_avro_is_rejected_between_good_records(registry):
    good = registry.add_avro(1, PAYMENT)({"id": "a", "amount": 1})
    other = registry.add(2, "{}", "JSON") + b"{}"
    values = [good, b'{"amount": 1}', good[:-3], b"\0\0\0\0\x09abc", other, None, b"\0", good]
    decoded = feed(reader(registry), values)
    expected = ["not_framed", "not_avro", "unknown_schema", "wrong_format", "not_framed"]
    assert [cause for _, cause in causes(decoded)] == expected
    assert (decoded.events.offset.tolist(), decoded.skipped) == ([0, 7], {"tombstone": 1})


def test_a_recursive_schema_cannot_exhaust_the_stack(registry):
    frame = registry.add(1, json.dumps(avro_record("Link", next=["null", "Link"])))
    values = [frame + b"\2" * depth + b"\0" for depth in (4000, 500_000)]
    assert causes(feed(reader(registry), values))[1] == (1, "too_deep")


@pytest.mark.parametrize("status", [500, 503, 429])
def test_a_failing_registry_rejects_nothing_and_the_batch_can_be_retried(registry, status):
    values, decoder = [registry.add_avro(1, PAYMENT)({"id": "a", "amount": 1})], reader(registry)
    registry.status = status
    with pytest.raises(RegistryUnavailable, match=str(status)):
        feed(decoder, values)
    registry.status = None
    assert len(feed(decoder, values).events) == 1


def test_a_registry_that_is_down_rejects_nothing_and_shows_no_password():
    with Registry() as stopped:
        pass
    decoder = decoder_for(format="avro", registry_url=stopped.url.replace("//", "//me:hush@"))
    with pytest.raises(RegistryUnavailable) as outage:
        feed(decoder, [b"\0\0\0\0\1abc"])
    assert "hush" not in str(outage.value)


@pytest.mark.parametrize(("status", "setting"), [(401, "credentials"), (404, "registry_url")])
def test_a_wrong_registry_setting_stops_the_worker(registry, status, setting):
    registry.status = status
    with pytest.raises(SetupError, match=setting):
        feed(reader(registry), [b"\0\0\0\0\1abc"])


def test_json_schema_records_are_read_as_json(registry):
    frame = registry.add(1, '{"type": "object"}', "JSON")
    decoded = feed(reader(registry, "json-schema"), [frame + b'{"amount": 2}', frame + b"{"])
    assert (decoded.events.amount.tolist(), causes(decoded)) == ([2], [(1, "not_json")])


PROTO = " ".join(
    [
        'name: "p.proto" syntax: "proto3" package: "pay"',
        'dependency: "google/protobuf/timestamp.proto"',
        'dependency: "google/protobuf/wrappers.proto"',
        'enum_type { name: "Way" value { name: "CHIP" number: 0 }',
        'value { name: "ONLINE" number: 1 } }',
        proto_message("Card", id="string"),
        proto_message(
            "Payment",
            amount="int64",
            time=".google.protobuf.Timestamp",
            lat=".google.protobuf.DoubleValue",
            card=".pay.Card",
            channel="enum .pay.Way",
        ),
        proto_message("Batch", country="string", payments="repeated .pay.Payment"),
    ]
)


@pytest.fixture
def proto(registry):
    imports = (timestamp_pb2.DESCRIPTOR, wrappers_pb2.DESCRIPTOR)
    return registry.add_protobuf(1, PROTO, imports=imports)


def test_protobuf_defaults_are_values_unless_presence_is_tracked(registry, proto):
    frame, kind = proto
    at = datetime.fromtimestamp(NOON + 60, UTC)
    full = kind("pay.Payment")(amount=5, time=at, lat={"value": 0}, card={"id": "c"}, channel=1)
    values = [frame + b"\2\2" + it.SerializeToString() for it in (full, kind("pay.Payment")())]
    decoded = feed(reader(registry, "protobuf", card="card.id"), values)
    known = {"card": "c", "channel": "online", "remote": True, "lat": 0}
    assert rows(decoded.events) == [
        {"id": "0-0", "time": NOON + 60, "amount": 5} | known,
        {"id": "0-1", "time": NOON, "amount": 0, "channel": "chip"},
    ]


def test_a_list_written_by_confluents_own_protobuf_serializer_is_read(registry, proto):
    batch = proto[1]("pay.Batch")
    client = SchemaRegistryClient.new_client({"url": "mock://"})
    options = {"skip.known.types": True, "subject.name.strategy.type": "TOPIC"}
    message = batch(country="fr", payments=[{"amount": 1}, {"amount": 2}])
    value = ProtobufSerializer(batch, client, options)(
        message, SerializationContext("t", MessageField.VALUE)
    )
    decoder = reader(registry, "protobuf", events="payments", country="$.country", card="")
    found = rows(feed(decoder, [proto[0] + value[5:]]).events)
    assert [(it["amount"], it["country"]) for it in found] == [(1, "FR"), (2, "FR")]


@pytest.mark.parametrize("form", ["avro", "protobuf"])
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(payloads=st.lists(st.binary(max_size=30), min_size=1, max_size=8))
def test_any_framed_bytes_are_accounted_for(registry, proto, form, payloads):
    frame = proto[0] + b"\2\2" if form == "protobuf" else registry.add(2, json.dumps(PAYMENT))
    values = [frame + it for it in payloads] + [frame[:5] + it for it in payloads]
    decoded = feed(reader(registry, form, card="card.id"), values)
    assert len(decoded.events) + len(decoded.rejected) == len(values)


def test_a_worker_waits_out_a_registry_outage_and_dead_letters_only_plain_json(make_rig, registry):
    write = registry.add_avro(1, PAYMENT)
    rig = make_rig(overrides={"input.format": "avro", "input.registry_url": registry.url})
    values = [write({"id": "a", "amount": 1}), b'{"amount": 1}', write({"id": "b", "amount": 2})]
    rig.send((None, value) for value in values)
    registry.status = 503
    worker = rig.thread()
    until(lambda: registry.requests >= 2, "a retry")
    assert rig.committed() == [0]
    registry.status = None
    rig.drain()
    assert worker.stop()["warm_up"] == 2
    assert [it["cause"] for it in rig.dead_letters()] == ["not_framed"]
