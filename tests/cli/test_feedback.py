import json

import msgspec
import pytest

from tests.events.decoding import decode
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.settings.input import InputSettings
from worker.stream.feedback_format import LabelRecord
from worker.tools.send_feedback import read_labels

NUMBER = "4111 1111 1111 1111"


def test_a_card_number_is_hashed_before_it_is_published_and_refused_without_a_secret(rig, kafka):
    kafka.create_topic(rig.feedback_topic)
    command = ("feedback", "tx_1", "--fraud", "--chargeback", "--card", NUMBER)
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
    command = ("feedback", NUMBER, "--fraud", "--merchant", NUMBER)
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
    done = rig.command("feedback", NUMBER, "--fraud", "--merchant", NUMBER)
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
    assert "2 fraud" in rig.command("feedback", str(tmp_path / "ids.csv"), "--fraud").stdout
    sent = [json.loads(record.value()) for record in rig.read(rig.feedback_topic)]
    assert [(it["id"], it["fraud"]) for it in sent] == [("a", True), ("b", True)]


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
