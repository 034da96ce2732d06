from contextlib import ExitStack

import pytest

from tests.connections.documented import redis_user
from tests.servers import free_port
from tests.servers.process import HOST
from tests.servers.secured import PASSWORD, SecuredRedis
from tests.stream.rig import nested, until
from tests.stream.traffic import WITNESSED, traffic, trained_model
from worker.errors import SetupError
from worker.settings import load_settings
from worker.store.redis import connect

OFTEN = {"redis.snapshot_every": "100ms"}
SLOTS = 16384


@pytest.fixture
def start(certificates):
    with ExitStack() as stack:
        yield lambda *arguments, **more: stack.enter_context(
            SecuredRedis(certificates, *arguments, **{"users": [redis_user()]} | more)
        )


@pytest.fixture
def watched(start, as_redis_user, password_file):
    """A primary, its replica, and the settings that find them through their Sentinel."""
    primary = start("--repl-diskless-sync-delay", 0)
    replica = start("--replicaof", HOST, primary.port, "--masterauth", PASSWORD)
    until(lambda: replica.admin.info("replication")["master_link_status"] == "up")
    watch = [f"monitor Cards {HOST} {primary.port} 1", f'auth-pass Cards "{PASSWORD}"']
    watch += ["down-after-milliseconds Cards 1000", "failover-timeout Cards 3000"]
    sentinel = start(
        "--sentinel",
        config="\n".join(f"sentinel {line}" for line in watch),
        users=[f'finder on ">{PASSWORD}" +sentinel|masters'],
    )
    until(lambda: "+slave" in sentinel.log, "the Sentinel to find the replica")
    finding = {
        "redis.sentinels": f"{HOST}:{free_port()}, {HOST}:{sentinel.port}",
        "redis.sentinel_user": "finder",
        "redis.sentinel_password_file": str(password_file),
    }
    return primary, replica, sentinel, as_redis_user("rediss://Cards/0") | finding


@pytest.fixture
def cluster(start):
    flags = ["--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-port"]
    buses = [free_port() for _ in range(3)]
    nodes = [start(*flags, bus) for bus in buses]
    for number, node in enumerate(nodes):
        slots = number * SLOTS // 3, (number + 1) * SLOTS // 3 - 1
        node.admin.execute_command("CLUSTER SET-CONFIG-EPOCH", number + 1)
        node.admin.execute_command("CLUSTER ADDSLOTSRANGE", *slots)
        node.admin.execute_command("CLUSTER MEET", HOST, nodes[0].port, buses[0])
    until(lambda: all(it.admin.cluster("info")["cluster_state"] == "ok" for it in nodes))
    return nodes


def refusal(flags):
    with pytest.raises(SetupError) as raised:
        connect(load_settings(None, nested(flags)))
    line = str(raised.value)
    assert not any(part in line for part in ("\n", "s3cr3t", PASSWORD))
    return line


def saved(worker):
    return worker.status.redis_up and not any(worker.status.unsaved_since.values())


def move_keys(source, target, nodes):
    """Hand each slot that holds a key to another node, as `redis-cli --cluster reshard` does."""
    old, new = source.admin, target.admin
    old_id, new_id = (it.execute_command("CLUSTER MYID") for it in (old, new))
    for slot in {old.execute_command("CLUSTER KEYSLOT", key) for key in old.scan_iter()}:
        new.execute_command("CLUSTER SETSLOT", slot, "IMPORTING", old_id)
        old.execute_command("CLUSTER SETSLOT", slot, "MIGRATING", new_id)
        while keys := old.execute_command("CLUSTER GETKEYSINSLOT", slot, 100):
            old.migrate(HOST, target.port, keys, 0, 10_000, auth=PASSWORD)
        for node in (target, *nodes):
            node.admin.execute_command("CLUSTER SETSLOT", slot, "NODE", new_id)


def test_a_sentinel_failover_under_load_changes_no_alert(make_rig, watched, logs):
    primary, replica, sentinel, settings = watched
    rig, records = make_rig(3, settings | OFTEN | WITNESSED), traffic(30_000)
    rig.pin(trained_model())
    worker = rig.thread().await_ready()
    rig.send(records[:10_000])
    until(lambda: logs("partition_saved"))
    primary.kill()
    for first in range(10_000, 25_000, 250):
        rig.send(records[first : first + 250])
        until(lambda: "+switch-master" in sentinel.log or worker.status.counts["records"] >= first)  # noqa: B023
    until(lambda: "+switch-master" in sentinel.log, "the failover")
    rig.drain()
    until(lambda: logs("redis_available") and saved(worker), "snapshots on the new primary")
    assert worker.stop()["scored"] == 25_000
    assert replica.admin.info("replication")["role"] == "master"
    rig.send(records[25_000:])
    rig.run()
    assert rig.models.catalog().pinned == trained_model().name
    rig.assert_undisturbed()


def test_mistakes_with_sentinels_are_named(watched, password_file, tmp_path):
    *_, sentinel, settings = watched
    (tmp_path / "wrong").write_text("s3cr3t")
    assert "invalid username-password" in refusal(
        settings | {"redis.sentinel_password_file": tmp_path / "wrong"}
    )
    assert "refused the user" in refusal(settings | {"redis.password_file": tmp_path / "wrong"})
    assert "No master found for 'other'" in refusal(settings | {"redis.url": "rediss://other"})
    direct = {"redis.url": sentinel.url, "redis.sentinels": ""}
    assert "leads to a Sentinel" in refusal(settings | direct)


def test_a_cluster_holds_the_state_while_its_slots_move(make_rig, cluster, as_redis_user, logs):
    rig, records = make_rig(5, as_redis_user(cluster[0].url) | OFTEN), traffic(30_000)
    worker = rig.thread().await_ready()
    rig.send(records[:8000])
    rig.drain()
    until(lambda: len(logs("partition_saved")) >= 5 and saved(worker))
    # These come on timers of their own. A key that is made after the move would stay behind.
    until(lambda: any(node.admin.keys("*:sightings:*") for node in cluster), "the keying check")
    until(lambda: rig.models.catalog().serving, "the first model")
    fullest, emptier, other = sorted(cluster, key=lambda node: -node.admin.dbsize())
    assert emptier.admin.dbsize()
    rig.send(records[8000:16_000])
    move_keys(fullest, other, cluster)
    rig.drain()
    until(lambda: saved(worker))
    assert worker.stop()["records"] == 16_000
    assert fullest.admin.dbsize() == 0
    rig.send(records[16_000:17_000])
    counts = rig.run()
    assert (counts["scored"], counts["replayed"]) == (1000, 0)
    for command in (["check"], ["reset", "--all", "--yes"]):
        done = rig.command(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    assert [node.admin.dbsize() for node in cluster] == [0, 0, 0]


def test_scoring_goes_on_when_the_whole_cluster_is_away(make_rig, cluster, as_redis_user):
    rig = make_rig(2, as_redis_user(cluster[0].url) | OFTEN)
    rig.pin(trained_model())
    worker = rig.thread().await_ready()
    for node in cluster:
        node.kill()
    until(lambda: not worker.status.redis_up or not worker.alive)
    rig.send(traffic(3000))
    rig.drain()
    for node in cluster:
        node.start()
    until(lambda: saved(worker) and rig.models.catalog().pinned if worker.status.redis_up else 0)
    assert worker.stop()["scored"] == 3000


def test_mutual_tls_needs_the_right_certificate(
    make_rig, start, as_redis_user, certificates, strangers
):
    settings = as_redis_user(start(mutual=True).url)
    # Under TLS 1.3 the refusal comes after the handshake, and may be seen only as a hang-up.
    assert "TLS" in refusal(settings)
    assert "TLS" in refusal(settings | {"redis.cert_file": strangers.client})
    rig = make_rig(1, settings | {"redis.cert_file": certificates.client})
    rig.send(traffic(3000))
    rig.run()
    assert rig.models.catalog().serving


def test_a_wrong_password_authority_or_scheme_is_named(
    secured_redis, as_redis_user, strangers, tmp_path
):
    settings = as_redis_user(secured_redis.url)
    (tmp_path / "wrong").write_text("s3cr3t")
    assert "refused the user" in refusal(settings | {"redis.password_file": tmp_path / "wrong"})
    assert "verify failed" in refusal(settings | {"redis.ca_file": strangers.ca})
    assert "ca_file" in refusal(settings | {"redis.ca_file": tmp_path / "wrong"})
    by_name = settings["redis.url"].replace(HOST, "localhost")
    assert "mismatch" in refusal(settings | {"redis.url": by_name})
    plain = secured_redis.url.replace("rediss", "redis")
    assert "rediss://" in refusal(settings | {"redis.url": plain})
    assert "rediss://" in refusal({"redis.url": plain})
