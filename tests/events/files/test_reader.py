import gzip
import json
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from xopen import xopen

from tests.backtest.history import backtest
from tests.events.decoding import NOON, causes, file_rows, read, rows
from worker.errors import SetupError
from worker.events.files.side_table import read_table
from worker.events.files.table import TableFile
from worker.events.plausibility import require_plausible
from worker.settings import load_settings
from worker.settings.fields import KEYED_FIELDS
from worker.settings.input import InputSettings

CLEAN = """\
time,card,merchant,amount,label
2026-03-09 12:00:00,41,"Café, Bar",1234.5,0
2026-03-13 13:30:00,42,Total,-7.25,1
"""
EXPECTED = [
    {"id": "0-0", "card": "41", "merchant": "Café, Bar", "time": NOON, "amount": 1234.5},
    {"id": "0-1", "card": "42", "merchant": "Total", "time": NOON + 351000, "amount": -7.25},
]


@pytest.fixture
def write(tmp_path):
    def write(text, name="events.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def changed(*replacements):
    text = CLEAN
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def separated(by):
    return CLEAN.replace(",", by).replace(f"Café{by}", "Café,")


def dated(first, second):
    return changed("2026-03-09 12:00:00", first, "2026-03-13 13:30:00", second)


AS_SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": changed("\n", "\r\n"),
    "CR": changed("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": separated("\t"),
    "pipes": separated("|"),
    "separator line": "sep=;\n" + separated(";"),
    "decimal commas": separated(";").replace("1234.5", "1.234,50 €").replace("-7.25", "-7,25 €"),
    "currency signs": changed("1234.5", '"$1,234.50"', "-7.25", "($7.25)"),
    "currency codes": changed("1234.5", "USD 1 234.50", "-7.25", "7.25-"),
    "loud header": changed("time,card,merchant,amount", ' TIME , Card,"Merchant",Amount '),
    "padded cells": changed(",4", ", 4", ',"', ', "', ",1234.5", ", 1234.5 "),
    "title rows": "Card spending, March\n,,,,\n\n" + CLEAN,
    "blank rows": changed(",0\n", ",0\n\n,,,,\n") + "\n\n",
    "totals": changed(",0\n", ",0\n,,Subtotal,1234.5,\n") + "Grand Total,,,1227.25,\n",
    "repeated header": changed(",0\n", ",0\ntime,card,merchant,amount,label\n"),
    "trailing separators": changed("\n", ",\n"),
    "day first": dated("09/03/2026 12:00", "13/03/2026 13:30"),
    "month first": dated("3/9/26 12:00 PM", "3/13/26 1:30 pm"),
    "month names": dated('"Mon, 9 Mar 2026 12:00:00 GMT"', '"March 13th, 2026 13:30"'),
    "dots": dated("9.3.2026 12:00:00", "13.3.2026 13:30:00"),
    "epoch": dated("1773057600000", "1773408600000"),
    "wide digits": changed("41", "\uff14\uff11", "1234.5", "\uff11234.5", ", Bar", ",\xa0Bar"),
    "yes and no": changed(",0\n", ",No\n", ",1\n", ",YES\n"),
    "fraud and legit": changed(",0\n", ",legit\n", ",1\n", ",Fraud\n"),
    "whole numbers as floats": changed(",41,", ",41.0,", ",42,", ',"=""42""",'),
}


@pytest.mark.parametrize("chunk_rows", [1, 1000])
@pytest.mark.parametrize("way", AS_SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_events(write, way, chunk_rows):
    path = write(AS_SAVED[way])
    assert file_rows(path, chunk_rows=chunk_rows) == EXPECTED
    assert np.concatenate([it.labels for it in read(path, chunk_rows=chunk_rows)]).tolist() == [
        0,
        1,
    ]


def test_a_card_with_thousands_separators_is_the_same_card(write):
    path = write('card,amount\n"4,111,111,111,111,111",1\n4111111111111111,1\n100 245,1\n')
    assert [it["card"] for it in file_rows(path)] == ["card#1", "card#1", "100245"]


def test_lines_that_are_no_data_are_counted(write):
    (chunk,) = read(write(AS_SAVED["totals"] + ",,,,\n"))
    assert chunk.skipped == {"total_row": 2, "blank_row": 1}


@pytest.mark.parametrize(
    ("text", "setting", "field", "value"),
    [
        ("time,amount\n01/02/2026,1\n", {"day_first": True}, "time", 1769904000),
        ("time,amount\n01/02/2026,1\n", {"day_first": False}, "time", 1767312000),
        ('amount\n"1,234"\n', {"decimal": "."}, "amount", 1234),
        ("amount;card\n1.234;a\n", {"decimal": ","}, "amount", 1234),
        ("time,amount\n46090.5,1\n", {"time_unit": "excel"}, "time", NOON),
        ("time,amount\n20260309,1\n", {"time_format": "%Y%m%d"}, "time", NOON - 43200),
    ],
)
def test_an_ambiguous_file_is_refused_until_a_setting_decides(write, text, setting, field, value):
    with pytest.raises(SetupError, match=f"input.{next(iter(setting))}"):
        require_plausible(write(text), InputSettings())
    assert file_rows(write(text), **setting)[0][field] == value


def test_a_late_row_settles_how_the_early_ones_are_read(write):
    path = write("time;amount\n" + "01/02/2026;1.234\n" * 50 + "13/02/2026;0,5\n")
    first = file_rows(path, chunk_rows=2)[0]
    assert (first["time"], first["amount"]) == (1769904000, 1234)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_a_setting(write, encoding):
    path = write(CLEAN, encoding=encoding)
    with pytest.raises(SetupError, match=r"input\.encoding"):
        read(path)
    assert file_rows(path, encoding=encoding) == EXPECTED


ROUNDED_TO_15 = "".join(f"41111111111111{n}0,1\n" for n in range(10))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("card,amount\n2.70319E+15,1\n", "card that were rounded"),
        ("card,amount\n" + ROUNDED_TO_15, "card that were rounded"),
        ("card,Amt\na,1\n", "no column amount.*Amt"),
        ("4111111111111111,12.5\n", "no header"),
        ("amount,Amount ,AMOUNT\n1,2,3\n".replace("amount", "aMount"), "3 columns named amount"),
        ('merchant,amount\n"a,1\nb,2\n', "never closed"),
        ("amount,label\n1,0\n2,perhaps\n", r"row 2 .*input\.values\.label"),
        ("time,amount\n13/01/2026,1\n01/13/2026,1\n", "both day-first and month-first"),
        ("amount\n" + "1" * 2**21, "a line of over"),
        ("PK\x03\x04", "workbook"),
        ("PAR1 and no more", "damaged"),
    ],
    ids=lambda it: it[:20],
)
def test_an_unreadable_file_is_refused_with_the_reason(write, text, words):
    with pytest.raises(SetupError, match=words) as refusal:
        read(write(text))
    assert "4111" not in str(refusal.value)


def test_a_missing_or_cut_off_file_is_refused(tmp_path):
    with pytest.raises(SetupError, match="No such file"):
        read(tmp_path / "absent.csv")
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(CLEAN.encode())[:-12])
    with pytest.raises(SetupError, match="cut short"):
        read(tmp_path / "cut.csv.gz")


@pytest.mark.parametrize("stray", ["", '2026-03-09,5" disks,6\n'])
def test_a_bad_row_is_rejected_alone(write, stray):
    lines = [
        "2026-03-09,a,1",
        "2026-03-09,b, Inc,2",
        "never,c,3",
        ",d,4",
        '2026-03-09,"e\nf",1.2.3',
    ]
    (chunk,) = read(write("time,merchant,amount\n" + "\n".join(lines) + "\n" + stray))
    assert causes(chunk) == [(1, "ragged_row"), (2, "bad_time"), (3, "no_time"), (4, "bad_amount")]
    assert chunk.events.texts("merchant") == ["a", '5" disks'][: 1 + bool(stray)]


PIECES = [
    *',;"\n\r -(',
    "\0",
    "é",
    "1",
    "1,234",
    "1.5",
    "1e999",
    "$",
    "Total",
    "13/01/26",
    "9:30",
    "Mar",
]


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    head=st.sampled_from(["", "amount\n", "time,amount,card\n", "id;amount;label\n", "{", "["]),
    pieces=st.lists(st.sampled_from(PIECES), max_size=25),
)
def test_any_text_gives_valid_events_or_a_refusal(write, head, pieces):
    with suppress(SetupError):
        for chunk in read(write(head + "".join(pieces))):
            assert len(rows(chunk.events)) == len(chunk.labels)
            assert np.isfinite([chunk.events.time, chunk.events.amount]).all()


SCREENED = ["a", "7", "2026-03-09 12:00:00", "1.5", "1.0", "100 245", "2.7E+15", "'07", '="7"']
SCREENED += ["", " a", "7 ", "null", "N/A", r"\N", "NA", "nan", "\uff11", "Total", "time"]


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    column=st.sampled_from(["time", "card", "channel", "amount"]),
    cells=st.lists(st.sampled_from(SCREENED), min_size=1, max_size=2),
    separator=st.sampled_from(",;"),
)
def test_skipping_the_tidying_of_clean_columns_changes_nothing(tmp_path, column, cells, separator):
    def outcome():
        try:
            (chunk,) = read(tmp_path / "a.csv")
        except SetupError as refusal:
            return str(refusal)
        return rows(chunk.events), chunk.rejected, chunk.skipped

    usual = {"time": "2026-03-09T12:00:00Z", "card": "a", "channel": "chip", "amount": "1"}
    pl.DataFrame(usual | {column: cells}).write_csv(tmp_path / "a.csv", separator=separator)
    screened = outcome()
    with patch.object(TableFile, "_clean_cells", return_value={}):
        assert outcome() == screened


def test_a_quoted_cell_may_run_across_chunks(write):
    path = write("merchant,amount\n" + '"a\n\n\nb",1\n' * 20)
    assert [it["merchant"] for it in file_rows(path, chunk_rows=1)] == ["a\n\n\nb"] * 20


def test_a_date_and_a_time_of_day_may_be_two_columns(write):
    path = write("Day,At,amount\n9-Mar-26,12:00 PM,1\n")
    assert file_rows(path, time=["day", "at"])[0]["time"] == NOON


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_files_are_read(tmp_path, suffix):
    with xopen(tmp_path / f"events.csv.{suffix}", "wb", threads=0) as file:
        file.write(CLEAN.encode())
    assert file_rows(tmp_path / f"events.csv.{suffix}") == EXPECTED


def test_several_files_have_distinct_ids_and_one_row_order(write):
    found = file_rows(write("amount\n1\n2\n", "a.csv"), write('{"amount": 3}\n', "b.jsonl"))
    assert [(it["id"], it["time"]) for it in found] == [("0-0", 0), ("0-1", 1), ("1-0", 2)]


def test_json_lines_are_read_as_a_topic_is(tmp_path):
    lines = [b'{"a": {"n": 1}, "label": true}', b"", b'{"a": "\xff', b'{"a": {"n": 2}}\r']
    (tmp_path / "events").write_bytes(b"\xef\xbb\xbf" + b"\n".join(lines))
    (chunk,) = read(tmp_path / "events", amount="a.n")
    assert (causes(chunk), chunk.skipped) == ([(1, "not_json")], {"blank_row": 1})
    np.testing.assert_equal([chunk.events.amount, chunk.labels], [[1, 2], [1, np.nan]])


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_list_is_read_too(write, indent):
    path = write(json.dumps([{"amount": 1}, {"amount": 2}], indent=indent), "events.json")
    assert [it["amount"] for it in file_rows(path)] == [1, 2]


def test_a_json_list_on_one_line_may_be_longer_than_any_record(write):
    path = write(json.dumps([{"amount": 1, "note": "x" * 9000}] * 1000), "events.json")
    assert len(file_rows(path)) == 1000


@pytest.mark.parametrize(
    "time",
    [
        pl.Series([datetime.fromisoformat("2026-03-09T09:00")], dtype=pl.Datetime("ns")),
        pl.Series([datetime.fromisoformat("2026-03-09T01:00+01:00")]),
        pl.Series([int(NOON - 43200) * 10**6]),
        pl.Series(["2026-03-09T00:00:00Z"]),
    ],
)
def test_parquets_types_are_understood(tmp_path, time):
    columns = {"time": time, "amount": [Decimal("12.30")], "card": pl.Series([7], dtype=pl.UInt64)}
    columns |= {"at": [{"mcc": 742}], "features": [{"a": 0.5}], "approved": [False]}
    columns |= {"channel": pl.Series(["Chip"], dtype=pl.Categorical), "country": [None]}
    pl.DataFrame(columns).write_parquet(tmp_path / "[a].parquet")
    found = file_rows(tmp_path / "[a].parquet", category="at.mcc", time_zone="Asia/Tokyo")
    expected = {"id": "0-0", "time": NOON - 43200, "amount": 12.3, "card": "7", "approved": 0}
    assert found == [expected | {"category": "0742", "channel": "chip", "features.a": 0.5}]


def test_a_parquet_date_is_its_midnight(tmp_path):
    pl.DataFrame({"time": [date(2026, 3, 9)], "amount": [1]}).write_parquet(tmp_path / "a")
    assert file_rows(tmp_path / "a")[0]["time"] == NOON - 43200


@pytest.mark.parametrize(
    "ids", [["a", "é"], [1, 2], ["a", "b "], ["a\0b", "c"], ["a", ""], [" a", None], [None, None]]
)
def test_text_as_a_series_equals_text_as_a_list(write, ids):
    lines = [
        json.dumps({"id": it, "card": "4111111111111111", "merchant": it, "amount": 1})
        for it in ids
    ]
    events = read(write("\n".join(lines), "a.jsonl"))[0].events
    for field in KEYED_FIELDS:
        assert events.text.series(field, events.text_row).to_list() == events.texts(field)


@pytest.mark.parametrize(
    "text",
    [
        "Ref;Fraud;Known at\n7;yes;9 Mar 2026 12:00\n",
        '{"ref": 7, "fraud": 1, "known_at": 1773057600}',
    ],
)
def test_a_side_table_gives_the_columns_that_it_has(write, text):
    wanted = {"texts": ["id | ref", "card"], "truths": ["fraud"], "times": ["known_at"]}
    table = read_table(write(text, "verdicts"), InputSettings(), **wanted)
    assert table.to_dicts() == [{"id | ref": "7", "fraud": True, "known_at": NOON}]


@pytest.mark.parametrize(
    ("name", "count", "frauds"),
    [("ulb", 284_807, 492), ("handbook", 1_754_155, 14_681), ("sparkov", 350_641, 1_871)],
)
def test_the_public_sets_are_read_whole_with_their_settings(shared, name, count, frauds):
    mapping = load_settings(shared / f"data/{name}.toml").input.model_dump(exclude_unset=True)
    chunks = read(shared / f"data/{name}.parquet", **mapping)
    assert sum(len(it.events) for it in chunks) == count
    assert sum(it.labels.sum() for it in chunks) == frauds


@pytest.mark.parametrize(
    ("name", "time", "amount", "count", "last"),
    [
        ("birmingham-2016", "TRANS DATE", "ORIGINAL GROSS AMT", 52_466, "2016-12-31T00:00Z"),
        ("oxford-2017-q1", "Date", "Value", 1_141, "2017-03-30T00:00Z"),
        (
            "oxford-2017-q2",
            "FIN.TRANSACTION DATE",
            "FIN.TRANSACTION AMOUNT",
            653,
            "2017-06-29T00:00Z",
        ),
    ],
)
def test_councils_published_spending_backtests(shared, tmp_path, name, time, amount, count, last):
    mapped = load_settings(None, {"input": {"time": time, "amount": amount}})
    scores = backtest(tmp_path, shared / f"data/files/{name}.csv", settings=mapped).scores
    assert (scores.height, scores["time"].max()) == (count, datetime.fromisoformat(last))


def test_card_numbers_that_excel_ruined_are_refused(shared):
    with pytest.raises(SetupError, match="cc_num that were rounded"):
        read(shared / "data/files/saved-by-excel.csv", card="cc_num", amount="amt")


def test_text_that_parquet_holds_as_bytes_is_text(tmp_path):
    pl.DataFrame({"card": [b"tok_a"], "amount": [1.5]}).write_parquet(tmp_path / "a.parquet")
    assert file_rows(tmp_path / "a.parquet")[0]["card"] == "tok_a"
