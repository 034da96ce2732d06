import json
import subprocess
import sys
import uuid

import pytest
from redis import Redis

from tests.events.decoding import CARD_NUMBER, NOON, SECRET, new_topic, produce
from tests.events.registry import Registry, avro_record
from tests.servers import free_port
from worker.card_numbers import card_number_in
from worker.check import check_input
from worker.settings import Settings, load_settings

CARDS = list(filter(card_number_in, map(str, range(4 * 10**15, 4 * 10**15 + 100))))


def event(number, **more):
    known = {"id": f"tx{number}", "time": NOON + number, "card": f"c{number % 10}"}
    return known | {"amount": 1.5 + number} | more


def keyed(record, by="card"):
    return {"key": record[by], "value": json.dumps(record)}


@pytest.fixture(scope="module")
def outputs(kafka):
    return {"alerts_topic": new_topic(kafka), "dead_letter_topic": new_topic(kafka)}


@pytest.fixture
def check_topic(kafka, redis_server, outputs):
    def run(records, partitions=1, url=redis_server.url, name=None, topics=(), **mapping):
        topic = new_topic(kafka, partitions)
        produce(kafka, topic, records)
        servers = {"bootstrap_servers": kafka.bootstrap_servers, "input_topic": topic}
        flags = {"kafka": servers | outputs | dict(topics), "redis": {"url": url}, "input": mapping}
        return check_input(load_settings(None, flags | {"name": name or topic}), None, 1000)

    return run


def test_a_sound_topic_has_no_problem_and_nothing_is_written(check_topic, kafka, redis_server):
    name = f"check-{uuid.uuid4().hex}"
    checkup = check_topic([keyed(event(number)) for number in range(100)], 3, name=name)
    assert (checkup.problems, checkup.proposal, checkup.survey.events) == ([], None, 100)
    assert checkup.survey.facts["keyed by card"] == "yes"
    assert "amount_vs_card" in checkup.survey.facts["features"]
    assert "country_rarity" in checkup.survey.facts["no value yet"]
    admin = kafka.admin()
    groups = admin.list_consumer_groups().result().valid
    assert not [group for group in groups if name in group.group_id]
    assert not Redis.from_url(redis_server.url).keys(f"{name}*")


def test_a_topic_keyed_by_something_else_is_a_problem(check_topic):
    checkup = check_topic([keyed(event(number), by="id") for number in range(100)], 3)
    assert "rekey" in "".join(checkup.problems)


def test_repeats_lateness_skips_and_rejections_are_shown(check_topic):
    records = [event(100), event(10), event(10), event(3, amount="x")]
    found = check_topic([*map(keyed, records), {"value": None}]).survey
    assert found.facts["repeats"].startswith("1 ")
    assert found.facts["lateness"].endswith("at most 90 s")
    assert found.skipped == {"tombstone": 1}
    assert [(count, it.offset, it.cause) for count, it in found.rejected] == [(1, 3, "bad_amount")]


def test_card_numbers_need_a_secret_and_are_never_shown(check_topic):
    records = [keyed(event(1, card=CARD_NUMBER, merchant=CARD_NUMBER))]
    without, with_secret = check_topic(records), check_topic(records, card_secret=SECRET)
    assert "CARD_SECRET" in without.problems[0]
    assert with_secret.problems == []
    assert with_secret.survey.facts["hidden merchants"].startswith("1 of ")
    assert CARD_NUMBER not in str(without) + str(with_secret)


def test_a_mistyped_path_is_a_problem(check_topic):
    checkup = check_topic([keyed(event(1))], card="crad")
    assert checkup.problems == ["No event has a value at input.card: check the path."]


def test_fields_that_a_mapping_leaves_out_are_pointed_out(check_topic):
    records = [keyed(event(1, total=2.5, ccy="EUR", mcc="5411", merchant="m"))]
    checkup = check_topic(records, amount="total", category="")
    assert checkup.survey.facts["could also be mapped"] == 'currency = "ccy"'
    assert checkup.problems == []


def test_each_failed_connection_is_named_and_the_sample_is_still_read(check_topic):
    closed = f"redis://127.0.0.1:{free_port()}"
    checkup = check_topic([keyed(event(1))], url=closed, topics={"alerts_topic": "never-made"})
    assert [it.subject for it in checkup.probes if not it.passed] == ["topic never-made", "Redis"]
    assert checkup.survey.events == 1


def test_an_empty_topic_says_so(check_topic):
    assert check_topic([]).problems == ["There is no record to look at yet."]


def test_a_mapping_is_proposed_for_avro(check_topic):
    with Registry() as registry:
        write = registry.add_avro(1, avro_record("P", txn_id="string", total="double"))
        records = [{"value": write({"txn_id": "a", "total": 1.5})}]
        checkup = check_topic(records, format="avro", registry_url=registry.url)
    assert checkup.proposal.settings == {"id": "txn_id", "amount": "total"}
    assert checkup.survey.events == 1


def test_the_command_shows_hostile_text_as_text(tmp_path):
    (tmp_path / "a.csv").write_text("Merchant Name,Amt\n[red]\x1b[2Jx,1.5\n")
    command = [sys.executable, "-m", "worker", "check", tmp_path / "a.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert 'merchant = "Merchant Name"' in done.stdout
    assert r"[red]\x1b[2Jx" in done.stdout


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.json", "[]", "no record"),
        ("a.csv", "1,4111111111111111,3.5\n2,4111111111111111,4.5\n", "no header"),
        ("a.csv", "amount\n-1.5\n-2.5\n3.5\n", "input.purchases"),
        ("a.csv", "id,amount\na,1.5\na,2.5\nb,1.5\n", "repeat an id"),
        ("a.jsonl", '{"amount": 1, "time": "20260309"}', "input.time_format"),
        ("a.jsonl", '{"amount": 1, "time": 20260309120000}', "input.time_format"),
        ("a.csv", "merchant,amount\n" + "".join(f"{it},1.5\n" for it in CARDS), "card numbers"),
    ],
)
def test_a_file_that_would_be_misread_is_a_problem(tmp_path, name, text, problem):
    (tmp_path / name).write_text(text)
    (found,) = check_input(Settings(), tmp_path / name, 100).problems
    assert problem in found
