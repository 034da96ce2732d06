import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.events.decoding import NOON, Message, causes, decode, decoder_for, feed, only, rows
from worker.events import limits
from worker.events.mapping.hashing import field_key, key_of

EVENT = {
    "id": "tx_81",
    "time": "2026-03-09T12:00:00Z",
    "card": "tok_a",
    "amount": 912.4,
    "currency": "USD",
    "merchant": "m_88",
    "category": "5732",
    "country": "US",
    "channel": "online",
    "approved": True,
    "bin": "999001",
    "lat": 36.1,
    "lon": -95.9,
    "features": {"device_age_days": 0},
}


def test_the_default_shape_needs_no_mapping():
    expected = EVENT | {"time": NOON, "remote": True, "features.device_age_days": 0}
    del expected["features"]
    assert only(EVENT | {"unmapped": {"deep": [1]}}) == expected


def test_an_event_without_id_or_time_takes_its_place_and_its_timestamp():
    messages = [Message(1000), Message(2500)]
    decoder, values = decoder_for(), [b'{"amount": 1}'] * 2
    decoded = decoder.decode(values, np.array([3, 12]), np.array([0, 8120]), messages)
    assert [(it["id"], it["time"]) for it in rows(decoded.events)] == [("3-0", 1), ("12-8120", 2.5)]


def test_a_mapped_time_that_is_missing_is_not_replaced_by_the_timestamp():
    assert causes(decode({"amount": 1}, time="created")) == [(0, "no_time")]


def test_the_key_of_a_text_never_changes():
    assert [key_of("tx_0"), key_of("USD")] == [1389734845416538452, 866073775781108708]


@pytest.mark.parametrize(
    ("field", "spellings"),
    [
        ("currency", ["usd", "USD", " Usd ", 840, "840"]),
        ("category", [742, "742", "0742", 742.0]),
        ("country", ["us", "US"]),
        ("channel", ["Online", "online"]),
        ("merchant", [88, "88", "88  "]),
        ("id", [2**64 - 1, str(2**64 - 1)]),
        ("id", [10**30, str(10**30)]),
    ],
)
def test_spellings_of_one_value_share_a_key(field, spellings):
    events = decode(*({"amount": 1, field: it} for it in spellings)).events
    assert getattr(events, field).tolist() == [field_key(field, spellings[0])] * len(spellings)


def test_the_lowest_integer_and_its_digits_are_one_id_though_they_may_hold_a_card_number():
    first, second = decode(*({"amount": 1, "id": it} for it in (-(2**63), str(-(2**63))))).events.id
    assert first == second


@pytest.mark.parametrize(
    ("channel", "remote"),
    [
        *((it, True) for it in ("ECOM", "e-commerce", "MOTO", "card_not_present")),
        *((it, False) for it in ("chip", "contactless", "card_present", None)),
    ],
)
def test_the_channel_tells_whether_the_card_was_absent(channel, remote):
    assert only({"amount": 1, "channel": channel}).get("remote", False) is remote


@pytest.mark.parametrize(
    ("value", "cause", "words"),
    [
        (b'{"amount": NaN}', "bad_amount", "amount is NaN"),
        (b'{"amount": "NaN"}', "bad_amount", "amount is NaN"),
        (b'{"amount": -Infinity}', "bad_amount", "amount is infinite"),
        (b'{"amount": 1e999}', "bad_amount", "amount is infinite"),
        (b'{"amount": 1e39}', "bad_amount", "amount is beyond"),
        (b'{"amount": 1' + b"0" * 400 + b"}", "bad_amount", "amount is infinite"),
        (b'{"amount": true}', "bad_amount", "not a number"),
        (b'{"amount": "12,50"}', "bad_amount", "not a number"),
        (b'{"amount": 1, "features": {"age": NaN}}', "bad_feature", "age is NaN"),
        (b'{"amount": 1, "features": [1]}', "bad_feature", "not an object"),
        (b'{"amount": 1, "lat": 91}', "bad_lat", "beyond"),
        (b'{"amount": 1, "time": "yesterday"}', "bad_time", "input.time_format"),
        (b'{"amount": 1, "time": 1e30}', "bad_time", "no epoch"),
        (b'{"amount": 1, "card": {"id": 1}}', "bad_card", "a path inside it"),
        (b'{"amount": 1, "approved": "maybe"}', "bad_approved", "input.values.approved"),
        (b'{"id": "a"}', "no_amount", "no amount"),
        (b'{"amount": 1, "id": "a', "not_json", "character"),
        (b'{"amount": 1}\n{"amount": 2}', "not_json", "character"),
        (b'{"amount": 1, "id": "\xff"}', "not_json", "UTF-8"),
        (b"\0\0\0\0\x65abc", "not_json", "input.format"),
        (b"[1, 2]", "not_an_object", "input.events"),
        (b"12", "not_an_object", "not an object"),
    ],
)
def test_a_bad_record_is_rejected_by_name_and_its_neighbours_are_not(value, cause, words):
    decoded = decode(EVENT, value, EVENT)
    assert causes(decoded) == [(1, cause)]
    assert words in decoded.rejected[0].detail
    assert rows(decoded.events) == [only(EVENT)] * 2


def test_tombstones_are_skipped():
    decoded = decode(None, b"null", b"", EVENT)
    assert (decoded.skipped, decoded.rejected, len(decoded.events)) == ({"tombstone": 3}, [], 1)


def test_an_empty_batch_gives_no_events():
    assert len(decode().events) == 0


@pytest.mark.parametrize(
    "value",
    [
        b'\xef\xbb\xbf{"amount": 1}',
        b'{"amount": 1, "x": NaN}',
        b'{"amount": "1.0", "x": "\\ud800"}',
    ],
)
def test_what_other_writers_add_to_json_does_no_harm(value):
    assert only(value)["amount"] == 1


def test_text_may_hold_newlines_and_nuls():
    decoded = decode({"amount": 1, "merchant": "a\n\0b"}, {"amount": 1, "merchant": "é"})
    assert [it["merchant"] for it in rows(decoded.events)] == ["a\n\0b", "é"]


def nested(depth):
    return b'{"amount": 1, "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def with_features(count):
    return {"features": {f"f{index}": 1 for index in range(count)}}


@pytest.mark.parametrize(
    ("make", "limit", "cause"),
    [
        (lambda size: b'{"amount": 1}'.ljust(size), limits.MAX_RECORD_BYTES, "too_large"),
        (nested, limits.MAX_NESTING, "too_deep"),
        (lambda size: {"amount": 1, "id": "a" * size}, limits.MAX_TEXT_BYTES, "too_long"),
        (with_features, limits.MAX_FEATURES, "too_many_features"),
    ],
)
def test_a_limit_refuses_only_what_is_past_it(make, limit, cause):
    decoded = decode(make(limit), make(limit + 1), {"amount": 1})
    assert (causes(decoded), len(decoded.events)) == ([(1, cause)], 2)


def test_brackets_inside_text_are_not_nesting():
    assert only({"amount": 1, "note": '\\"' + "[" * 600})["amount"] == 1


def test_features_are_the_numbers_that_each_event_has():
    decoded = decode(
        {"features": {"b": 1, "a": 2.5, "s": "x"}}, {"features": {"c": True, "a": None}}
    )
    assert decoded.events.feature_names == ("a", "b", "c")
    np.testing.assert_equal(decoded.events.features, [[2.5, 1, np.nan], [np.nan, np.nan, 1]])


def test_a_flood_of_feature_names_costs_only_its_own_records():
    flood = [{"features": {f"{row}.{n}": 1 for n in range(500)}} for row in range(2)]
    decoded = decode(*flood, EVENT, EVENT)
    assert causes(decoded) == [(1, "too_many_features")]


def test_decoding_imports_no_polars():
    code = "import sys, worker.events.decoder as d; d.warm_up(); sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
anything = st.recursive(
    scalars | st.sampled_from(["2026-03-09T12:00:00Z", "12.5", "4111 1111 1111 1111", "c", "AJxA"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*EVENT, "after", "op", "items", "x"]), inner, max_size=6)
    ),
    max_leaves=12,
)
others = dict.fromkeys(EVENT.keys() - {"amount"}, anything)
likely = st.fixed_dictionaries(
    {"amount": st.integers(0, 99)}, optional=dict(sorted(others.items()))
)
texts = (anything | likely).map(lambda value: json.dumps(value).encode())
cut_off = st.builds(lambda text, size: text[:size], texts, st.integers(0, 60))
MAPPINGS = [
    {},
    {"events": "$", "amount_scale": 2, "time_zone": "Asia/Tokyo", "id": ["id", "card"]},
    {"events": "items", "card": "card.id | $.card", "features": ["x.0"], "skip": {"x": ""}},
    {"envelope": "debezium", "amount_unit": "minor", "time_format": "%d/%m/%Y"},
]


@pytest.mark.parametrize("mapping", MAPPINGS)
@settings(max_examples=60)
@given(values=st.lists(st.none() | st.binary() | texts | cut_off, max_size=6))
def test_any_bytes_are_accounted_for_alike_in_a_batch_and_alone(mapping, values):
    mapping = mapping | {"card_secret": "s" * 16}
    decoder = decoder_for(**mapping)
    together = feed(decoder, values)
    alone = [
        decoder.decode([value], np.zeros(1, np.int64), np.array([offset]), [Message()])
        for offset, value in enumerate(values)
    ]
    assert all(len(it.events) + len(it.rejected) + it.skipped.total() for it in alone)
    assert rows(together.events) == [row for it in alone for row in rows(it.events)]
    assert causes(together) == [cause for it in alone for cause in causes(it)]
    assert together.skipped.total() == sum(it.skipped.total() for it in alone)
    assert np.isfinite(together.events.time).all()
    assert not np.isinf(together.events.amount.astype(np.float32)).any()


def test_bad_records_keep_their_offsets_throughout_a_long_batch():
    bad = [0, 255, 256, 700, 1024]
    events = [{"time": NOON, "amount": row, "features": {"n": row}} for row in range(1025)]
    decoded = decode(*(b"{" if row in bad else event for row, event in enumerate(events)))
    assert causes(decoded) == [(row, "not_json") for row in bad]
    good = [row for row in range(1025) if row not in bad]
    assert decoded.events.amount.tolist() == decoded.events.features[:, 0].tolist() == good
