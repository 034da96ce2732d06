from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.events.decoding import NOON, causes, decode, decoder_for, feed, only, rows
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.events.limits import MAX_EVENTS
from worker.settings.input import InputSettings


def amounts(decoded):
    return decoded.events.amount.tolist()


@pytest.mark.parametrize(
    ("record", "path"),
    [
        ({"a": {"b": {"c": 7}}}, "a.b.c"),
        ({"a.b": 7}, r"a\.b"),
        ({"a": [{"b": 1}, {"b": 7}]}, "a.1.b"),
        ({"a": [{"b": 1}, {"b": 7}]}, "a.-1.b"),
        ({"a": {"4": "007"}}, "a.4"),
        ({"a": None, "new": 7}, "a.b | new"),
        ({"a": "no object", "new": 7}, "a.b | new"),
    ],
)
def test_a_path_finds_its_value(record, path):
    assert only(record, amount=path)["amount"] == 7


def test_a_field_set_to_nothing_is_not_read():
    assert "merchant" not in only({"amount": 1, "merchant": {"id": 1}}, merchant="")


def test_several_paths_make_up_an_id_or_a_time():
    record = {"amount": 1, "a": 12, "b": "x", "day": "2026-03-09", "clock": "12:00:00"}
    row = only(record, id=["a", "b"], time=["day", "clock"])
    assert (row["id"], row["time"]) == ("12:x", NOON)


def test_each_event_of_a_list_has_its_own_id_and_outcome():
    record = {"card": "c", "in": {"list": [{"amount": 1}, {"amount": "x"}, 5, {"amount": 4}]}}
    decoded = decode(record, {"in": {"list": []}}, {}, b"{", events="in.list", card="$.card")
    assert [(it["id"], it["card"]) for it in rows(decoded.events)] == [("0-0", "c"), ("0-0-3", "c")]
    expected = [(0, "bad_amount"), (0, "not_an_object"), (2, "no_event"), (3, "not_json")]
    assert causes(decoded) == expected
    assert decoded.skipped == {"no_events": 1}


def test_a_record_may_itself_be_a_list():
    assert amounts(decode([{"amount": 1}, {"amount": 2}], {"amount": 3}, events="$")) == [1, 2, 3]


def test_too_many_events_reject_their_record():
    event = {"amount": 1}
    decoded = decode([event] * MAX_EVENTS, [event] * (MAX_EVENTS + 1), events="$")
    assert (len(decoded.events), causes(decoded)) == (MAX_EVENTS, [(1, "too_many_events")])


def test_filters_come_before_validation():
    records = [
        {"type": "Auth", "amount": 1},
        {"type": "auth", "amount": 2, "test": True},
        {"type": "ping", "amount": "none", "card": {}},
        {"amount": 4},
    ]
    decoded = decode(*records, keep={"type": ["auth"]}, skip={"test": True})
    assert (amounts(decoded), decoded.skipped, decoded.rejected) == ([1], {"filtered": 3}, [])


def test_a_filters_path_needs_no_quotes_in_toml():
    records = [{"amount": 1, "meta": {"kind": "a"}}, {"amount": 2}]
    assert amounts(decode(*records, keep={"meta": {"kind": "a"}})) == [1]


def test_value_maps_translate_codes():
    values = {"approved": {"00": True, "*": False}, "channel": {"81": "online"}}
    records = [{"approved": "00", "channel": 81}, {"approved": "51", "channel": 5}, {}]
    decoded = decode(*({"amount": 1} | it for it in records), values=values)
    found = [(it.get("approved"), it.get("channel")) for it in rows(decoded.events)]
    assert found == [(1, "online"), (0, "5"), (None, None)]


@pytest.mark.parametrize(
    ("currency", "major"),
    [("usd", 12.34), ("JPY", 1234), ("414", 1.234), (None, 12.34), ("ISK", 12.34)],
)
def test_minor_units_follow_the_currency(currency, major):
    record = {"amount": 1234, "currency": currency}
    assert only(record, amount_unit="minor", minor_digits={"isk": 2})["amount"] == major


def test_refunds_end_up_negative():
    assert amounts(decode({"amount": -5}, {"amount": 2}, purchases="negative")) == [5, -2]
    records = [{"amount": 5}, {"amount": 2, "kind": "refund"}, {"amount": -3, "kind": "refund"}]
    assert amounts(decode(*records, refunds={"kind": "refund"})) == [5, -2, -3]


def test_decimals_in_base64_need_their_scale():
    assert amounts(decode({"amount": "AJxA"}, {"amount": "9go="}, amount_scale=2)) == [400, -25.5]
    assert amounts(decode({"amount": {"scale": 3, "value": "AJxA"}})) == [40]
    assert causes(decode({"amount": "AJxA"})) == [(0, "bad_amount")]


def test_only_new_rows_of_a_change_stream_are_events():
    changes = [{"op": op, "after": {"amount": 1, "id": op}} for op in "rcud"]
    wrapped = {"schema": {}, "payload": {"op": "c", "after": {"amount": 2, "id": "w"}}}
    decoded = decode(*changes, wrapped, {"amount": 1}, envelope="debezium")
    found = [(it["id"], it.get("quiet")) for it in rows(decoded.events)]
    assert found == [("r", True), ("c", None), ("w", None)]
    assert (decoded.skipped, causes(decoded)) == ({"update": 1, "delete": 1}, [(5, "no_event")])


@pytest.mark.parametrize(
    ("time", "mapping"),
    [
        *[(NOON * scale, {}) for scale in (1, 10**3, 10**6)],
        (int(NOON) * 10**9, {}),
        (str(int(NOON)), {}),
        (NOON * 1000, {"time_unit": "ms"}),
        (46090.5, {"time_unit": "excel"}),
        ("2026-03-09 12:00:00", {}),
        ("2026-03-09T12:00Z", {}),
        ("2026-03-09T17:30:00.000+0530", {}),
        ("2026-03-09 07:00:00-05", {"time_zone": "Asia/Tokyo"}),
        ("2026-03-09 12:00:00 UTC", {}),
        ("2026-03-09T13:00:00+01:00[Europe/Paris]", {}),
        ("2026-03-09T21:00:00", {"time_zone": "Asia/Tokyo"}),
        ("09/03/2026 08:00", {"time_format": "%d/%m/%Y %H:%M", "time_zone": "America/New_York"}),
        (20260309120000, {"time_format": "%Y%m%d%H%M%S"}),
    ],
)
def test_times_are_understood(time, mapping):
    assert only({"amount": 1, "time": time}, **mapping)["time"] == NOON


@pytest.mark.parametrize(
    "time", ["2026-02-29T00:00:00Z", "2026-13-01T00:00:00", "2026-03-09T12:00:00+1", True, [1]]
)
def test_an_impossible_time_is_rejected(time):
    assert causes(decode({"amount": 1, "time": time})) == [(0, "bad_time")]


offsets = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
FIRST, LAST = datetime.fromisoformat("1972-01-01"), datetime.fromisoformat("2200-01-01")


@given(st.datetimes(FIRST, LAST, timezones=st.none() | offsets))
def test_iso_times_are_read_as_python_reads_them(time):
    zoned = time.replace(tzinfo=time.tzinfo or ZoneInfo("Australia/Lord_Howe"), fold=0)
    expected = (zoned - datetime.fromtimestamp(0, UTC)).total_seconds()
    record = {"amount": 1, "time": time.isoformat()}
    assert only(record, time_zone="Australia/Lord_Howe")["time"] == expected


FUNCTION = """
from worker.errors import MalformedEvent

def decode(record):
    if record.value == b"ping":
        return None
    if record.value == b"odd":
        raise MalformedEvent("odd: 4111111111111111")
    return [{"amount": int(it), "time": record.timestamp + 1} for it in record.value.split(b"|")]
"""


def test_a_users_function_decodes_skips_and_fails_without_quoting(tmp_path):
    (tmp_path / "mine.py").write_text(FUNCTION)
    decoder = decoder_for(function=f"{tmp_path}/mine.py:decode", amount_unit="minor")
    decoded = feed(decoder, [b"150|250", b"ping", b"hush", b"odd", None])
    assert (amounts(decoded), decoded.events.time[0]) == ([1.5, 2.5], NOON + 1)
    assert decoded.skipped == {"filtered": 1, "tombstone": 1}
    details = [it.detail for it in decoded.rejected]
    assert details == ["input.function raised ValueError at line 9.", "odd: ************1111"]


@pytest.mark.parametrize("name", ["no_such_module:decode", "json:no_such_function"])
def test_a_missing_function_is_a_setup_error(name):
    with pytest.raises(SetupError, match=r"input\.function"):
        decoder_for(function=name)


@pytest.mark.parametrize(
    ("mapping", "words"),
    [
        ({"time_zone": "Mars/Olympus"}, "name a zone"),
        ({"encoding": "ansi-ish"}, "name an encoding"),
        ({"time_format": "dd/MM/yyyy"}, "strptime format"),
        ({"format": "avro"}, "needs registry_url"),
        ({"features": ["label"]}, "label can't also be an input"),
        ({"features": ["a", "a"]}, "twice"),
        ({"amount": 'a"b'}, "no quote"),
    ],
)
def test_a_wrong_mapping_says_why(mapping, words):
    with pytest.raises(ValidationError, match=words):
        InputSettings(**mapping)


def test_earlier_feature_names_keep_out_no_later_ones():
    settings = InputSettings()
    decoder, seen = Decoder(settings, CardNames(settings, may_number=False)), set()
    for batch in range(4):
        features = {"steady": 1} | {f"{batch}_{number}": 1 for number in range(200)}
        events = feed(decoder, [{"features": features}]).events
        assert len(events) == 1
        assert "steady" in events.feature_names
        seen.update(events.feature_names)
    assert len(seen) == 1 + 4 * 200
