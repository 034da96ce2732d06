import json

import pytest

from tests.stream.rig import Rig
from tests.stream.traffic import changed, traffic, trained_model
from worker.errors import SetupError
from worker.store.model_file import write_model
from worker.tools.explain import parse_alerts

HOSTILE = "big\x1b[2J"


@pytest.fixture(scope="module")
def rig(kafka, redis_server, tmp_path_factory):
    """A deployment that has refitted as it went, and stopped."""
    overrides = {"alerts.rate": 0.02, "redis.keep_models": 200}
    with Rig(kafka, redis_server, tmp_path_factory.mktemp("explain"), 2, overrides) as rig:
        records = traffic(12_000)
        rig.send([*records, changed(records[-1], id=HOSTILE, amount=9e6)])
        rig.run()
        yield rig


@pytest.fixture(scope="module")
def alerts(rig):
    return rig.alerts()


def explained(rig, *arguments, stdin=None, status=0):
    done = rig.command("model", "explain", *arguments, "--json", stdin=stdin)
    assert done.returncode == status, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_every_alert_is_reproduced_exactly_by_its_own_model(rig, alerts):
    assert len({alert["model"] for alert in alerts}) > 1
    reports = explained(rig, "-", stdin="\n".join(map(json.dumps, alerts)))
    fields = ("alert_id", "model", "risk", "anomaly_score")
    for alert, report in zip(alerts, reports, strict=True):
        assert [report[field] for field in fields] == [alert[field] for field in fields]
        assert report["reasons"] == [reason["text"] for reason in alert["reasons"]]


def test_an_edited_alert_is_not_reproduced(rig, alerts, tmp_path):
    edited = alerts[0] | {"risk": round(alerts[0]["risk"], 2)}
    (tmp_path / "a.json").write_text(json.dumps([edited, alerts[1]], indent=2), "utf-16")
    reports = explained(rig, str(tmp_path / "a.json"), status=1)
    assert [report["reproduced"] for report in reports] == [False, True]


def test_an_alert_whose_model_is_gone_is_explained_from_an_exported_file(rig, alerts, tmp_path):
    elsewhere, alert = {"name": f"{rig.name}-other"}, json.dumps(alerts[0])
    done = rig.command("model", "explain", "-", stdin=alert, overrides=elsewhere)
    assert (done.returncode, "give --model FILE" in done.stderr) == (2, True)
    write_model(rig.models.named(alerts[0]["model"]), tmp_path / "a")
    assert explained(rig, "-", "--model", str(tmp_path / "a"), stdin=alert)[0]["reproduced"]


def test_an_alert_is_found_by_its_id_and_can_be_scored_by_another_model(rig, alerts):
    rig.models.add_without_serving(other := trained_model())
    (report,) = explained(rig, alerts[3]["alert_id"], "--model", other.name)
    assert (report["event"], report["model"]) == (alerts[3]["event"]["id"], other.name)
    assert report["risk"] != alerts[3]["risk"]


def test_an_alert_is_found_by_its_event_and_shown_as_text(rig):
    shown = rig.command("model", "explain", HOSTILE).stdout
    assert "big\\x1b[2J: It was flagged. Both scores are exactly the alert's." in shown


def test_an_unflagged_event_gets_its_risk_the_threshold_and_the_age_of_the_answer(rig, alerts):
    flagged = {alert["event"]["id"] for alert in alerts}
    event = next(name for n in range(11_900, 12_000) if (name := f"tx_{n}") not in flagged)
    (report,) = explained(rig, event)
    assert report["risk"] < report["threshold"]
    assert "below the threshold" in report["outcome"]
    assert report["snapshot_next_offset"] == rig.ends()[report["partition"]]
    assert 0 <= report["snapshot_age_s"] < 600


def test_another_model_is_refused_for_an_event_without_an_alert(rig):
    done = rig.command("model", "explain", "tx_0", "--model", "serving")
    assert (done.returncode, "--model is only for alerts" in done.stderr) == (2, True)


def test_an_unknown_id_is_not_echoed_if_it_is_a_card_number(rig):
    done = rig.command("model", "explain", "4000056655665556")
    assert done.returncode == 2
    assert "give the id that the alert shows" in done.stderr
    secret = {"input.card_secret": "s" * 32}
    keyed = rig.command("model", "explain", "4000056655665556", overrides=secret)
    assert (keyed.returncode, "The oldest snapshot was saved" in keyed.stderr) == (2, True)
    assert "4000056655665556" not in done.stderr + keyed.stderr


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"risk": 1', "3", pytest.param("[" * 100_000, id="deep")]
)
def test_text_that_is_no_alert_gets_one_line(text):
    with pytest.raises(SetupError, match=r"^a\.json (is not alerts|holds no alert)[^\n]*$"):
        parse_alerts(text, "a.json")
