import json
import tomllib

import pytest

from tests.events.decoding import NOON, decode, rows
from worker.check.proposal import propose


def pasted(records, origin="topic"):
    return tomllib.loads(propose(records, origin).toml())["input"]


def test_records_in_our_own_shape_need_no_proposal():
    assert propose([{"id": "a", "amount": 1, "card": "c"}], "topic") is None


def test_a_pasted_proposal_reads_a_nested_shape():
    def webhook(number, status):
        payment = {
            "id": f"p{number}",
            "creationDate": "2026-03-09T13:00:00+01:00",
            "amount": {"value": 1250, "currency": "EUR"},
            "paymentInstrument": {"id": "PI1"},
            "merchant": {"merchantId": "M1", "mcc": "7999", "country": "NLD"},
            "status": status,
        }
        return {"type": "payment.created", "data": payment}

    records = [webhook(1, "authorised"), webhook(2, "refused")]
    first, second = rows(decode(*records, **pasted(records)).events)
    place = {"merchant": "M1", "category": "7999", "country": "NLD", "currency": "EUR"}
    assert first == {"id": "p1", "time": NOON, "card": "PI1", "amount": 12.5, "approved": 1} | place
    assert second["approved"] == 0


def test_a_table_of_measurements_gets_features_but_not_its_label():
    mapping = pasted([{"V1": "0.5", "V2": 1.5, "Class": 0}], "table")
    assert mapping == {"label": "Class", "features": ["V1", "V2"]}


def test_a_label_is_proposed_for_json_lines_but_not_for_a_topic():
    records = [{"total": 1.5, "is_fraud": 0}]
    assert pasted(records, "lines") == pasted(records) | {"label": "is_fraud"} != pasted(records)


def test_a_time_of_day_is_joined_to_its_date():
    row = {"Date": "09/03/2026", "Time": "12:00", "Value": "1.50"}
    assert pasted([row], "table") == {"time": ["Date", "Time"], "amount": "Value"}


def test_unknown_names_are_listed_without_any_value():
    text = propose([{"f": {"2": "4111111111111111"}, "4111111111111111": 1}], "topic").toml()
    assert "input.function: f.2" in text
    assert "4111" not in text


@pytest.mark.parametrize(
    ("name", "amounts"),
    [
        ("stripe_issuing", [42.18, 21.3, 1]),
        ("marqeta", [86.4, 250, 19.99, 86.4]),
        ("debezium_postgres", [19.99, 400, -25.5]),
    ],
)
def test_vendors_shapes_are_mapped_unaided(shared, name, amounts):
    records = list(map(json.loads, (shared / f"shapes/{name}.jsonl").read_text().splitlines()))
    events = decode(*records, **pasted(records)).events
    assert events.amount.tolist() == amounts
    assert events.card.all()
    assert events.merchant.all()
    assert not any(text.startswith("0-") for text in events.texts("id"))


def test_events_that_are_wrapped_inside_a_list_are_found():
    item = {"pspReference": "8515", "amount": {"value": -1250, "currency": "EUR"}}
    records = [{"items": [{"Item": item}]}]
    (event,) = rows(decode(*records, **pasted(records)).events)
    assert (event["id"], event["amount"], event["currency"]) == ("8515", 12.5, "EUR")


@pytest.mark.parametrize("debezium", [False, True])
def test_a_decimal_from_kafka_connect_gets_the_scale_of_its_own_column(debezium):
    decimal = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    scales = {"r": "6", "amount": "3"}
    fields = [decimal | {"field": it, "parameters": {"scale": n}} for it, n in scales.items()]
    schema, payload = {"fields": fields}, {"r": "AQ==", "amount": "BOI=", "card": "c"}
    if debezium:
        schema, payload = {"fields": [schema | {"field": "after"}]}, {"op": "c", "after": payload}
    records = [{"schema": schema, "payload": payload}]
    assert "amount_scale" in decode({"amount": "BOI="}).rejected[0].detail
    assert "amount_scale" not in pasted(records)
    (event,) = rows(decode(*records, **pasted(records)).events)
    assert (event["card"], event["amount"]) == ("c", 1.25)
