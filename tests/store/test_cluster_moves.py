import sys
from contextlib import suppress

import pytest
from redis import Redis

from tests.servers import RedisServer, free_port
from tests.stream.rig import until
from worker.settings import Settings
from worker.store.redis import StoreUnavailable, connect, redis_errors

CONFIGURED = "127.0.0.1"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs several loopback addresses")


def place(server, announced, *others):
    """Have a cluster of one node listen on these addresses from its next start."""
    server.arguments += ["--cluster-announce-ip", announced, "--bind", announced, *others]


def await_slots(server, host):
    node = Redis(host, server.port)
    until(lambda: "state:ok" in str(node.execute_command("CLUSTER", "INFO")))


def answers(redis):
    with suppress(StoreUnavailable), redis_errors(redis):
        return redis.get("key") == b"kept"


def test_a_cluster_is_found_by_its_configured_address_or_by_a_known_node():
    server = RedisServer("--cluster-enabled", "yes", "--cluster-port", free_port())
    place(server, "127.0.0.2", CONFIGURED)
    with server:
        Redis(CONFIGURED, server.port).execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        await_slots(server, CONFIGURED)
        redis = connect(Settings(redis={"url": server.url}))
        redis.set("key", "kept")

        place(server, "127.0.0.3", CONFIGURED)
        server.restart()
        await_slots(server, CONFIGURED)
        until(lambda: answers(redis), "the cluster whose every node has moved", 20)

        server.stop()
        assert not answers(redis)
        place(server, "127.0.0.3")
        server.start()
        await_slots(server, "127.0.0.3")
        redis.nodes_manager.initialize()  # As after a failover, with the configured node gone.
        assert answers(redis)
