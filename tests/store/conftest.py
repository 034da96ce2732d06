import uuid

import pytest

from tests.servers import RedisServer
from worker.settings import Settings
from worker.store.redis import connect


@pytest.fixture
def settings(redis_server):
    name = f"store-{uuid.uuid4().hex[:10]}"
    return Settings(name=name, redis={"url": redis_server.url, "keep_models": 2})


@pytest.fixture
def redis(settings):
    return connect(settings)


@pytest.fixture
def own_redis():
    """A client of a server that the test may reconfigure."""
    with RedisServer(persistent=False) as server:
        yield connect(Settings(redis={"url": server.url}))
