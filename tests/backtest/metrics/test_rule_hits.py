import json

import polars as pl
import pytest
from typer.testing import CliRunner

from worker.cli import app
from worker.errors import SetupError

RULES = """
[[rules]]
name = "listed"
when = { merchant = { in_list = "bad" } }

[[rules]]
name = "abroad"
action = "shadow"
when = { country = { not = ["US", "USA"] } }
"""
COUNT = 2000


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    row = pl.int_range(COUNT)
    pl.select(
        id=row,
        time=1_772_409_600 + 60 * row,
        amount=10,
        merchant=pl.format("m{}", row % 10),
        country=pl.when(row % 4 == 0).then(pl.lit("FR")).otherwise(pl.lit("US")),
        label=pl.when(row % 100 != 10).then(row % 50 == 0),
    ).write_csv("events.csv")
    (tmp_path / "rules.toml").write_text(RULES)
    (tmp_path / "bad.csv").write_text("merchant\nm0\n")

    def command(*options):
        arguments = ["backtest", "events.csv", "--rules", "rules.toml", *options]
        CliRunner().invoke(app, arguments, catch_exceptions=False)
        return json.loads((tmp_path / "backtest/metrics.json").read_text())

    return command


def test_hits_and_precision_equal_a_count_by_hand(run):
    metrics = run("--list", "bad=bad.csv", "--score-from", "75%")
    # Of the last 500 rows, every 10th is at m0 and every 4th abroad. Every 50th is a fraud.
    counts = [[it[n] for n in ("name", "hits", "labelled", "frauds")] for it in metrics["rules"]]
    assert counts == [["listed", 50, 45, 10], ["abroad", 125, 125, 5]]
    assert [it["precision"] for it in metrics["rules"]] == [10 / 45, 5 / 125]
    never = ['Rule "abroad": no event has had country "USA".']
    assert metrics["rules"][1]["never_seen"] == metrics["records"]["notes"] == never


def test_the_provenance_tells_lists_apart_by_their_entries(run, tmp_path):
    def digest(text):
        (tmp_path / "bad.csv").write_text(text)
        run("--list", "bad=bad.csv")
        origin = json.loads((tmp_path / "backtest/provenance.json").read_text())
        return origin["input"]["lists"]["bad on merchant"]

    assert digest("m0\nm1\n") == digest("merchant\nm1\n\nm0\n") != digest("m0\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "add --list bad=FILE"),
        ("--list bad.csv", "NAME=FILE"),
        ("--list bad=bad.csv --list worse=bad.csv", "No rule tests the list worse"),
    ],
)
def test_lists_and_rules_must_agree(run, options, message):
    with pytest.raises(SetupError, match=message):
        run(*options.split())
