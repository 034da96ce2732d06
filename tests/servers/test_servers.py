import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import redis

from tests.servers import RedisServer, free_port

ROOT = Path(__file__).parents[2]
OWNER = """
import time
from tests.servers import RedisServer
server = RedisServer().start()
print(server.url, server.folder, flush=True)
time.sleep(60)
"""


def test_redis_keeps_its_data_and_port_over_a_crash():
    with RedisServer() as server:
        redis.Redis.from_url(server.url).set("key", "kept")
        server.restart()
        assert redis.Redis.from_url(server.url).get("key") == b"kept"


def test_a_port_that_nothing_listens_on_is_not_given_to_a_second_process():
    ask = f"from tests.servers import free_port; free_port([{free_port()}])"
    second = subprocess.run([sys.executable, "-c", ask], cwd=ROOT, capture_output=True, text=True)
    assert "No port is free" in second.stderr


def test_a_server_that_cannot_start_shows_its_log():
    with pytest.raises(RuntimeError, match="no-such-option"), RedisServer("--no-such-option"):
        pass


def test_a_server_ends_when_its_owner_is_killed():
    with subprocess.Popen([sys.executable, "-c", OWNER], cwd=ROOT, stdout=subprocess.PIPE) as owner:
        url, folder = map(os.fsdecode, owner.stdout.readline().split())
        assert redis.Redis.from_url(url).ping()
        owner.kill()
    while Path(folder).exists():
        time.sleep(0.02)
    with pytest.raises(redis.ConnectionError):
        redis.Redis.from_url(url).ping()
