"""`check` tries whatever `run` needs, and leaves no trace."""

import pytest

from tests.connections.documented import kafka_grants
from tests.servers import KafkaServer, RedisServer
from tests.stream.rig import nested, until
from tests.stream.traffic import traffic
from worker.check.servers import probe_servers
from worker.settings import load_settings


def problems(settings):
    return " ".join(probe.result for probe in probe_servers(settings) if not probe.passed)


def test_it_moves_no_offset_writes_nothing_and_disturbs_no_worker(make_rig, logs):
    rig = make_rig(1, {"kafka.client.group.instance.id": "only"})
    rig.send(traffic(2000)[:10])
    assert not problems(rig.settings)
    assert (rig.committed(), rig.redis.keys(f"{rig.name}*")) == ([0], [])
    assert rig.read(rig.alerts_topic) == rig.read(rig.dead_letter_topic) == []
    worker = rig.thread().await_ready()
    rig.drain()
    assert not problems(rig.settings)
    assert rig.committed() == [10]
    assert worker.stop()["records"] == 10
    assert not logs("partitions_lost") + logs("partitions_revoked")


@pytest.mark.parametrize(
    ("client", "complaint"),
    [
        ({"socket.timeout.ms": 60_000, "message.timeout.ms": 300_000}, None),
        ({"group.protocol": "CLASSIC"}, None),
        ({"group.protocol": "Consumer"}, None),
        ({"group.protocol": "consumer", "session.timeout.ms": 9000}, "session.timeout.ms"),
        ({"group.protocol": "consumer", "group.remote.assignor": "none"}, "assignor"),
        ({"session.timeout.ms": "long"}, "session.timeout.ms"),
        ({"session.timeout.ms": 100}, "session timeout"),
        ({"max.poll.interval.ms": 5000}, "max.poll.interval.ms"),
        ({"transaction.timeout.ms": 3_600_000}, "transaction.timeout.ms"),
        ({"max.in.flight": 10}, "max.in.flight"),
        ({"linger.ms": 20_000}, "linger.ms"),
    ],
    ids=str,
)
def test_check_and_run_agree_on_client_properties(make_rig, client, complaint):
    rig = make_rig()
    rig.send(traffic(2000)[:10])
    overrides = {f"kafka.client.{name}": value for name, value in client.items()}
    kafka = rig.settings.kafka.model_copy(update={"client": client})
    found = problems(rig.settings.model_copy(update={"kafka": kafka}))
    if complaint:
        assert complaint in found
        assert complaint in rig.thread(overrides).await_failure()
    else:
        assert not found
        assert rig.run(overrides)["records"] == 10


def test_a_lone_broker_that_wants_three_replicas_is_named_by_check_and_the_log(make_rig, logs):
    setting = "transaction.state.log.replication.factor"
    with KafkaServer({setting: 3}) as kafka:
        rig = make_rig(kafka=kafka)
        worker = rig.thread()
        assert setting in problems(rig.settings)
        assert setting in until(lambda: logs("commits_hindered"))[0]["cause"]
        worker.stop()


def test_a_redis_that_takes_no_writes_is_a_problem(make_rig):
    with RedisServer(persistent=False) as redis:
        rig = make_rig(redis=redis)
        rig.redis.config_set("min-replicas-to-write", 1)
        assert "replicas" in problems(rig.settings)


@pytest.mark.parametrize("lacking", [None, "TransactionalId", "Group", "dead_letter_topic"])
def test_a_workers_user_is_told_which_permission_it_lacks(
    make_rig, secured_kafka, as_kafka_user, lacking
):
    rig = make_rig(kafka=secured_kafka)
    grants = [it for it in kafka_grants(rig, "run") if not lacking or lacking not in "".join(it)]
    secured_kafka.allow({*grants, *kafka_grants(rig, "check", "run")})
    settings = load_settings(None, nested(rig.flags | as_kafka_user("run")))
    named = {"TransactionalId": "transactional ids", "Group": f"group {rig.name}."}
    if lacking:
        assert named.get(lacking, lacking) in problems(settings)
    else:
        assert not problems(settings)
        rig.thread().await_ready()
        assert "not joined, since it has 1 member" in [it.result for it in probe_servers(settings)]
