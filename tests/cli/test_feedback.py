import json

import msgspec
import pytest
from typer.testing import CliRunner

from tests.events.decoding import decode
from tests.stream.rig import until
from tests.stream.traffic import FLAG_ALL, changed, traffic, trained_model
from worker.cli import app
from worker.cli.operate.feedback import is_file
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.settings.input import InputSettings
from worker.stream.feedback_format import LabelRecord
from worker.tools.send_feedback import read_labels

NUMBER = "4111 1111 1111 1111"


def test_a_card_number_is_hashed_before_it_is_published_and_refused_without_a_secret(rig, kafka):
    kafka.create_topic(rig.feedback_topic)
    command = ("feedback", "tx_1", "--fraud", "--chargeback", "--card", NUMBER, "--wait", "0")
    refused = rig.command(*command)
    assert refused.returncode == 2
    assert "4111" not in refused.stderr
    assert "1 fraud" in rig.command(*command, overrides={"input.card_secret": "s" * 32}).stdout
    (record,) = rig.read(rig.feedback_topic)
    verdict = json.loads(record.value())
    cards = CardNames(InputSettings(card_secret="s" * 32), may_number=False)
    assert (verdict["id"], verdict["fraud"], verdict["source"]) == ("tx_1", True, "chargeback")
    assert cards.key(verdict["card"]) == cards.key(NUMBER)
    assert b"4111" not in record.value()


def test_a_verdict_finds_an_id_and_a_merchant_that_pass_for_card_numbers(rig, kafka):
    kafka.create_topic(rig.feedback_topic)
    command = ("feedback", NUMBER, "--fraud", "--merchant", NUMBER, "--wait", "0")
    assert rig.command(*command, overrides={"input.card_secret": "s" * 32}).stderr == ""
    (record,) = rig.read(rig.feedback_topic)
    assert b"4111" not in record.key() + record.value()
    sent = json.loads(record.value())
    events = decode({"id": NUMBER, "merchant": NUMBER, "amount": 1}, card_secret="s" * 32).events
    for given in ((NUMBER, NUMBER), (sent["id"], sent["merchant"])):
        verdict = LabelRecord(given[0], True, merchant=given[1])
        label = verdict.label(CardNames(InputSettings(card_secret="s" * 32), may_number=False), 0)
        assert (label.id, label.merchant) == (events.id[0], events.merchant[0])


def test_without_a_secret_only_the_id_that_alerts_show_finds_such_an_event(rig, kafka):
    kafka.create_topic(rig.feedback_topic)
    done = rig.command("feedback", NUMBER, "--fraud", "--merchant", NUMBER, "--wait", "0.1")
    assert "No worker has read 1 " in done.stderr
    assert (done.returncode, "1 will join no event" in done.stderr) == (0, True)
    (record,) = rig.read(rig.feedback_topic)
    assert b"4111" not in record.key() + record.value()
    cards = CardNames(InputSettings(), may_number=False)
    events = decode({"id": NUMBER, "merchant": NUMBER, "amount": 1}).events
    sent = msgspec.json.decode(record.value(), type=LabelRecord).label(cards, 0)
    assert sent == LabelRecord(NUMBER, True, merchant=NUMBER).label(cards, 0)
    assert sent.merchant == events.merchant[0]
    assert LabelRecord(events.texts("id")[0], True).label(cards, 0).id == events.id[0] != sent.id


def test_a_list_of_ids_takes_one_verdict_and_a_mistyped_file_is_no_id(rig, kafka, tmp_path):
    kafka.create_topic(rig.feedback_topic)
    (tmp_path / "ids.csv").write_text("id\na\nb\n")
    assert "No such file" in rig.command("feedback", str(tmp_path / "id.csv"), "--fraud").stderr
    assert (
        "2 fraud"
        in rig.command("feedback", str(tmp_path / "ids.csv"), "--fraud", "--wait=0").stdout
    )
    sent = [json.loads(record.value()) for record in rig.read(rig.feedback_topic)]
    assert [(it["id"], it["fraud"]) for it in sent] == [("a", True), ("b", True)]


def feedback(rig, *arguments, **overrides):
    return CliRunner().invoke(app, rig.arguments("feedback", *arguments, overrides=overrides))


def sent(rig):
    labels = [json.loads(record.value()) for record in rig.read(rig.feedback_topic)]
    return [(label["id"], label["fraud"]) for label in labels]


def test_verdicts_on_cases_and_alerts_join_their_events_and_a_wrong_id_is_told(
    rig, kafka, tmp_path
):
    kafka.create_topic(rig.feedback_topic)
    rig.pin(trained_model())
    cards = {"a1": "a", "a2": "a", "a3": "a", "b1": "b", "b2": "b"}
    rig.send(
        [
            changed(traffic(2000)[0], id=it, card=card, merchant=card, bin=None)
            for it, card in cards.items()
        ]
    )
    worker = rig.thread(FLAG_ALL)
    rig.drain()
    alerts = {alert["event"]["id"]: alert for alert in rig.alerts()}

    as_in_the_table = alerts["b1"]["case_id"][:8] + "*"
    assert (
        "Joined to their events: 2 of 2"
        in feedback(rig, as_in_the_table, "--fraud", "--wait=120").stdout
    )
    rows = [f"{alerts['a2']['alert_id']},no", f"{alerts['a1']['case_id']},yes", "typo,yes"]
    (tmp_path / "v.csv").write_text("\n".join(["id,fraud", *rows]))
    feedback(rig, str(tmp_path / "v.csv"), "--wait=0")
    expected = [("b1", True), ("b2", True), ("a2", False), ("a1", True), ("a3", True)]
    assert sent(rig) == [*expected, ("typo", True)]

    until(lambda: worker.status.feedback == {"joined": 5, "unmatched": 1})
    worker.stop()  # It shares its labels as it stops, so the report needn't wait for them.
    done = feedback(rig, str(tmp_path / "v.csv"), "--wait=0.1")
    assert "Joined to their events: 3 of 4" in done.stdout
    assert "found the event of 1: typo." in done.stderr


def test_an_events_own_id_wins_and_the_start_of_two_cases_is_refused(rig, kafka):
    kafka.create_topic(rig.feedback_topic)
    alert = {"alert_id": "f" * 24, "opens_case": True, "risk": 3, "reasons": []}
    cases = {"x": "a" * 24, "y": "a" * 23 + "b", "12345678": "12345678" * 3, "z": "12345678" * 3}
    alerts = [alert | {"case_id": case, "event": {"id": event}} for event, case in cases.items()]
    rig.send([(b"k", json.dumps(it)) for it in alerts], rig.alerts_topic)
    assert "begins several cases" in str(feedback(rig, "a" * 8, "--fraud").exception)
    feedback(rig, "12345678", "--fraud", "--wait=0")
    unread = feedback(rig, "a" * 24, "--fraud", "--wait=0", **{"kafka.alerts_topic": "absent"})
    assert "can't be looked up" in unread.stderr
    feedback(rig, "order.abc", "--event", "--fraud", "--wait=0")
    assert sent(rig) == [("12345678", True), ("a" * 24, True), ("order.abc", True)]


@pytest.mark.parametrize(
    "name", ["verdicts.cvs", "verdicts", "verdcts", "march.xls", "out/march", "./a/b", "a.csv"]
)
def test_a_misspelt_files_name_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "verdicts.csv").write_text("id\na\n")
    with pytest.raises(SetupError, match="No such file") as refusal:
        is_file(name)
    assert ("Did you mean verdicts.csv?" in str(refusal.value)) == name.startswith("verd")
    assert not any(map(is_file, ["tx_81", "2026.0042", "aGk/Pz8+", "x" * 1000, "a\0b/c"]))


def test_a_files_own_verdicts_are_never_overruled(tmp_path):
    (tmp_path / "a.csv").write_text("id,fraud\na,no\n")
    with pytest.raises(SetupError, match="verdicts of its own"):
        read_labels(tmp_path / "a.csv", InputSettings(), "analyst", fraud=True)


def test_a_spreadsheets_file_gives_the_same_verdicts_as_json_lines(tmp_path):
    (tmp_path / "a.csv").write_text(
        "ID;Fraud;Source;known_at\r\n007;Yes;Chargeback;2026-03-09 14:00\r\nb;no;;\r\nc;;;\r\n",
        "utf-8-sig",
    )
    (tmp_path / "a.jsonl").write_text(
        '{"id": "007", "fraud": true, "source": "chargeback", "known_at": "2026-03-09T14:00:00Z"}\n'
        '{"id": "b", "fraud": false}\n'
    )
    saved, clean = (
        read_labels(tmp_path / n, InputSettings(), "analyst") for n in ("a.csv", "a.jsonl")
    )
    assert saved == clean
    assert [(it.id, it.fraud) for it in clean] == [("007", True), ("b", False)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,note\na,b\n", "columns id and fraud"),
        ("id,fraud\na,1\n,1\n", "row 2 of data: the id"),
        ("id,fraud,source\na,1,rumour\n", "analyst or chargeback"),
    ],
)
def test_a_faulty_file_is_refused_by_cause(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(SetupError, match=cause):
        read_labels(tmp_path / "a.csv", InputSettings(), "analyst")
