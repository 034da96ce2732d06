"""A list's file gives the keys that events hold, however it was saved, or a clear refusal."""

import gzip
import json
import unicodedata

import numpy as np
import polars as pl
import pytest

from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.events.field_keys import field_keys
from worker.events.lists import reading
from worker.events.lists.keys import fields_holding
from worker.events.lists.loading import read_list
from worker.events.mapping.hashing import key_of
from worker.settings.input import InputSettings

SECRET = {"card_secret": "a made-up secret of some length"}
NUMBERS = ["4111111111111111", "5555 5555 5555 4444", "378282246310005"]
SHOPS = ["m_1", "Acme, Inc", "1234"]


@pytest.fixture
def read(tmp_path):
    def read(content, *fields, file="list.csv", column=None, **settings):
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_list("blocked", tmp_path / file, InputSettings(**settings), fields, column)

    return read


def keys_of(*texts):
    return sorted(map(key_of, texts))


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("a.txt", "m_1\nAcme, Inc\n1234"),
        ("a.csv", '\ufeffMerchant ID\r\n m_1 \r\n\r\n"Acme, Inc"\r\n1234\r\nm_1\r\nN/A\r\n'),
        ("a.csv", 'blocked\r"m_1"\r"Acme, Inc"\r"=""1234"""\r'),
        ("a.csv", 'id;;\nm_1;;\n"Acme, Inc";;\n;;\n1234.0;;\n'),
        ("a.csv.gz", gzip.compress(b'merchant\nm_1\n"Acme, Inc"\n\'1234\n', mtime=0)),
    ],
    ids=["bare", "windows", "quoted", "spreadsheet", "compressed"],
)
def test_one_column_is_read_with_or_without_a_header(read, file, content):
    assert read(content, "merchant", file=file).keys["merchant"].tolist() == keys_of(*SHOPS)


def test_one_column_of_a_wider_file_is_chosen_by_name(read, tmp_path):
    table = pl.DataFrame({"shop": SHOPS, "why": "stolen"})
    table.select("shop").write_parquet(tmp_path / "one")
    for content, file, column in (
        (table.write_csv(separator=";"), "a.csv", "shop"),
        (table.write_ndjson(), "a.jsonl", "shop"),
        ((tmp_path / "one").read_bytes(), "a.parquet", None),
    ):
        found = read(content, "merchant", file=file, column=column)
        assert found.keys["merchant"].tolist() == keys_of(*SHOPS)


@pytest.mark.parametrize(
    ("content", "file", "message"),
    [
        ("m_1\nm_2\nm_3,stolen\n", "a.csv", "more than one column, as in line 3"),
        ("m_1;lost\nm_2;stolen\n", "a.txt", "more than one column, as in line 1"),
        ('{"merchant": "m_1"}\n', "a.jsonl", "choose one with --column"),
        ("m_1\nm_2\n4.11111E+15\n", "a.csv", "line 3: the entry was rounded"),
        ("m_1\n" + "x" * 5000, "a.csv", "line 2: the entry is over"),
        ("m_1\n".encode("utf-16"), "a.csv", "input.encoding"),
        ("\n".join(NUMBERS), "a.csv", "FRAUD_INPUT__CARD_SECRET"),
    ],
    ids=["stray cell", "two columns", "json", "rounded", "long", "utf-16", "no secret"],
)
def test_a_file_that_would_match_wrongly_is_refused_without_quoting_it(
    read, content, file, message
):
    with pytest.raises(SetupError, match=message) as error:
        read(content, file=file)
    assert "4111" not in str(error.value)


def test_a_list_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(reading, "MOST_ENTRIES", 3)
    with pytest.raises(SetupError, match="too long for a list"):
        read("a\nb\nc\nd\ne\n")


def test_each_field_gets_the_keys_that_its_events_hold(read):
    settings = {**SECRET, "entities": {"mail": "mail"}, "codes": {"cvv": "cvv"}}
    written = {
        "card": ("4111-1111-1111-1111", "4111111111111111"),
        "merchant": ("5555555555554444", 5555555555554444),
        "country": ("kp", "KP"),
        "currency": ("840", "usd"),
        "category": ("742", "0742"),
        "entities.mail": ("Ann@Example.com", "ann@example.com"),
        "codes.cvv": ("N", "N"),
    }
    record = {field.rpartition(".")[2]: sent for field, (_, sent) in written.items()}
    value = json.dumps(record | {"amount": 1, "time": "2026-03-09T14:00:00Z"}).encode()
    mapped, zero = InputSettings(**settings), np.zeros(1, np.int64)
    decoder = Decoder(mapped, CardNames(mapped, may_number=False))
    events = decoder.decode([value], zero, zero, ()).events
    for field, (listed, _) in written.items():
        assert read(listed, field, **settings).keys[field].tolist() == events.keys(field).tolist()


def test_without_a_field_a_list_serves_all_those_that_keep_nothing_of_a_card_number(read):
    assert {"card", "merchant", "country", "bin"} <= read("KP\nIR").keys.keys()
    assert [*read("Card Number\ntok_1").keys] == ["card"]
    assert [*read("\n".join(NUMBERS), **SECRET).keys] == ["card"]
    assert [*read("6000000000000001\n6000000000000002", **SECRET).keys] == ["card"]
    assert [*read("a@b.org\n10.0.0.1", entities={"ip": "ip"}).keys] == ["entities.ip"]
    mixed = read(f"tok_1\ntok_2\n{NUMBERS[0]}", tokens=["merchant"], **SECRET)
    assert [*mixed.keys] == ["id", "card"]
    assert not any(key_of(NUMBERS[0]) in keys for keys in mixed.keys.values())


def test_a_card_is_found_by_its_number_or_its_name(read):
    keys, settings = read("\n".join(NUMBERS), **SECRET).keys, InputSettings(**SECRET)
    name = CardNames(settings, may_number=False).name(NUMBERS[1])
    for text, fields in (("5555555555554444", ["card"]), (name, ["card"]), ("tok_1", [])):
        assert fields_holding(text, keys, settings) == fields


def test_plain_numbers_get_the_keys_that_the_mapper_gives_them(read):
    rng = np.random.default_rng(0)
    texts = ["".join(map(str, rng.integers(10, size=size))) for size in [*range(10, 23)] * 20]
    for settings in (SECRET, SECRET | {"tokens": ["card"]}):
        keys = field_keys("card", texts, InputSettings(**settings))
        assert read("\n".join(texts), "card", **settings).keys["card"].tolist() == sorted(keys)


@pytest.mark.parametrize(
    ("rows", "header"),
    [("NO SE DK", None), ("ID MY", None), ("PAN CUB", None), ("ID m_1", "ID"), ("id MY", "id")],
)
def test_a_country_that_reads_like_a_header_is_an_entry(read, rows, header):
    found = read("\n".join(rows.split()))
    assert (found.header, found.size) == (header, len(rows.split()) - bool(header))


@pytest.mark.parametrize("name", ["ｾﾌﾞﾝｲﾚﾌﾞﾝ", "Acme™", "Cafe\u0301\u00a0Noir"])
def test_a_name_matches_as_a_topic_spells_it_and_as_a_file_of_events_does(read, name):
    spellings = keys_of(name, unicodedata.normalize("NFKC", name), "m_1")
    assert read(f"{name}\nm_1", "merchant").keys["merchant"].tolist() == spellings


def test_a_card_number_that_no_field_can_hash_is_refused(read):
    with pytest.raises(SetupError, match="FRAUD_INPUT__CARD_SECRET"):
        read(f"tok_1\ntok_2\n{NUMBERS[0]}", tokens=["id", "merchant"])
