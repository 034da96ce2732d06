"""Vendors' event shapes, through Kafka, with the settings files in docs/shapes."""

import base64
import json
from datetime import datetime
from pathlib import Path
from uuid import UUID

import pytest

from tests.events.decoding import (
    NOON,
    SECRET,
    causes,
    consume,
    feed,
    new_topic,
    produce,
    rows,
)
from tests.events.registry import proto_message
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.settings import load_settings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def through_kafka(kafka, shared, monkeypatch):
    monkeypatch.chdir(ROOT)

    def run(name, records=None, at="2026-03-09T14:00Z", **more):
        if records is None:
            lines = (shared / "shapes" / f"{name}.jsonl").read_bytes().splitlines()
            records = [{"value": None if line == b"null" else line} for line in lines]
        topic = new_topic(kafka)
        produce(kafka, topic, [it | {"timestamp": int(seconds(at) * 1000)} for it in records])
        settings = load_settings(ROOT / "docs/shapes" / f"{name}.toml", {"input": more}).input
        messages = consume(kafka, topic)
        decoder = Decoder(settings, CardNames(settings, may_number=False))
        return feed(decoder, [message.value() for message in messages], messages)

    return run


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def picked(decoded, *fields):
    return [tuple(row.get(field) for field in fields) for row in rows(decoded.events)]


def test_stripe_issuing_gives_three_purchases(through_kafka):
    decoded = through_kafka("stripe_issuing")
    assert picked(decoded, "id", "card", "amount", "currency", "approved", "remote") == [
        ("iauth_demo01", "ic_demoA", 42.18, "USD", 1, None),
        ("iauth_demo02", "ic_demoB", 21.30, "USD", 1, None),
        ("iauth_demo03", "ic_demoA", 1.00, "USD", 0, True),
    ]
    assert (decoded.skipped, decoded.rejected) == ({"filtered": 2}, [])


def test_marqeta_gives_three_authorizations_and_a_repeat(through_kafka):
    decoded = through_kafka("marqeta")
    first = (86.40, "0742", 1)
    expected = [first, (250, "7011", 1), (19.99, "0742", 0), first]
    assert picked(decoded, "amount", "category", "approved") == expected
    assert decoded.events.id[0] == decoded.events.id[3]
    assert len(set(decoded.events.id)) == 3
    assert (decoded.skipped, decoded.rejected) == ({"filtered": 2}, [])


def test_debezium_gives_a_quiet_old_row_a_purchase_and_a_refund(through_kafka):
    decoded = through_kafka("debezium_postgres")
    assert picked(decoded, "id", "amount", "category", "quiet", "time") == [
        ("7001", 19.99, "5411", True, 1765288800.25),
        ("9001", 400.0, "0742", None, 1773064810.25),
        ("9002", -25.5, "5411", None, 1773151300.25),
    ]
    assert (decoded.skipped, decoded.rejected) == ({"update": 1, "delete": 1, "tombstone": 1}, [])


def test_iso_8583_is_dated_across_the_new_year_and_shows_no_card_data(through_kafka):
    decoded = through_kafka("iso8583_json", at="2026-01-01T00:02Z", card_secret=SECRET)
    assert picked(decoded, "time", "amount", "currency", "approved") == [
        (seconds("2025-12-31T23:59:50Z"), 61.5, "USD", 1),
        (seconds("2026-01-01T00:00:12Z"), 320, "USD", 0),
        (seconds("2026-01-01T00:01:30Z"), 0, "USD", 1),
    ]
    assert decoded.events.card[0] != decoded.events.card[1] == decoded.events.card[2]
    assert (decoded.skipped, decoded.rejected) == ({"filtered": 2}, [])
    assert "99900100" not in str(rows(decoded.events))


def test_datagen_is_refused_for_having_no_amount(through_kafka):
    decoded = through_kafka("confluent_datagen")
    assert causes(decoded) == [(offset, "no_amount") for offset in range(5)]


@pytest.fixture
def framed(shared, registry):
    lines = (shared / "shapes/schema_registry_framed.jsonl").read_text().splitlines()
    records = [
        {
            "key": line["key"],
            "value": base64.b64decode(line["value_b64"]),
            "headers": {name: base64.b64decode(it) for name, it in line["headers_b64"].items()},
        }
        for line in map(json.loads, lines)
    ]
    guid = UUID(bytes=records[2]["headers"]["__value_schema_id"][1:])
    registry.add(101, (shared / "shapes/schemas/101.avsc").read_text())
    registry.add(102, (shared / "shapes/schemas/102.avsc").read_text(), guid=guid)
    declared = (shared / "shapes/schemas/201.proto").read_text().splitlines()
    types = {words[1]: words[0] for words in map(str.split, declared) if words[2:3] == ["="]}
    registry.add_protobuf(201, f'name: "a" syntax: "proto3" {proto_message("CardAuth", **types)}')
    return records


def test_avro_records_give_their_listed_values(through_kafka, framed, registry):
    decoded = through_kafka("avro", framed[:3], registry_url=registry.url)
    assert picked(decoded, "id", "time", "amount", "currency", "category", "channel") == [
        ("auth-1", NOON + 7201, 42.18, "USD", "5411", None),
        ("auth-2", NOON + 7202, 12.505, "KWD", None, "ecom"),
        ("auth-3", NOON + 7203, 3200, "JPY", "5812", "pos"),
    ]


def test_protobuf_records_give_their_listed_values(through_kafka, framed, registry):
    decoded = through_kafka("protobuf", framed[3:], registry_url=registry.url)
    expected = [("auth-4", NOON + 7204, 19.99, "tok_a"), ("auth-5", NOON + 7205, 0, "tok_a")]
    assert picked(decoded, "id", "time", "amount", "card") == expected
