"""`check` proposes entities, codes and details, and reviews those that are declared."""

import json

import pytest

from tests.check.test_proposal import pasted
from tests.events.decoding import CARD_NUMBER, decode
from worker.check import check_input
from worker.check.proposal import propose
from worker.settings import Settings


def checkup_of(folder, records, **mapping):
    rows = ({"amount": 1.5, "card": "c", "time": 1773057600} | it for it in records)
    (path := folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return check_input(Settings(input=mapping), path, 1000)


def test_a_pasted_proposal_reads_all_three_kinds_and_leaves_out_secrets_and_names():
    record = {
        "total": 12.5,
        "card": {"id": "tok", "cvv": "123", "brand": "visa"},
        "customer": "Jo Smith",
        "client": {"ipAddress": "10.0.0.7", "deviceId": "d1", "email": "jo@x.org"},
        "checks": {"cvc_result": "M", "eci": 5.5},
        "merchant": {"id": "m1", "name": "Corner Shop", "email": "shop@x.org"},
    }
    mapping = pasted([record])
    events = decode(record, **mapping).events
    assert {it: events.texts(it)[0] for it in events.declared} == {
        "entities.device": "d1",
        "entities.ip": "10.0.0.7",
        "entities.email": "jo@x.org",
        "codes.cvv": "M",
        "codes.three_ds": "5.5",
        "codes.network": "visa",
        "details.merchant_name": "Corner Shop",
    }
    assert "features" not in propose([record], "topic").toml()


def test_words_of_unknown_meaning_are_only_named():
    proposal = propose([{"total": 1.5, "id_16": it} for it in ("Found", "New") * 20], "table")
    assert "codes" not in proposal.settings
    assert "known when a payment is made: id_16" in proposal.toml()


def test_what_records_in_our_own_shape_also_have_is_offered_and_is_no_problem(tmp_path):
    checkup = checkup_of(tmp_path, [{"ip": "10.0.0.7", "entities": {"till": "t1"}}])
    offer = 'entities = { "till" = "entities.till", "ip" = "ip" }'
    assert (checkup.survey.facts["could also be declared"], checkup.problems) == (offer, [])


def test_each_declared_field_has_a_row_and_hidden_numbers_are_counted(tmp_path):
    records = [{"x": "a"}, {"x": CARD_NUMBER}, {"x": None}, {"x": "a"}]
    mapping = {"entities": {"e": "x"}, "codes": {"c": "x"}, "details": {"d": "x"}}
    checkup = checkup_of(tmp_path, records, **mapping)
    declared = ["entities.e", "codes.c", "details.d"]
    assert [(it.name, it.share) for it in checkup.survey.fields[-3:]] == [
        (it, 0.75) for it in declared
    ]
    assert {f"hidden {it}" for it in declared} <= checkup.survey.facts.keys()
    assert CARD_NUMBER not in str(checkup)
    assert checkup.notes == checkup.problems == []


@pytest.mark.parametrize(
    ("table", "values", "kind", "text"),
    [
        ("codes", range(100, 400), "problems", "looks like the CVV itself"),
        ("details", [{"a": 1}], "problems", "No event has a value at input.details.x"),
        ("codes", range(10**5, 10**5 + 300), "notes", "has 300 values"),
        ("entities", ["a", "b"] * 150, "notes", "may suit codes better"),
        ("entities", [*range(1, 101), *["10.0.0.1"] * 300], "notes", "75% of entities.x is 10."),
    ],
)
def test_values_that_do_not_suit_their_table_are_reported(tmp_path, table, values, kind, text):
    checkup = checkup_of(tmp_path, [{"cvv": it} for it in values], **{table: {"x": "cvv"}})
    assert text in " ".join(getattr(checkup, kind))
