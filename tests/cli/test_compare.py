import json
import shutil

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.backtest.history import Result, save, traffic
from worker.cli import app
from worker.errors import SetupError

TRICKY = "=[red]\x1b[2J"


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    rows = traffic()[:4000].with_columns(card=TRICKY + pl.col("card"))
    whole, part = save(rows, folder / "whole.parquet"), save(rows[:9], folder / "part.parquet")
    command("backtest", whole, "--out", folder / "usual", "--case-cost", "5")
    more = ("--case-cost", "5", "--set", "alerts.rate=0.02", "--top-k", "7")
    more += ("--set", 'alerts.rules=[{name="dear", action="shadow", when={amount={above=300}}}]')
    command("backtest", whole, "--out", folder / "eager", *more)
    command("backtest", part, "--out", folder / "tiny")
    return folder


def words(output, start):
    return next(line.split() for line in output.splitlines() if line.startswith(start))


def test_it_shows_what_differs_and_the_cases_of_only_one(runs, tmp_path):
    output = command("compare", runs / "usual", runs / "eager", "--csv", tmp_path / "own.csv")
    usual, eager = Result(runs / "usual"), Result(runs / "eager")
    assert "the same events, with the same labels" in output
    assert words(output, "alerts.rate") == ["alerts.rate", "0.002", "0.02"]
    assert words(output, "--top-k") == ["--top-k", "–", "7"]
    assert words(output, "dear")[:4] == ["dear", "–", "–", str(eager.metrics["rules"][0]["hits"])]
    assert b'<td class="text name">dear</td>' in eager.report
    a, b = usual.metrics["alerts"], eager.metrics["alerts"]
    assert words(output, "alerts ") == ["alerts", str(a), str(b), f"+{b - a}"]

    def near(alert, other):
        times = pl.Series([it["event"]["time"] for it in (alert, other)]).str.to_datetime(
            time_zone="UTC"
        )
        return abs(times[0] - times[1]).total_seconds() <= 86400

    shared = {
        alert["case_id"]
        for alert in eager.alerts
        for other in usual.alerts
        if alert["event"]["card"] == other["event"]["card"] and near(alert, other)
    }
    own = {alert["case_id"] for alert in eager.alerts} - shared
    assert own
    assert shared
    assert "Only A raised 0 cases." in output
    assert f"Only B raised {len(own)} cases, " in output
    listed = pl.read_csv(tmp_path / "own.csv", infer_schema=False)
    assert (set(listed["case_id"]), set(listed["only_in"])) == (own, {"B"})
    assert listed["card"].str.starts_with("'=").all()
    assert "[red]\\x1b" in output
    assert "\x1b" not in output
    with pytest.raises(SetupError, match="File exists"):
        command("compare", runs / "usual", runs / "eager", "--csv", tmp_path / "own.csv")


def test_a_long_rule_is_shown_where_it_differs(runs, tmp_path):
    for limit in (700, 900):
        path = shutil.copytree(runs / "tiny", tmp_path / str(limit)) / "provenance.json"
        origin = json.loads(path.read_text())
        when = {"country": {"not": ["US", "CA", "MX"]}, "amount": {"at_least": limit}}
        origin["settings"]["alerts"]["rules"] = [{"name": "far", "action": "flag", "when": when}]
        path.write_text(json.dumps(origin))
    shown = words(command("compare", tmp_path / "700", tmp_path / "900"), "rule far")
    assert {"700}}}", "900}}}"} <= set(shown)


def test_it_says_when_the_inputs_differ(runs):
    output = command("compare", runs / "usual", runs / "tiny")
    assert "The inputs differ" in output
    assert "no time in common" in output


def test_a_backtest_of_the_first_release_can_be_compared(runs, tmp_path):
    old = shutil.copytree(runs / "usual", tmp_path / "old[1]")
    for name in ("provenance.json", "cases.csv"):
        (old / name).unlink()
    output = command("compare", old, runs / "eager")
    assert "the inputs may differ" in output
    assert "Only B raised" in output


@pytest.mark.parametrize("name", ["metrics.json", "provenance.json", "alerts.jsonl", "cases.csv"])
@pytest.mark.parametrize("contents", ["", "[1]", '{"input": 1}'])
def test_a_damaged_file_is_named(runs, tmp_path, name, contents):
    damaged = shutil.copytree(
        runs / "usual", tmp_path / "damaged", ignore=lambda *_: ["report.html"]
    )
    (damaged / name).write_text(contents)
    with pytest.raises(SetupError, match=name):
        command("compare", damaged, runs / "eager")


def test_a_folder_that_holds_no_backtest_is_named(runs):
    with pytest.raises(SetupError, match=r"holds no metrics\.json"):
        command("compare", runs, runs / "eager")
