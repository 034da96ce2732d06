"""Rules and lists reach a running worker, through the commands and the documented Redis user."""

import json
import shlex
import struct

import pytest
from typer.testing import CliRunner

from tests.connections.documented import redis_user
from tests.servers import RedisServer
from tests.servers.secured import PASSWORD
from tests.stream.rig import until
from worker.cli import app
from worker.errors import SetupError
from worker.events.mapping.hashing import key_of
from worker.store.redis import connect

FIRST, SECOND = "4111111111111111", "5555555555554444"
RULES = f"""
[[rules]]
name = "stolen"
when = {{ card = {{ in_list = "stolen" }} }}

[[rules]]
name = "others"
action = "shadow"
when = {{ card = {{ not = "{FIRST}" }} }}
"""


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


def test_a_list_is_loaded_replaced_and_rolled_back_and_outlasts_an_outage(
    make_rig, kafka, server, tmp_path, monkeypatch
):
    monkeypatch.setattr("worker.logs.start_logging", lambda: None)
    rig = make_rig(1, {"input.card_secret": "a made-up secret of some length"}, redis=server)
    kafka.create_topic(rig.feedback_topic)
    admin = connect(rig.settings)
    admin.execute_command("ACL", "SETUSER", *shlex.split(redis_user()))
    rig.flags["redis.url"] = server.url.replace("//", "//fraud@")
    rig.flags["redis.password"] = PASSWORD

    def command(*words, file=None):
        (tmp_path / "file").write_text(file or "")
        arguments = rig.arguments(*words, *[str(tmp_path / "file")] * (file is not None))
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    def pay(step):
        event = {"amount": 5, "time": "2026-03-09T14:00:00Z"}
        events = [event | {"id": f"{step}-{card[0]}", "card": card} for card in (FIRST, SECOND)]
        rig.send((b"", json.dumps(it).encode()) for it in events)
        rig.drain()

    def await_list(number):
        until(lambda: worker.status.rules.lists["stolen"].number == number, "the list", 30)

    assert "with 1 entry" in command("lists", "load", "stolen", file=FIRST)
    assert "with 2 rules" in command("rules", "apply", file=RULES)
    worker = rig.thread()
    pay("start")
    assert "header" in command("lists", "load", "stolen", file=f"pan\n{SECOND}")
    await_list(2)
    pay("replaced")
    with pytest.raises(SetupError, match="--allow-empty"):
        command("lists", "load", "stolen", file="")
    assert "Version 1" in command("lists", "rollback", "stolen")
    await_list(1)
    assert "It is on" in command("lists", "find", "stolen", FIRST)
    shown = command("rules", "list") + command("rules", "history") + command("lists", "list")
    assert '{ card = { in_list = "stolen" } }' in shown
    stored = b"".join(map(admin.get, admin.keys("*{rules}*"))) + shown.encode()
    for number in (FIRST, SECOND):
        assert number.encode() not in stored
        assert struct.pack("<Q", key_of(number)) not in stored

    server.kill()
    until(lambda: not worker.status.redis_up, "the outage to show")
    pay("outage")
    assert [it["event"]["id"] for it in rig.alerts()] == ["start-4", "replaced-5", "outage-4"]
    labels = [{"id": "start-4", "fraud": True}, {"id": "replaced-5", "fraud": False}]
    rig.send([(b"", json.dumps(it).encode()) for it in labels], rig.feedback_topic)
    tally = worker.status.rules
    until(lambda: tally.precision == {"stolen": 0.5, "others": 0}, "the labels to count", 30)
    assert tally.hits == {("stolen", "flag"): 3, ("others", "shadow"): 3}
    assert tally.labels["others", "none"] == 2
