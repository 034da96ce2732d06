"""Every command over TLS, each as a user that has only the documented permissions."""

import json
from contextlib import closing

from tests.connections.documented import COMMANDS, kafka_grants
from tests.review.office import Office, alert, event
from tests.servers.secured import PASSWORD
from tests.stream.rig import nested, until
from tests.stream.traffic import changed, traffic, trained_model
from worker.review.database.connection import Database
from worker.review.service import running_review
from worker.settings import load_settings


def review_reads_and_sends(rig, user, folder):
    ours = {"review.port": 0, "review.database": f"sqlite:///{folder}/review.db"}
    settings = load_settings(None, nested(rig.flags | user | ours))
    with closing(Database(ours["review.database"])) as database:
        office = Office(database)
        office.raise_alerts(alert("c", event("by hand")))
        office.decide("c", fraud=False)
    with running_review(settings) as (_, health):
        counts = health.counts
        until(lambda: counts["labels"] == 2 and counts["alerts"] and counts["events"] == 3001)
        until(lambda: health.model)
        assert health.faults == {}


def test_every_command_works_with_only_the_documented_permissions(
    make_rig, secured_kafka, secured_redis, as_kafka_user, as_redis_user, tmp_path
):
    rig = make_rig(2, as_redis_user(secured_redis.url), kafka=secured_kafka)
    source = secured_kafka.create_topic(f"{rig.name}-source")
    secured_kafka.create_topic(rig.feedback_topic)
    secured_kafka.allow(grant for command in COMMANDS for grant in kafka_grants(rig, command))
    rig.pin(trained_model())
    records = traffic(3000)
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(value for _, value in records[:2000]))
    rig.send([*records[2000:], changed(records[-1], id="huge", amount=9e6)], source)

    def succeed(command, *arguments):
        done = rig.command(command, *arguments, overrides=as_kafka_user(command))
        assert done.returncode == 0, done.stdout + done.stderr
        assert PASSWORD not in done.stdout + done.stderr
        return done.stdout

    worker = rig.start(overrides=as_kafka_user("run") | {"kafka.client.debug": "conf,security"})
    succeed("send", str(tmp_path / "a.jsonl"))
    rekey = rig.start("rekey", source, overrides=as_kafka_user("rekey"))
    succeed("feedback", "tx_5", "--fraud", "--wait", "0")
    until(lambda: len(rig.read(rig.input, 2)) == 3001 or not rekey.alive, "the copy")
    assert rekey.alive, rekey.text
    rekey.kill()
    rig.send([(b"tok", b"not json")])
    rig.drain()
    worker.await_event("feedback_topic_found")
    review_reads_and_sends(rig, as_kafka_user("review"), tmp_path)
    assert "feedback" in succeed("check")
    counts = worker.stop()
    assert (counts["scored"], counts["rejected"]) == (3001, 1)
    assert sum(counts["feedback"].values()) == 2
    assert "sasl.password" in worker.text
    assert PASSWORD not in worker.text + rekey.text

    alerts = map(json.loads, succeed("alerts", "--from-start", "--json").splitlines())
    assert "huge" in [alert["event"]["id"] for alert in alerts]
    case = rig.alerts()[-1]["case_id"]
    assert "Ids of alerts or cases: 1." in succeed("feedback", case, "--fraud", "--wait", "0.1")
    assert "tx_2500" in succeed("model", "explain", "tx_2500")
    succeed("backtest", "--topic", rig.input, "--model", "serving", "--out", str(tmp_path / "out"))
    assert "huge" in (tmp_path / "out/alerts.jsonl").read_text()
    assert "keeps each card's past out" in succeed("forget", "tok_1", "--wait", "0")
    assert rig.command("reset", "--all", "--yes").returncode == 0
    assert rig.models.catalog().serving is None


def test_setup_names_the_permission_that_it_lacks_and_works_with_the_documented_ones(
    make_rig, secured_kafka, as_kafka_user
):
    rig = make_rig(1, kafka=secured_kafka)
    refused = rig.command("setup", overrides=as_kafka_user("client"))
    assert refused.returncode == 2
    assert refused.stdout.count("lacks the ACL Create") == 4
    assert "retention.ms=-1" in refused.stdout
    secured_kafka.allow(kafka_grants(rig, "setup"))
    done = rig.command("setup", overrides=as_kafka_user("setup"))
    assert done.returncode == 0, done.stdout + done.stderr
    said = ("exists:", "that takes DescribeConfigs", "created:")
    assert list(map(done.stdout.count, said)) == [3, 3, 1]
