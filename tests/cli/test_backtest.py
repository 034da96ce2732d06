import uuid

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.backtest.history import Result, save, traffic
from tests.events.decoding import produce
from tests.events.registry import Registry
from worker.cli import app
from worker.errors import SetupError


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(traffic()[:3000], tmp_path / "events.csv")

    def command(*arguments):
        return CliRunner().invoke(app, ["backtest", *arguments], catch_exceptions=False).stdout

    return command


def test_it_summarises_the_result_and_names_the_report(run, tmp_path):
    output = run("events.csv", "--feedback", "verdicts", "--verdict-delay", "1h", "--top-k", "5")
    metrics = Result(tmp_path / "backtest").metrics
    assert f"caught {metrics['frauds_caught']} of {metrics['frauds']} frauds" in output
    assert "Largest amount first" in output
    assert output.endswith("Report: backtest/report.html\n")
    assert (metrics["k"], metrics["feedback"]["verdict_delay_s"]) == (5, 3600)
    assert metrics["feedback"]["chargeback_delay_s"] is None


def test_users_text_stays_text_in_the_terminal(run, tmp_path):
    save(traffic().with_columns(card=pl.lit("[red]\x1b[2Jx")), tmp_path / "events.csv")
    output = run("events.csv")
    assert "[red]\\x1b[2Jx" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either files"),
        ("events.csv --topic events", "either files"),
        ("missing.csv", "missing.csv"),
        ("events.csv --labels missing.csv", "missing.csv"),
        ("events.csv --verdict-delay soon", "--verdict-delay"),
        ("events.csv --case-cost -5", "--case-cost"),
        ("events.csv --case-cost 4,50", "--case-cost"),
        ("events.csv --block-delay soon", "--block-delay"),
        ("events.csv --case-cost 5 --exchange-rate USD=0.9", "5EUR"),
        ("events.csv --case-cost 5EUR --exchange-rate USD=0", "--exchange-rate"),
        ("events.csv --case-cost 5EUR --exchange-rate EUR=2", "two values"),
        ("events.csv --score-from 200%", "--score-from"),
        ("events.csv --label-columns id", "--labels"),
        ("events.csv --out events.csv", "--out"),
        ("events.csv --set input.amount=card", "No record could be used"),
    ],
)
def test_a_mistake_is_named(run, arguments, message):
    with pytest.raises(SetupError, match=message):
        run(*arguments.split())


def test_only_publish_writes_to_redis_and_the_model_can_then_be_replayed(
    run, tmp_path, redis_server
):
    deployment = ("--redis", redis_server.url, "--set", f"name=backtest-{uuid.uuid4().hex}")
    run("events.csv", *deployment)
    with pytest.raises(SetupError, match="No model is stored"):
        run("events.csv", "--model", "serving", *deployment)
    output = run("events.csv", "--publish", *deployment)
    published = Result(tmp_path / "backtest").metrics["model"]["name"]
    assert f"Published model {published}" in output
    run("events.csv", "--model", "serving", "--out", "pinned", *deployment)
    assert {alert["model"] for alert in Result(tmp_path / "pinned").alerts} == {published}


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"time": "1971" + pl.col("time").str.slice(4)}, "before 1990"),
        ({"amount": pl.lit(0.0)}, "amounts at amount are zero"),
    ],
    ids=["1971", "zeros"],
)
def test_implausible_events_stop_it_from_a_file_or_a_topic(run, tmp_path, kafka, column, message):
    rows = traffic()[:200].with_columns(**column)
    topic = kafka.create_topic(f"implausible-{uuid.uuid4().hex}", 1)
    produce(kafka, topic, ({"value": line} for line in rows.write_ndjson().splitlines()))
    save(rows, tmp_path / "second.csv")
    for source in ("events.csv second.csv", f"--topic {topic} --kafka {kafka.bootstrap_servers}"):
        with pytest.raises(SetupError, match=message):
            run(*source.split())
        assert not list(tmp_path.glob("backtest/*"))


def test_a_registry_that_is_down_is_named(run, kafka):
    with Registry() as stopped:
        topic = kafka.create_topic(f"framed-{uuid.uuid4().hex}", 1)
    produce(kafka, topic, [{"value": b"\0\0\0\0\1abc"}])
    mapping = f"--set input.format=avro --set input.registry_url={stopped.url}"
    with pytest.raises(SetupError, match="Can't reach the Schema Registry"):
        run("--topic", topic, "--kafka", kafka.bootstrap_servers, *mapping.split())


def test_a_file_without_amounts_is_said_to_have_none(run, tmp_path):
    rows = traffic()[:200].select("id", "time", "card", score="amount", Currency_Code="currency")
    save(rows, tmp_path / "bare.csv")
    result = CliRunner().invoke(app, ["backtest", "bare.csv", "--set", 'input.features=["score"]'])
    assert result.exit_code == 0
    assert "No event has an amount" in result.stderr
    assert "Currency_Code" in result.stderr
