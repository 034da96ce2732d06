"""The command, run as a user runs it."""

import os
import re
import signal
import socket
import subprocess
import sys

import httpx2
import numpy as np
import polars as pl
import pytest

from tests.stream.rig import until
from worker.demo.attacks import ATTACKS

DEMO = [sys.executable, "-m", "worker", "demo"]


def demo(*arguments, **options):
    return subprocess.run([*DEMO, *arguments], capture_output=True, text=True, **options)


def counted(what, output):
    return int(re.search(rf"([\d,]+) {what}", output.rpartition("\n\n")[0])[1].replace(",", ""))


@pytest.fixture
def users_server():
    """A port of our own that stands for the user's real Kafka and Redis."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def test_the_simulation_catches_attacks_learns_and_touches_nothing(tmp_path, users_server):
    address = f"127.0.0.1:{users_server.getsockname()[1]}"
    environment = os.environ | {
        "FRAUD_KAFKA__BOOTSTRAP_SERVERS": address,
        "FRAUD_REDIS__URL": f"redis://{address}/0",
        "TMPDIR": str(tmp_path),
    }
    done = demo(cwd=tmp_path, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert counted("scored", done.stdout) + counted("used to warm up", done.stdout) == 150_000
    assert re.search(r"^2025-.* tok_\d+ .*\*  tx_\d+ +\w", done.stdout, re.MULTILINE)
    caught = dict(re.findall(r"^(\w+ \w+) +(\d+) of", done.stdout, re.MULTILINE))
    assert caught.keys() == ATTACKS.keys()
    assert all(int(caught[kind]) for kind in ("card testing", "BIN attack", "impossible travel"))
    assert re.search(r"^with the ranker.*\d%", done.stdout, re.MULTILINE)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(BlockingIOError):
        users_server.accept()


def test_a_file_larger_than_the_mock_cluster_holds_is_all_counted_and_shows_no_card(tmp_path):
    rows, rng = 30_000, np.random.default_rng(0)
    amount = rng.lognormal(3, 0.5, rows)
    amount[[10, -1]] = np.inf, 99_999
    events = {"card": "4111111111111111", "amount": amount, "merchant": "m" * 250}
    time = 1.7e9 + 600 * np.arange(rows)
    pl.DataFrame(events | {"time": time}).write_parquet(tmp_path / "one-card.parquet")
    done = demo(tmp_path / "one-card.parquet")
    assert (done.returncode, done.stderr) == (0, "")
    outcomes = [counted(what, done.stdout) for what in ("scored", "used to warm up", "rejected")]
    assert (sum(outcomes), outcomes[-1]) == (rows, 1)
    assert "card_" in done.stdout
    assert "41111111" not in done.stdout


def test_a_file_that_cannot_be_understood_gets_one_line(tmp_path):
    (tmp_path / "notes.csv").write_text("name,town\nAda,London\n")
    done = demo(tmp_path / "notes.csv")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "amount" in done.stderr


def test_ctrl_c_ends_it_quietly():
    with subprocess.Popen(DEMO, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as running:
        next(line for line in running.stdout if b"tok_" in line)
        running.send_signal(signal.SIGINT)
        _, errors = running.communicate()
    assert (running.returncode, errors) == (130, b"")


def test_with_review_the_users_verdict_reaches_the_worker_and_nothing_is_kept(tmp_path):
    command = [*DEMO, "--review", "--set", "review.port=0", "--set", "review.send_after=0"]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}, "text": True}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    ) as running:
        try:
            url = next(found[0] for it in running.stdout if (found := re.search(r"http\S+/", it)))
            client = httpx2.Client(base_url=url, follow_redirects=True, timeout=60, trust_env=False)
            case = until(lambda: "/cases/" in str((page := client.get("/next")).url) and page)
            form = {"do": "fraud", "version": 0, "seen": 1}
            client.post(case.url, data=form, headers={"Origin": url[:-1]}).raise_for_status()
            assert any("has learned 1 of your verdicts" in line for line in running.stdout)
        finally:
            running.send_signal(signal.SIGINT)
        _, errors = running.communicate()
    assert (running.returncode, errors) == (130, "")
    assert list(tmp_path.iterdir()) == []
