import json
from datetime import datetime

import polars as pl
import pytest

from tests.events.decoding import CARD_NUMBER, causes, decoder_for, feed, read, rows
from tests.events.files.test_reader import AS_SAVED
from worker.events.files.kafka_records import file_records
from worker.settings.input import InputSettings


def records_of(path, **mapping):
    chunks = list(file_records(path, InputSettings(**mapping)))
    return [it for c in chunks for it in c.keys], [it for c in chunks for it in c.values]


def assert_same_as_records(path, **mapping):
    (from_file,) = read(path, **mapping)
    from_topic = feed(decoder_for(**mapping), records_of(path, **mapping)[1])
    assert len(from_file.events)
    assert rows(from_topic.events) == rows(from_file.events)
    assert [it.offset for it in from_topic.rejected] == [it.offset for it in from_file.rejected]
    return from_topic


@pytest.mark.parametrize("way", AS_SAVED)
def test_a_messy_csv_and_its_records_give_the_same_events(tmp_path, way):
    (tmp_path / "a.csv").write_bytes(AS_SAVED[way].encode())
    assert_same_as_records(tmp_path / "a.csv", time_zone="Europe/Paris")


@pytest.mark.parametrize(
    "mapping",
    [
        {"time": "at", "amount": "a.b", "features": ["x"], "time_zone": "Asia/Tokyo"},
        {"amount": "a.b", "amount_unit": "minor", "events": "data.object", "skip": {"$.n": 2}},
        {"amount": "x", "envelope": "debezium", "id": ["at", "card", "x"]},
    ],
)
def test_parquet_and_its_records_agree_to_the_bit(tmp_path, mapping):
    at = [datetime.fromisoformat(f"2026-03-09T12:00:0{n}.123457") for n in range(4)]
    columns = {"at": at, "a.b": [0.1, 1e-7, None, 3.0], "n": [1, 2, 3, 4], "card": [7, 8, None, 7]}
    columns["x"] = pl.Series([0.1, None, 1 / 3, float("nan")], dtype=pl.Float32)
    pl.DataFrame(columns).write_parquet(tmp_path / "a.parquet")
    assert_same_as_records(tmp_path / "a.parquet", **mapping)


def test_rows_that_a_file_rejects_are_rejected_on_the_topic(tmp_path):
    lines = ["2026-03-09,1,2", "2026-03-09,1,2,3", ",1,2", "2026-03-09,NaN,2", "2026-03-09,1,x"]
    (tmp_path / "a.csv").write_text("time,amount,features.a\n" + "\n".join(lines))
    assert (3, "bad_amount") in causes(assert_same_as_records(tmp_path / "a.csv"))


def test_json_lines_and_their_records_agree(tmp_path):
    lines = [
        '{"amount": 1, "features": {"a": 2}}',
        '{"amount": NaN}',
        "{",
        "null",
        '{"amount": "2"}',
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    assert causes(assert_same_as_records(tmp_path / "a.jsonl")) == [
        (1, "bad_amount"),
        (2, "not_json"),
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_records_are_keyed_by_card_and_hold_no_label_or_unmapped_column(tmp_path, name):
    row = {"time": 5, "card": "9990 0100 0000 4178", "amount": 1.5, "cvv": 737, "label": 1}
    frame = pl.DataFrame([row, row | {"card": None}])
    (tmp_path / name).write_text(frame.write_csv() if name == "a.csv" else frame.write_ndjson())
    keys, values = records_of(tmp_path / name)
    assert keys == [CARD_NUMBER.encode(), None]
    assert [set(json.loads(it)) for it in values] == [
        {"time", "card", "amount"},
        {"time", "amount"},
    ]
