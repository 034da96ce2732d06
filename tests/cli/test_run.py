import json

import pytest

from tests.stream.traffic import changed, traffic


def test_sigterm_commits_saves_and_exits_with_every_record_accounted_for(rig):
    rig.send(traffic(60_000, 1000))
    worker = rig.start()
    worker.await_event("model_serving")
    counts = worker.stop()
    assert rig.committed() == [counts["records"]] == [counts["scored"] + counts["warm_up"]]
    assert worker.events("partition_saved")[-1]["next_offset"] == counts["records"]
    assert len(rig.alerts()) == counts["flagged"]
    assert all(json.loads(line) for line in worker.text.splitlines())


def test_card_numbers_without_a_secret_stop_it_with_one_line_and_nothing_lost(rig):
    rig.send([changed(traffic(2000)[0], card="4111111111111111")])
    ended = rig.command("run")
    assert ended.returncode == 2
    assert "FRAUD_INPUT__CARD_SECRET" in ended.stderr.splitlines()[-1]
    assert "4111111111111111" not in ended.stderr
    assert "Traceback" not in ended.stderr
    assert rig.committed() == [0]


@pytest.mark.parametrize("command", ["run", "alerts"])
def test_client_properties_that_only_a_consumer_refuses_get_one_line(rig, command):
    ended = rig.command(command, overrides={"kafka.client.session.timeout.ms": 400_000})
    assert ended.returncode == 2
    assert "max.poll.interval.ms" in ended.stderr.splitlines()[-1]
