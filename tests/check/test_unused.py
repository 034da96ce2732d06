import subprocess
import sys

import pytest

from tests.check.test_pasting import checked, lines
from tests.events.decoding import CARD_NUMBER, NOON, consume, new_topic
from worker.check import remarks_on
from worker.cli.check import show_remarks
from worker.errors import SetupError
from worker.settings import Settings
from worker.settings.input import InputSettings


def table(folder, *rows):
    (path := folder / "a.csv").write_text("\n".join(rows))
    return path


def run(*arguments):
    command = [sys.executable, "-m", "worker", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("tz", "CET", "a zone"),
        ("where", "Asia/Tokyo", "a zone"),
        ("shift", "+09:00", "a zone"),
        ("Settlement Ccy", "EUR", "a currency"),
        ("Importe", "7", "an amount"),
        ("Spesa", "7.25", "an amount"),
        ("Chargeback", "no", "a label"),
        ("Hour", "13", "a part of the time"),
    ],
)
def test_a_column_that_bears_on_the_meaning_is_named(tmp_path, name, value, kind):
    path = table(tmp_path, f"time,paid,{name},Memo", f"2026-03-09T12:00:00Z,1.50,{value},x")
    note = f"Not used, though it looks like {kind}: {name}."
    checkup = checked(path, amount="paid")
    assert (checkup.problems, checkup.notes) == ([], [note])
    assert remarks_on(path, InputSettings(amount="paid")) == [note]


def test_an_amount_of_zero_wherever_another_has_a_value_is_a_problem(tmp_path):
    def record(kind, amount, held):
        return {"kind": kind, "data": {"time": NOON, "amount": amount, "held": {"amount": held}}}

    path = lines(tmp_path, record("a", 1.5, 0), record("b", 0, 7.5), record("a", 2.5, None))
    (problem,) = checked(path, events="data").problems
    assert "zero or absent wherever held.amount has a value" in problem
    assert checked(path, events="data", skip={"$.kind": "b"}).problems == []


@pytest.mark.parametrize(
    ("name", "usual", "refund"),
    [("D/C", "", "C"), ("Débit/Crédit", "Débit", "Crédit"), ("isRefund", "0", "1")],
)
def test_a_mark_in_unknown_words_must_be_explained(tmp_path, name, usual, refund):
    path = table(tmp_path, f"amount,{name}", f"1.50,{usual}", f"2.50,{usual}", f"3.50,{refund}")
    (problem,) = checked(path).problems
    assert problem.startswith(f"{name} seems to mark refunds")
    assert checked(path, refunds={name: refund}).problems == []


def test_settings_and_members_without_effect_are_named(tmp_path):
    path = table(tmp_path, "time,amount,type", "2026-07-09 12:00,1.50,a", "2026-07-09 13:00,2.50,b")
    working = {"time_zone": "Europe/Paris", "skip": {"type": "b"}}
    assert checked(path, **working).notes == []
    idle = {"time_unit": "ms", "refunds": {"type": "refnud"}, "day_first": True}
    names = "input.day_first, input.refunds.type, input.time_unit"
    assert checked(path, **working | idle).notes == [f"Without effect on the sample: {names}."]


@pytest.mark.parametrize("codes", [("051", "812"), (5, 81), ("C", "E"), (True, False)])
def test_channels_that_are_bare_codes_need_their_meanings(tmp_path, codes):
    path = lines(tmp_path, *({"amount": 1.5, "channel": code} for code in codes))
    (problem,) = checked(path).problems
    assert "input.values.channel" in problem
    assert checked(path, values={"channel": {str(codes[1]): "online"}}).problems == []


def test_no_time_and_no_amount_are_said(tmp_path):
    path = table(tmp_path, "when,risk", "x,0.125")
    said = checked(path, features=["risk"]).notes
    assert [note[:19] for note in said] == ["No event has a time", "No event has an amo"]
    assert remarks_on(path, InputSettings(features=["risk"])) == said


def test_events_are_shown_beside_their_raw_values_with_card_numbers_masked(tmp_path):
    mistyped = CARD_NUMBER[:-1] + "9"
    rows = (
        f'13/03/2026,"1.234,50 €",{it},pay {CARD_NUMBER},hush' for it in (CARD_NUMBER, mistyped)
    )
    shown = run("check", table(tmp_path, "time,amount,card,merchant,other", *rows)).stdout
    cells = [line.split() for line in shown.splitlines()]
    assert ["row", "2", "time", "13/03/2026", "2026-03-13T00:00:00Z"] in cells
    assert ["amount", "1.234,50", "€", "1,234.50"] in cells
    assert ["card", "************4179", "card#2"] in cells
    assert CARD_NUMBER[:12] not in shown
    assert "hush" not in shown


def test_send_says_what_it_doubts_and_sends_nothing_implausible(kafka, tmp_path):
    rows = ["2026-03-09,1.50,no"] * 20_000 + ["1926-03-09,1.50,no"] * 5000
    path, topic = table(tmp_path, "time,amount,chargeback", *rows), new_topic(kafka)
    done = run("send", path, "--kafka", kafka.bootstrap_servers, "--topic", topic)
    assert done.returncode == 2
    assert "looks like a label: chargeback" in done.stderr
    assert "20% of the times are read as before 1990" in " ".join(done.stderr.split())
    assert consume(kafka, topic) == []


@pytest.mark.parametrize(
    ("rows", "cause", "answer"),
    [
        (["amount,side", "1.50,DR", "2.50,CR", "3.50,DR"], "side is CR", {"refunds": {}}),
        (["amount,", "1.50,", "2.50,CR", "3.50,"], "column 2 is CR", {"refunds": {}}),
        (["amount,credit", "1.50,0", "0,2.50", "3.50,0"], "zero", {"refund_amount": "credit"}),
    ],
)
def test_misread_amounts_in_any_file_stop_a_command_until_they_are_explained(
    tmp_path, rows, cause, answer
):
    (good := tmp_path / "good.csv").write_text("amount\n1.50")
    path = table(tmp_path, *rows)
    with pytest.raises(SetupError, match=rf"a\.csv: .*{cause}"):
        show_remarks([good, path], Settings())
    assert not any(cause in it for it in remarks_on(path, InputSettings(**answer)))


def test_rows_that_are_rejected_for_want_of_an_amount_stop_no_command(tmp_path):
    path = table(tmp_path, "amount,credit", "1.50,", ",2.50", "3.50,")
    assert 'input.refund_amount = "credit"' in remarks_on(path, InputSettings())[-1]


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("type", "debit credit prepaid"),
        ("payment_type", "Debit Credit Cash"),
        ("card_kind", "debit credit debit"),
        ("issuer_country", "US CR MX"),
    ],
)
def test_a_cards_funding_or_country_marks_no_refund(tmp_path, name, codes):
    path = table(tmp_path, f"amount,{name}", *(f"1.50,{it}" for it in codes.split()))
    assert checked(path).problems == []


def test_a_zone_in_the_title_of_the_times_is_named(tmp_path):
    path = table(tmp_path, "Date (PST),amount", "2026-03-09 12:00,1.50")
    assert "input.time_zone" in checked(path, time="Date (PST)").notes[0]
    assert checked(path, time="Date (PST)", time_zone="America/Los_Angeles").notes == []
