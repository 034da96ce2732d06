"""What all commands share: options, display, logs and ways of ending."""

import io
import json
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from worker.cli.display import alert_table, printable, table
from worker.cli.options import settings_from
from worker.errors import SetupError

TRICKY = "[red]:smile:\x1b[2J\u202e\nx"
TRICKY_SHOWN = r"[red]:smile:\x1b[2J\u202e\nx"
ALERT = {
    "case_id": "0123456789abcdef",
    "opens_case": True,
    "risk": 4.12,
    "event": {
        "id": "tx_81",
        "time": "2026-03-09T14:00:00Z",
        "card": TRICKY,
        "amount": 1912.4,
        "currency": "USD",
    },
    "reasons": [{"text": "first reason"}, {"text": TRICKY}],
}


def command(body):
    """The command line of the real program, given one more command that runs `body`."""
    script = f"from worker.cli import *\n@app.command()\ndef extra():\n    {body}\nmain()"
    return [sys.executable, "-c", script, "extra"]


def run(body):
    return subprocess.run(command(body), capture_output=True, text=True)


def rendered(shown, **console):
    out = Console(file=io.StringIO(), color_system=None, **console)
    out.print(shown)
    return out.file.getvalue()


def test_flags_beat_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    config = tmp_path / "settings.toml"
    config.write_text("name = 'file'\nseed = 1\n[forest]\ntrees = 7\nsample_size = 64")
    monkeypatch.setenv("FRAUD_NAME", "environment")
    monkeypatch.setenv("FRAUD_FOREST__TREES", "8")
    settings = settings_from(config, ["forest.trees = 9"], {"seed": None}, kafka="127.0.0.1:1")
    assert (settings.name, settings.seed) == ("environment", 1)
    assert (settings.forest.trees, settings.forest.sample_size) == (9, 64)
    assert settings.kafka.bootstrap_servers == "127.0.0.1:1"


def test_set_takes_lists_numeric_names_and_dotted_client_properties():
    sets = ["name=007", 'input.features=["a", "b"]', "kafka.client.client.rack=a=b"]
    settings = settings_from(None, sets)
    assert (settings.name, settings.input.features) == ("007", ("a", "b"))
    assert settings.kafka.client == {"client.rack": "a=b"}


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (["hunter2"], "KEY=VALUE"),
        (["input.features=[hunter2]"], "as in TOML"),
        (["alerts=hunter2", "alerts.rate=0.1"], "set both"),
        (["alerts.rait=hunter2"], "Unknown setting alerts.rait"),
    ],
)
def test_a_wrong_set_is_explained_without_quoting_its_value(sets, message):
    with pytest.raises(SetupError, match=message) as raised:
        settings_from(None, sets)
    assert "hunter2" not in str(raised.value)


@given(st.text())
def test_any_text_becomes_printable_and_printable_text_is_unchanged(text):
    assert printable(text).isprintable()
    assert (printable(text) == text) == text.isprintable()


@pytest.mark.parametrize("width", [100, 200])
def test_alerts_show_markup_and_control_codes_as_text(width):
    shown = rendered(alert_table([ALERT]), width=width, force_terminal=True)
    assert shown.count(TRICKY_SHOWN) == 2
    assert all(text in shown for text in ("14:00:00", "4.1", "1,912.40 USD", "01234567*", "tx_81"))


def test_a_piped_alert_is_one_line():
    (line,) = rendered(alert_table([ALERT], header=False), width=1000).splitlines()
    assert line.endswith(f"first reason; {TRICKY_SHOWN}")


def test_tables_show_markup_and_control_codes_as_text():
    assert rendered(table([TRICKY], [[TRICKY]]), width=100).count(TRICKY_SHOWN) == 2


def test_a_setup_error_is_one_line_and_exit_status_2():
    done = run(r"raise SetupError('Change\nthis.')")
    assert (done.returncode, done.stdout, done.stderr) == (2, "", "Change\\nthis.\n")


def test_a_crash_shows_no_local_variable():
    done = run("card = '4111' * 4; 1 / 0")
    assert "ZeroDivisionError" in done.stderr
    assert "4111" * 4 not in done.stderr


def test_logs_are_json_on_standard_error_from_any_library():
    done = run(
        "import logging, structlog, worker.logs; worker.logs.start_logging(); "
        "structlog.get_logger().info('ours', count=3); logging.getLogger('x').warning('theirs')"
    )
    ours, theirs = map(json.loads, done.stderr.splitlines())
    assert (ours["event"], ours["count"], theirs["event"], done.stdout) == ("ours", 3, "theirs", "")


def test_ctrl_c_is_quiet():
    done = run(f"import signal; signal.raise_signal({int(signal.SIGINT)})")
    assert (done.returncode, done.stderr) == (130, "")


@pytest.mark.parametrize("lines", [1, 100_000])
def test_a_closed_pipe_is_quiet(lines):
    reader, writer = os.pipe()
    os.close(reader)
    body = f"print('line\\n' * {lines})"
    done = subprocess.run(command(body), stdout=writer, stderr=subprocess.PIPE, env={})
    os.close(writer)
    assert done.stderr == b""


def test_the_environment_can_name_the_settings_file(tmp_path, monkeypatch):
    (tmp_path / "a.toml").write_text("[alerts]\nrait = 1")
    monkeypatch.setenv("FRAUD_CONFIG", str(tmp_path / "a.toml"))
    done = subprocess.run([sys.executable, "-m", "worker", "demo"], capture_output=True, text=True)
    assert "Unknown setting alerts.rait" in done.stderr
