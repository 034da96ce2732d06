import pytest

from tests.servers import KafkaServer, RedisServer
from tests.stream.rig import until
from tests.stream.traffic import WITNESSED, traffic, trained_model

OFTEN = {"redis.snapshot_every": 0.2}


@pytest.fixture
def own_redis():
    with RedisServer(persistent=False) as server:
        yield server


@pytest.fixture(scope="module")
def own_kafka():
    with KafkaServer() as server:
        yield server


def test_scoring_goes_on_without_redis_and_refills_it_when_it_is_back(make_rig, own_redis, logs):
    rig = make_rig(2, OFTEN | WITNESSED, redis=own_redis)
    rig.pin(trained_model())
    worker = rig.thread().await_ready()
    own_redis.kill()
    until(lambda: not worker.status.redis_up)
    rig.send(traffic(30_000)[:10_000])
    rig.drain()
    assert logs("redis_unavailable")
    own_redis.start()
    until(lambda: len({line["partition"] for line in logs("partition_saved")}) == 2)
    assert worker.stop()["scored"] == 10_000
    assert rig.models.catalog().pinned == trained_model().name
    rig.send(traffic(30_000)[10_000:15_000])
    assert rig.run()["replayed"] == 0
    rig.assert_undisturbed()


def test_a_partition_that_arrives_without_redis_waits_while_others_flow(make_rig, own_redis, logs):
    rig = make_rig(2, redis=own_redis)
    staying, leaving = rig.thread().await_ready(), rig.thread().await_ready()
    until(lambda: logs("partitions_revoked") and len(logs("partition_restored")) == 3)
    own_redis.kill()
    leaving.stop()
    until(lambda: not staying.status.ready)
    rig.send(traffic(2000))
    until(lambda: max(rig.committed()) > 0)
    assert min(rig.committed()) == 0
    own_redis.start()
    rig.drain()
    assert staying.await_ready().stop()["records"] == 2000


def test_a_full_redis_keeps_the_old_snapshot_and_scoring_goes_on(make_rig, own_redis, logs):
    rig = make_rig(1, OFTEN, redis=own_redis)
    rig.send(traffic(30_000)[:3000])
    rig.run()
    rig.redis.config_set("maxmemory", 1)
    rig.send(traffic(30_000)[3000:9000])
    assert rig.run()["scored"] == 6000
    assert "maxmemory" in logs("redis_unavailable")[0]["cause"]
    rig.redis.config_set("maxmemory", 0)
    assert rig.run()["replayed"] == 6000


def test_sigterm_with_the_broker_down_exits_within_the_grace_period(make_rig, own_kafka):
    rig = make_rig(kafka=own_kafka)
    rig.send(traffic(60_000, 1000))
    worker = rig.start()
    worker.await_event("model_serving")
    own_kafka.kill()
    try:
        worker.await_event("waiting_for_kafka")
        assert worker.stop()["records"] < 60_000
    finally:
        own_kafka.start()
