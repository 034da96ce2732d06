"""Entities, codes and details, from the settings to a batch and an alert's event."""

import random
from itertools import permutations

import numpy as np
import polars as pl
import pytest

from tests.events.decoding import CARD_NUMBER, SECRET, causes, decode, read
from tests.events.spellings import any_spelling
from worker.backtest.sources.chunk import Chunk, from_frame, interleaved, to_frame
from worker.detection.alerting.alerts import event_objects
from worker.detection.features.catalog import BY_NAME
from worker.detection.features.declared import Declared
from worker.errors import SetupError
from worker.events.field_keys import field_keys
from worker.events.files.kafka_records import file_records
from worker.events.mapping.declared import PLACEHOLDERS
from worker.events.mapping.hashing import key_of
from worker.settings import load_settings
from worker.settings.fields import KEYED_FIELDS, TABLES
from worker.settings.input import RESERVED_NAMES, InputSettings

MAPPING = {
    "entities": {"device": "dev", "email": "mail"},
    "codes": {"cvv": "cvv"},
    "details": {"shop": ["shop", "town"]},
}
ROWS = [
    {"amount": 1, "dev": "Ab1", "mail": "Jo@X.org", "cvv": "M", "shop": "Café", "town": "Ely"},
    {"amount": 2, "dev": None, "mail": "unknown", "cvv": None, "shop": None, "town": None},
    {"amount": 3, "dev": "ab1", "mail": "jo@x.org", "cvv": "N", "shop": None, "town": "Ely"},
]
SHOWN = [
    {
        "entities": {"device": "Ab1", "email": "jo@x.org"},
        "codes": {"cvv": "M"},
        "details": {"shop": "Café Ely"},
    },
    {},
    {
        "entities": {"device": "ab1", "email": "jo@x.org"},
        "codes": {"cvv": "N"},
        "details": {"shop": "Ely"},
    },
]


def shown(events):
    return [{it: event[it] for it in TABLES if it in event} for event in event_objects(events)]


def one_field(table, values, **settings):
    records = ({"amount": 1, "x": value} for value in values)
    return decode(*records, **{table: {"x": "x"}}, **settings)


def test_a_batch_has_a_matrix_of_keys_in_the_order_of_the_settings():
    events = decode(*ROWS, **MAPPING).events
    address = key_of("jo@x.org")
    assert (events.entity_names, events.code_names) == (("device", "email"), ("cvv",))
    assert events.entities.tolist() == [[key_of("Ab1"), address], [0, 0], [key_of("ab1"), address]]
    assert events.keys("codes.cvv").tolist() == [key_of("M"), 0, key_of("N")]
    assert all(events.has(it).tolist() == [True, False, True] for it in events.declared)
    assert shown(events.take(slice(1, 3))) == SHOWN[1:]
    plain = decode(*ROWS).events
    assert (plain.entities.shape, plain.codes.shape, shown(plain)) == ((3, 0), (3, 0), [{}] * 3)


@pytest.mark.parametrize("form", ["csv", "parquet", "ndjson"])
def test_a_file_gives_the_same_even_when_merged_and_sorted_on_disk(tmp_path, form):
    path = tmp_path / f"events.{form}"
    getattr(pl.DataFrame(ROWS), f"write_{form}")(path)
    (it,) = read(path, **MAPPING)
    chunk = Chunk(it.events, it.labels, it.events.time)
    merged = interleaved([chunk.take(slice(1, 3)), chunk.take(slice(1))])
    events, live = from_frame(to_frame(merged)).events, decode(*ROWS, **MAPPING).events
    assert shown(events) == SHOWN
    assert np.array_equal(events.entities, live.entities)
    assert events.entities.flags.c_contiguous
    assert np.array_equal(events.codes, live.codes)


@pytest.mark.parametrize("form", ["csv", "ndjson"])
def test_a_declared_member_of_features_is_no_feature_in_a_file_or_once_sent(tmp_path, form):
    mapping, path = {"codes": {"eci": "features.eci"}}, tmp_path / f"events.{form}"
    frame = pl.DataFrame({"features": [{"age": 1.5, "eci": 5}, {"age": 2.5, "eci": None}]})
    flat = frame.unnest("features").rename(lambda name: f"features.{name}")
    flat.write_csv(path) if form == "csv" else frame.write_ndjson(path)
    (sent,) = file_records(path, InputSettings(**mapping))
    for events in (read(path, **mapping)[0].events, decode(*sent.values, **mapping).events):
        assert (events.feature_names, events.features.tolist()) == (("age",), [[1.5], [2.5]])
        assert events.texts("codes.eci") == ["5", None]


def test_a_sent_file_keeps_its_declared_fields(tmp_path):
    pl.DataFrame(ROWS).write_csv(path := tmp_path / "events.csv")
    (sent,) = file_records(path, InputSettings(**MAPPING))
    assert shown(decode(*sent.values, **MAPPING).events) == SHOWN


def test_an_address_keeps_its_points_where_a_point_groups_digits(tmp_path):
    (path := tmp_path / "events.csv").write_text("amount;x\n1,50;192.168.100.200\n2,50;1.234.567\n")
    (chunk,) = read(path, entities={"x": "x"})
    assert chunk.events.texts("entities.x") == ["192.168.100.200", "1234567"]


def test_a_table_without_a_declared_column_is_refused(tmp_path):
    (path := tmp_path / "events.csv").write_text("amount,device\n1,a\n")
    with pytest.raises(SetupError, match=r"no column dev: set input\.entities\.device"):
        read(path, **MAPPING)


def test_a_placeholder_is_no_entity_but_may_be_a_code():
    values = [form for it in PLACEHOLDERS for form in (it, f" {it.upper()} ", it.title())]
    events = one_field("entities", [*values, 0, 0.0], card_secret=SECRET).events
    assert not events.entities.any()
    assert set(events.texts("entities.x")) == {None}
    assert one_field("codes", ["unknown", 0]).events.texts("codes.x") == ["unknown", "0"]
    record = {"amount": 1, "a": "N/A", "b": 0}
    assert not decode(record, entities={"x": ["a", "b"]}).events.entities.any()


def test_addresses_compare_without_case_or_blanks():
    addresses = ["zoë@x.org", " ZOË@X.ORG\t", "\u00a0zoË@x.org"]
    assert set(one_field("entities", addresses).events.entities.flat) == {key_of("zoë@x.org")}


def test_the_secret_changes_an_entitys_key_and_not_its_text():
    secrets = (None, SECRET, SECRET, SECRET + "!")
    batches = [one_field("entities", ["10.1.2.3"], card_secret=it).events for it in secrets]
    plain, first, again, other = (it.entities.item() for it in batches)
    assert first == again
    assert len({plain, first, other}) == 3
    assert {it.texts("entities.x")[0] for it in batches} == {"10.1.2.3"}


@pytest.mark.parametrize("table", TABLES)
def test_long_text_is_cut_and_its_event_is_scored(table):
    values = ["é" * 5000, "x" * 499 + CARD_NUMBER, 2.5, True]
    long, split, *rest = one_field(table, values).events.texts(f"{table}.x")
    assert (long, rest) == ("é" * 256, ["2.5", "true"])
    assert CARD_NUMBER[:7] not in split


def test_an_object_rejects_its_event_unless_it_is_only_a_detail():
    values = [{"cvv": "123"}, [1], "ok"]
    assert causes(one_field("entities", values)) == [(0, "bad_entities"), (1, "bad_entities")]
    assert causes(one_field("codes", values)) == [(0, "bad_codes"), (1, "bad_codes")]
    assert one_field("details", values).events.texts("details.x") == [None, None, "ok"]


@pytest.mark.parametrize("secret", [None, SECRET])
@pytest.mark.parametrize("table", TABLES)
def test_no_spelling_of_a_card_number_is_shown(table, secret):
    rng = random.Random(table)
    numbers, values = zip(*(any_spelling(rng) for _ in range(200)), strict=True)
    events = one_field(table, values, card_secret=secret).events
    texts = events.texts(f"{table}.x")
    assert events.text.series(f"{table}.x", events.text_row).to_list() == texts
    for number, offset, text in zip(
        np.take(numbers, events.offset), events.offset, texts, strict=True
    ):
        assert number[:-4] not in "".join(filter(str.isdigit, text or "")), values[offset]
    assert len(events) > 150


def test_an_entity_that_is_declared_a_token_is_shown():
    events = one_field("entities", [CARD_NUMBER], tokens=["entities.x"]).events
    assert events.texts("entities.x") == [CARD_NUMBER]


@pytest.mark.parametrize("field", [*KEYED_FIELDS, "entities.x", "codes.y"])
def test_a_users_text_gets_the_key_of_the_event_whether_as_sent_or_as_shown(field):
    mapping = {"entities": {"x": "entities.x"}, "codes": {"y": "codes.y"}, "card_secret": SECRET}
    texts = [" usd", "742", "Jo@X.org", "null", "", CARD_NUMBER]
    outer, _, inner = field.partition(".")
    records = ({"amount": 1, outer: {inner: it} if inner else it} for it in texts)
    events, settings = decode(*records, **mapping).events, InputSettings(**mapping)
    given = np.array(texts) != ""
    for spelling in (texts, events.texts(field)):
        keys = field_keys(field, spelling, settings)
        assert keys[given].tolist() == events.keys(field)[given].tolist()


@pytest.mark.parametrize("field", ["card", "id"])
def test_a_number_that_needs_a_secret_has_no_key_without_one(field):
    with pytest.raises(SetupError, match=r"secret|SECRET"):
        field_keys(field, ["a", CARD_NUMBER], InputSettings())


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"entities": {"Device": "a"}}, "a-z"),
        ({"details": {f"a{CARD_NUMBER}": "a"}}, "a-z"),
        ({"entities": {"merchant": "a"}}, "merchant is built in"),
        ({"codes": {"channel": "a"}}, "channel is built in"),
        ({"entities": {"ip": "a"}, "details": {"ip": "b"}}, "ip is in more than one"),
        ({"entities": {f"e{n}": "a" for n in range(9)}}, "over 8"),
        ({"codes": {f"e{n}": "a" for n in range(17)}}, "over 16"),
        ({"codes": {"outcome": "label"}}, "label can't also be an input"),
        ({"tokens": ["codes.cvv"]}, "list any of"),
    ],
)
def test_a_wrong_declaration_is_refused(given, complaint):
    with pytest.raises(SetupError, match=complaint) as refusal:
        load_settings(None, {"input": given})
    assert CARD_NUMBER not in str(refusal.value)


def test_no_two_features_can_get_one_name():
    endings = list(Declared(("",)).features)
    built_in = {it.removesuffix(end) for it in BY_NAME for end in endings if it.endswith(end)}
    assert {"merchant", "card"} <= built_in <= RESERVED_NAMES
    for longer, shorter in permutations(endings, 2):
        if longer.endswith(shorter):
            with pytest.raises(ValueError, match="rename one"):
                InputSettings(entities={"ip": "a", "ip" + longer.removesuffix(shorter): "b"})


def test_an_empty_path_turns_a_declaration_off():
    assert InputSettings(entities={"ip": "", "device": "d"}).declared() == ("entities.device",)
