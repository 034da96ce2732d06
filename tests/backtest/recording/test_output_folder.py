import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.backtest.history import OUTPUTS, backtest, save, traffic
from worker.backtest.recording.output_folder import protect_inputs
from worker.backtest.recording.tables import ScoreFile
from worker.errors import SetupError

NUMBER = "4111111111111111"
# The command, which is sent a signal as the replay begins.
SIGNALLED = """
import os, pathlib, signal, sys, worker.backtest.replay, worker.cli

def steps(self, chunk):
    assert list(pathlib.Path().glob("out/.unfinished-*/*"))
    os.kill(os.getpid(), number)
    return []

number = int(sys.argv.pop())
signal.signal(number, signal.SIG_DFL)
worker.backtest.replay.Replay.steps = steps
worker.cli.main()
"""


def test_scores_have_the_published_columns(plain):
    assert plain.scores.schema == {
        "id": pl.String,
        "time": pl.Datetime("us", "UTC"),
        "card": pl.String,
        "risk": pl.Float64,
        "anomaly_score": pl.Float64,
        "flagged": pl.Boolean,
    }
    assert plain.scores["time"].dt.to_string("%FT%TZ").equals(traffic()["time"])
    names = {path.name for path in plain.folder.iterdir()}
    assert names == {*OUTPUTS, "report.html", "provenance.json", ".backtest.sha256"}


def test_text_in_csv_scores_is_no_formula_and_no_escape_code(tmp_path):
    cards = ["=cmd()", "+1", "-1+1", "@SUM(A1)", "a\x1b[31m", 'a,"b"']
    result = backtest(tmp_path, traffic()[:6].with_columns(card=pl.Series(cards)), csv=True)
    assert result.scores["card"].to_list() == cards
    assert pl.read_csv(result.folder / "scores.csv")["card"].to_list() == [
        *("'=cmd()", "'+1", "'-1+1", "'@SUM(A1)", "a\ufffd[31m", 'a,"b"')
    ]


def test_a_card_number_reaches_no_output(tmp_path):
    rows = traffic()[:2000].with_columns(cvv=pl.lit("cvv737"), amount=pl.col("amount").cast(str))
    rows[[1900, 1901], "card"] = NUMBER
    rows[1900, "amount"], rows[1900, "merchant"] = "9000000", f"shop {NUMBER}"
    rows[1901, "amount"] = f";{NUMBER}=2512?"
    result = backtest(tmp_path, save(rows, tmp_path / "events.csv"), csv=True)
    assert "card#1" in {alert["event"]["card"] for alert in result.alerts}
    assert result.metrics["records"]["rejected"] == {"bad_amount": 1}
    written = b"".join(path.read_bytes() for path in result.folder.iterdir())
    assert NUMBER.encode() not in written
    assert b"cvv737" not in written


def test_a_failed_backtest_leaves_the_earlier_outputs_and_a_good_one_replaces_them_all(tmp_path):
    first = backtest(tmp_path, traffic()[:50], csv=True)
    before = {path.name: path.read_bytes() for path in first.folder.iterdir()}
    with pytest.raises(SetupError):
        backtest(tmp_path, traffic()[:60], tmp_path / "missing.csv")
    assert {path.name: path.read_bytes() for path in first.folder.iterdir()} == before
    assert len(backtest(tmp_path, traffic()[:60]).scores) == 60
    assert not (first.folder / "scores.csv").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_a_disk_too_full_for_the_scores_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "worker.backtest.recording.recorder.ScoreFile", lambda _: ScoreFile(Path("/dev/full"))
    )
    with pytest.raises(SetupError, match=r"Can't write to .*No space left"):
        backtest(tmp_path, traffic())
    assert not list((tmp_path / "out").iterdir())


def test_an_input_is_never_written_over(tmp_path):
    with pytest.raises(SetupError, match="another --out"):
        protect_inputs([tmp_path / "a" / ".." / "scores.csv"], tmp_path)


def held(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("checksums", [True, False], ids=["now", "first release"])
def test_the_users_own_files_outlast_the_next_backtest(tmp_path, checksums):
    out = backtest(tmp_path, traffic()[:50], csv=True).folder
    if not checksums:
        (out / ".backtest.sha256").unlink()
    own = dict.fromkeys(("rejected.csv", "unmatched.csv"), b"id,why\n7,mine\n")
    for name, data in own.items():
        (out / name).write_bytes(data)
    assert len(backtest(tmp_path, traffic()[:60]).scores) == 60
    assert held(out).items() >= own.items()
    assert "scores.csv" not in held(out)


@pytest.mark.parametrize("earlier", [False, True], ids=["alone", "over an output"])
@pytest.mark.parametrize("name", ["report.html", "alerts.jsonl", "scores.csv", "rejected.csv"])
def test_a_file_that_no_backtest_wrote_is_never_replaced(tmp_path, name, earlier):
    rows = traffic()[:50].with_columns(pl.col("amount").cast(str))
    rows[7, "amount"] = "unreadable"
    (out := tmp_path / "out").mkdir()
    if earlier:
        backtest(tmp_path, rows, csv=True)
    with (out / name).open("a") as file:
        file.write("my notes")
    before = held(out)
    with pytest.raises(SetupError, match=f"{name} is not as a backtest wrote it"):
        backtest(tmp_path, rows[:40], csv=True)
    assert held(out) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_backtest_that_is_told_to_stop_leaves_no_scratch_files(tmp_path, number):
    events = save(traffic()[:50], tmp_path / "events.parquet")
    command = [sys.executable, "-c", SIGNALLED, "backtest", events, "--out", "out", str(number)]
    status = subprocess.run(command, cwd=tmp_path).returncode
    assert (status, held(tmp_path / "out")) == (128 + number, {})
