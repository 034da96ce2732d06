"""A pasted proposal reads the input rightly, or `check` asks for what is missing."""

import json
import re
import tomllib
from datetime import datetime

import pytest

from tests.check.exports import EXPORTS
from tests.events.decoding import NOON, file_rows
from worker.check import check_input
from worker.settings import load_settings


def checked(path, **mapping):
    return check_input(load_settings(None, {"input": mapping}), path, 2000)


def pasted(path, **given):
    proposal = checked(path, **given).proposal
    return (tomllib.loads(proposal.toml())["input"] if proposal else {}) | given


def followed(path, **mapping):
    """The mapping, with each setting that a problem spells out."""
    for problem in checked(path, **mapping).problems:
        mapping |= tomllib.loads(
            re.search(r'input\.(\w+ = (true|"[^"]*"|[\[{].*[\]}]))', problem)[1]
        )
    assert checked(path, **mapping).problems == []
    return mapping


def lines(folder, *records):
    (path := folder / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    return path


def changes(folder, name, values):
    rows = ({"id": at, "amount": 5.5, name: value} for at, value in enumerate(values))
    return lines(folder, *({"op": "c", "after": row} for row in rows))


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_read_rightly_once_every_question_is_answered(tmp_path, name):
    export, path = EXPORTS[name], tmp_path / "a.csv"
    path.write_text(export.text(), "utf-8")
    mapping = pasted(path)
    for setting, answer in export.answers.items():
        if setting != "refund_amount":
            assert f"input.{setting}" in " ".join(checked(path, **mapping).problems)
        mapping[setting] = answer
    assert checked(path, **mapping).problems == []
    events = file_rows(path, **mapping)
    times = (f"2025-07-{day}T{export.clock_utc}Z" for day in (13, 14, 15))
    assert [it["time"] for it in events] == [datetime.fromisoformat(it).timestamp() for it in times]
    assert [it["amount"] for it in events] == [12.5, -900, 3.1]
    assert {it.get("currency") for it in events} == {export.currency}
    assert len({it["card"] for it in events if "card" in it}) == export.cards


def test_a_row_that_is_pending_costs_no_other_its_date(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("Date Cleared,Amount\nPENDING,1.50\n09 Mar 2026,2.50\n09 Mar 2026,3.50\n")
    found = checked(path, **pasted(path)).survey
    assert [it[3] for it in found.first_events if it[1] == "time"] == ["2026-03-09T00:00:00Z"] * 2
    ((count, first),) = found.rejected
    assert (count, first.offset, first.cause) == (1, 0, "bad_time")
    assert found.problems == []
    skip = tomllib.loads(re.search(r"input\.(skip = .*)\.$", found.notes[0])[1])
    assert len(file_rows(path, **pasted(path), **skip)) == 2


def test_a_clock_that_is_mapped_alone_is_given_its_date(tmp_path):
    (path := tmp_path / "a.csv").write_text(EXPORTS["split dates"].text())
    advice = 'set input.time = ["Year", "Month", "Day", "Time"].'
    assert checked(path, time="Time", amount="Amount").problems[0].endswith(advice)


def test_a_merchants_credits_are_not_made_refunds(tmp_path):
    (path := tmp_path / "a.csv").write_text("Gross,Side\n1.50,Credit\n2.50,Credit\n")
    assert pasted(path) == {"amount": "Gross"}
    path.write_text(path.read_text() + "3.50,Debit\n")
    assert pasted(path) == {"amount": "Gross"}
    assert "input.refunds" in checked(path, amount="Gross").problems[0]
    assert checked(path, amount="Gross", refunds={"Side": "Debit"}).problems == []


def test_decimals_that_each_state_their_scale_get_none_proposed(tmp_path):
    amounts = [{"scale": 1, "value": "fQ=="}, {"scale": 3, "value": "BOI="}]
    path = changes(tmp_path, "amount", amounts)
    assert pasted(path) == {"envelope": "debezium"}
    assert [it["amount"] for it in file_rows(path, **pasted(path))] == [12.5, 1.25]


def test_days_since_1970_are_proposed_as_days_and_otherwise_asked_for(tmp_path):
    path = changes(tmp_path, "time", [20521, 20522])
    for mapping in (pasted(path), followed(path, envelope="debezium")):
        assert file_rows(path, **mapping)[0]["time"] == NOON - 12 * 3600


def test_a_zone_that_epochs_ignore_leads_to_the_setting_for_a_local_clock(tmp_path):
    path = changes(tmp_path, "time", [int(NOON + 9 * 3600) * 1000])
    mapping = {"envelope": "debezium", "time_zone": "Asia/Tokyo"}
    assert file_rows(path, **followed(path, **mapping))[0]["time"] == NOON
    assert checked(path, **mapping, time_is_local=False).problems == []


@pytest.mark.parametrize(
    ("name", "forgotten"),
    [
        ("purchase cards", {"refunds": None}),
        ("dutch bank", {"refunds": None}),
        ("bank with zeros in the other column", {"refund_amount": None}),
        ("paypal with a zone's name", {"time": ["Date", "Time"]}),
    ],
)
def test_advice_on_a_users_own_mapping_works_as_it_is_written(tmp_path, name, forgotten):
    (path := tmp_path / "a.csv").write_text(EXPORTS[name].text(), "utf-8")
    right = pasted(path)
    own = {setting: it for setting, it in (right | forgotten).items() if it is not None}
    assert own != right == followed(path, **own)


def test_a_proposal_of_no_path_is_not_made_again_once_pasted(tmp_path):
    (path := tmp_path / "a.csv").write_text("amount,side\n1.50,DR\n2.50,CR\n3.50,DR\n")
    assert pasted(path) == {"refunds": {"side": ["CR"]}}
    assert checked(path, **pasted(path)).problems == []


_UNRESOLVED = {
    "confluent_datagen.jsonl": "no amount",
    "iso8583_json.jsonl": "no amount",
    "schema_registry_framed.jsonl": "rejected",
    "saved-by-excel.csv": "rounded",
}


def test_every_public_file_and_shape_passes_under_its_proposal_or_is_told_why_not(shared):
    patterns = ("shapes/*.jsonl", "data/*.parquet", "data/files/*.csv")
    paths = [path for pattern in patterns for path in shared.glob(pattern)]
    problems = {path.name: " ".join(checked(path, **pasted(path)).problems) for path in paths}
    assert len(problems) >= 13
    assert {name: it for name, it in problems.items() if name not in _UNRESOLVED and it} == {}
    assert all(why in problems[name] for name, why in _UNRESOLVED.items())


@pytest.mark.parametrize("name", ["ulb", "handbook", "sparkov"])
def test_the_public_sets_own_settings_pass(shared, name):
    settings = load_settings(shared / f"data/{name}.toml", {})
    assert check_input(settings, shared / f"data/{name}.parquet", 2000).problems == []


def test_a_clock_under_our_own_name_is_proposed_with_its_date(tmp_path):
    (path := tmp_path / "a.csv").write_text("date,time,amount\n2026-03-09,12:00,1.50\n")
    assert file_rows(path, **pasted(path))[0]["time"] == NOON


def test_dates_under_any_name_are_found_beside_a_row_without_one(tmp_path):
    (path := tmp_path / "a.csv").write_text("Posted,Amount\n--,1.50\n" + "2026-03-09,2.50\n" * 2)
    assert pasted(path)["time"] == "Posted"
    assert checked(path, **pasted(path)).problems == []


def test_a_proposal_gives_no_unit_that_would_let_implausible_times_through(tmp_path):
    path = changes(tmp_path, "created", [2026072, 2026073])
    assert "before 1990" in checked(path, **pasted(path)).problems[0]


def test_stripes_hundredths_of_whole_currencies_are_proposed(tmp_path):
    paid = ({"id": it, "amount": 700, "currency": it} for it in ("isk", "ugx", "jpy"))
    path = lines(tmp_path, *({"data": {"object": it}} for it in paid))
    assert [it["amount"] for it in file_rows(path, **pasted(path))] == [7, 7, 700]
