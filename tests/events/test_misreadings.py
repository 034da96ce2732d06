"""Inputs that have a tempting wrong reading. Each is read rightly, or refused with the cure."""

import base64
import json
import re
import tomllib
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.events.decoding import NOON, causes, decode, file_rows, only, read, rows
from worker.errors import SetupError
from worker.events.files.kafka_records import file_records
from worker.events.plausibility import require_plausible
from worker.settings.input import InputSettings

MIDNIGHT = NOON - 43200
DAY = int(MIDNIGHT // 86400)


@pytest.fixture
def table(tmp_path):
    def write(*lines, name="events.csv"):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return tmp_path / name

    return write


def at(text):
    return datetime.fromisoformat(text).timestamp()


def refusal(record, **mapping):
    (rejection,) = decode(record, **mapping).rejected
    return rejection.detail


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("digits", "expected"),
    [
        (260309, MIDNIGHT),
        (20260309, MIDNIGHT),
        (2026030912, NOON),
        (2603091200, NOON),
        (202603091200, NOON),
        (260309120000, NOON),
        (20260309120000, NOON),
        (20260309120000250, NOON + 0.25),
        (19032026, MIDNIGHT + 10 * 86400),
        (DAY, MIDNIGHT),
        (46090.5, NOON),
    ],
)
def test_a_date_in_digits_stops_a_file_and_the_advice_reads_it(table, kind, digits, expected):
    lines = ["time,amount", f"{digits},1"]
    lines = lines if kind == "csv" else [json.dumps({"time": digits, "amount": 1})]
    path = table(*lines, name=f"events.{kind}")
    with pytest.raises(SetupError) as stop:
        require_plausible(path, InputSettings())
    name, value = re.search(r'input\.(\w+) = "(.+?)"', str(stop.value)).groups()
    assert file_rows(path, **{name: value})[0]["time"] == expected


@pytest.mark.parametrize("spell", [int, str])
@pytest.mark.parametrize(
    "number", [0, DAY, 46090, 20260309, 260309120000, 202603091200, 20260309120000250]
)
def test_a_number_that_is_no_likely_epoch_is_rejected_from_a_topic(number, spell):
    assert "input.time_unit" in refusal({"time": spell(number), "amount": 1})


def test_a_format_of_digits_takes_only_its_own_width():
    assert only({"time": 1032026.0, "amount": 1}, time_format="%d%m%Y")["time"] == at(
        "2026-03-01T00Z"
    )
    for short in (202603091230, 2026030912301):
        assert "time_format" in refusal({"time": short, "amount": 1}, time_format="%Y%m%d%H%M%S")


@settings(max_examples=40, derandomize=True)
@given(st.datetimes(datetime.fromisoformat("1991-01-01"), datetime.fromisoformat("2099-01-01")))
def test_a_local_epoch_is_the_same_time_as_its_text(clock):
    clock = clock.replace(microsecond=0, fold=0)
    micros = int(at(f"{clock}Z")) * 10**6
    event = only({"time": micros, "amount": 1}, time_zone="America/Chicago", time_is_local=True)
    assert event["time"] == clock.replace(tzinfo=ZoneInfo("America/Chicago")).timestamp()


@pytest.mark.parametrize(
    ("text", "form", "expected"),
    [
        ("2026-08-03 10:00:00 EDT", None, "2026-08-03T14:00Z"),
        ("2026-11-01 01:30:00 EDT", None, "2026-11-01T05:30Z"),
        ("2026-11-01 01:30:00 EST", None, "2026-11-01T06:30Z"),
        ("2026-08-03 10:00:00 EST", None, "2026-08-03T15:00Z"),
        ("8/13/2026 1:00 PM EDT", None, "2026-08-13T17:00Z"),
        ("2026-08-03 10:00:00 +0200 CEST", None, "2026-08-03T08:00Z"),
        ("2026-08-03 10:00:00 Asia/Tokyo", None, "2026-08-03T01:00Z"),
        ("2026-08-03T10:00:00[Asia/Tokyo]", None, "2026-08-03T01:00Z"),
        ("2026-08-03 10:00:00 EDT", "%Y-%m-%d %H:%M:%S %Z", "2026-08-03T14:00Z"),
        ("2026-08-03 10:00:00 UTC", "%Y-%m-%d %H:%M:%S %Z", "2026-08-03T10:00Z"),
        ("Mon Aug 03 10:00:00 EDT 2026", "%a %b %d %H:%M:%S %Z %Y", "2026-08-03T14:00Z"),
    ],
)
def test_a_zone_named_in_a_time_is_used(table, text, form, expected):
    path = table("time,amount", f"{text},1")
    assert file_rows(path, time_zone="America/New_York", time_format=form)[0]["time"] == at(
        expected
    )


@pytest.mark.parametrize("form", [None, "%Y-%m-%d %H:%M %Z"])
def test_an_abbreviation_of_some_other_zone_is_named(form):
    detail = refusal({"time": "2026-08-03 10:00 AEST", "amount": 1}, time_format=form)
    assert re.search(r"AEST.*input\.time_zone", detail)


@pytest.mark.parametrize(
    "cells",
    [
        "2026,3,9,12:00",
        "2026,03,09,1:00 PM,Europe/Paris",
        "3/13/2026,07:00:00,-05:00",
        "3/13/2026,13:00:00,GMT+01:00",
        "2026-03-09,12:00,UTC",
    ],
)
def test_a_time_may_come_in_many_parts(table, cells):
    parts = list("abcde")[: cells.count(",") + 1]
    (event,) = file_rows(table(",".join([*parts, "amount"]), f"{cells},1"), time=parts)
    assert event["time"] == NOON + 4 * 86400 * cells.startswith("3/13")


def encoded(unscaled):
    return base64.b64encode(unscaled.to_bytes(3, signed=True)).decode()


def decimal(scale):
    return {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}


def connect(wrapping, **columns):
    """Each column is its type and its value."""
    schema = {"fields": [{"field": name, **it[0]} for name, it in columns.items()]}
    payload = {name: it[1] for name, it in columns.items()}
    if "envelope" in wrapping:
        schema, payload = {"fields": [{"field": "after", **schema}]}, {"op": "c", "after": payload}
    return {"schema": schema, "payload": payload}


WRAPPINGS = [{"envelope": "debezium"}, {"events": "payload"}]


@pytest.mark.parametrize("scale", [None, 2])
@pytest.mark.parametrize("wrapping", [*WRAPPINGS, {"amount": "payload.amount"}])
def test_each_connect_record_is_read_at_its_own_scale(table, wrapping, scale):
    amounts = [(decimal(3), encoded(8250)), (decimal(1), encoded(-75)), (decimal(4), "1500")]
    records = [connect(wrapping, amount=it) for it in (*amounts, (decimal(2), 3.5))]
    mapping = wrapping | {"amount_scale": scale}
    (sent,) = file_records(
        table(*map(json.dumps, records), name="a.jsonl"), InputSettings(**mapping)
    )
    for values in (records, sent.values):
        assert decode(*values, **mapping).events.amount.tolist() == [8.25, -7.5, -264.6732, 3.5]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize(
    "parts",
    [
        {"Timestamp": int(NOON) * 10**3},
        {"MicroTimestamp": int(NOON) * 10**6},
        {"NanoTimestamp": int(NOON) * 10**9},
        {"Date": DAY, "MicroTime": 43200 * 10**6},
        {"Date": DAY},
    ],
)
def test_connects_times_without_a_zone_are_in_the_set_zone(wrapping, parts):
    columns = {it: ({"name": f"io.debezium.time.{it}"}, value) for it, value in parts.items()}
    record = connect(wrapping, amount=({}, 1), **columns)
    event = only(record, time=list(parts), time_zone="Asia/Tokyo", **wrapping)
    assert event["time"] == (MIDNIGHT if list(parts) == ["Date"] else NOON) - 9 * 3600


@pytest.mark.parametrize("schema", [None, 5, [], {"fields": [1]}, {"fields": {"a": 1}}, "text"])
def test_a_schema_that_makes_no_sense_is_ignored(schema):
    assert only({"schema": schema, "payload": {"amount": 2}}, events="payload")["amount"] == 2


def test_a_schema_serves_each_event_of_a_list_beside_odd_records():
    item = connect({}, amount=(decimal(1), encoded(15)))
    listed = {"schema": {"items": item["schema"]}, "payload": [item["payload"]] * 2}
    lenient = json.dumps(item | {"other": float("nan")}).encode()
    decoded = decode(b"{", listed, {"payload": {"amount": 2}}, lenient, events="payload")
    assert (decoded.events.amount.tolist(), causes(decoded)) == (
        [1.5, 1.5, 2, 1.5],
        [(0, "not_json")],
    )


def test_a_variable_scale_decimal_overrides_the_setting():
    records = [{"amount": {"scale": it, "value": encoded(125)}} for it in (0, 1, 3)]
    assert decode(*records, amount_scale=2).events.amount.tolist() == [125, 12.5, 0.125]


@pytest.mark.parametrize("text", ["2400", "00012345", "+125"])
def test_digits_that_are_also_base64_are_rejected(text):
    assert "unset input.amount_scale" in refusal({"amount": text}, amount_scale=2)


def test_the_stripe_mapping_knows_stripes_own_decimal_places():
    shape = Path(__file__).parents[2] / "docs/shapes/stripe_issuing.toml"
    expected = {"isk": 70, "ugx": 70, "mga": 7000, "huf": 70, "twd": 70, "jpy": 7000, "kwd": 7}
    objects = ({"created": NOON, "amount": 7000, "currency": it} for it in expected)
    records = [{"type": "issuing_authorization.created", "data": {"object": it}} for it in objects]
    decoded = decode(*records, **tomllib.loads(shape.read_text())["input"])
    assert decoded.events.amount.tolist() == list(expected.values())


@pytest.mark.parametrize("purchases", ["positive", "negative"])
def test_a_debit_mark_is_a_purchase_and_a_credit_mark_a_refund(table, purchases):
    written = {"8.00 DR": 8, "8.5Cr": -8.5, '"$1,200.00 CR"': -1200, "Dr. 3": 3, "CR 4 EUR": -4}
    found = file_rows(table("amount", *written), purchases=purchases)
    assert [it["amount"] for it in found] == list(written.values())


def test_a_currency_is_no_mark_and_a_mark_takes_no_sign(table):
    (chunk,) = read(table("amount", "5 IDR", "CRC 6", "7 SCR", "-8 CR", "(9) DR"))
    assert chunk.events.amount.tolist() == [5, 6, 7]
    assert causes(chunk) == [(3, "bad_amount"), (4, "bad_amount")]


def test_refunds_may_have_a_column_of_their_own(table):
    path = table("Out;In", "9,50;", ";2,25", "0,00;-3,00", "4,00;0,00")
    mapping = {"amount": "Out", "refund_amount": "In"}
    (sent,) = file_records(path, InputSettings(**mapping))
    for events in (file_rows(path, **mapping), rows(decode(*sent.values, **mapping).events)):
        assert [it["amount"] for it in events] == [9.5, -2.25, -3, 4]


def test_a_total_needs_no_label_but_a_purchase_without_a_date_is_no_total(table):
    lines = ["2026-03-09,a,Tea,4,EUR", ",,,4,EUR", ",b,,5,EUR", ",,Cake,6,EUR", ",,,15,"]
    (chunk,) = read(table("time,card,note,amount,currency", *lines))
    assert (chunk.skipped, causes(chunk)) == ({"total_row": 2}, [(1, "no_time"), (2, "no_time")])


@pytest.mark.parametrize("writer", ["write_csv", "write_parquet"])
def test_a_decoding_function_is_not_ignored_on_a_table(tmp_path, writer):
    getattr(pl.DataFrame({"amount": [1]}), writer)(path := tmp_path / f"a.{writer[6:]}")
    with pytest.raises(SetupError, match=r"input\.function"):
        read(path, function="json:loads")


@pytest.mark.parametrize("field", ["id", "card", "merchant"])
@pytest.mark.parametrize(
    "ruined", [["4.1E+11", "2,70319E+15"], [f"71111111111111{n}000" for n in range(8)]]
)
def test_a_few_rounded_ids_cost_only_their_rows(table, field, ruined):
    path = table(f"{field};amount", *(f"{it};1" for it in (*range(1, 1100), *ruined)))
    (chunk,) = read(path)
    assert causes(chunk) == [(1099 + row, "rounded_id") for row in range(len(ruined))]
    (sent,) = file_records(path, InputSettings())
    assert len(decode(*sent.values).rejected) == len(ruined)
    with pytest.raises(SetupError, match="were rounded"):
        read(table(f"{field};amount", *(f"{it};1" for it in (1, *ruined))))


def test_points_group_a_cards_digits_where_the_decimal_mark_is_a_comma(table):
    found = file_rows(table("card;amount", "100.000;1,5", "100;2", "100000;3"))
    assert [it["card"] for it in found] == ["100000", "100", "100000"]


@pytest.mark.parametrize("code", ["jpy.", "\uff2a\uff30\uff39"])
def test_a_currency_as_people_type_it_has_its_decimal_places(code):
    assert only({"amount": 900, "currency": code}, amount_unit="minor")["amount"] == 900
