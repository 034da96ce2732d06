import pytest
from structlog.testing import capture_logs

from tests.servers import RedisServer
from worker.errors import SetupError
from worker.settings import Settings
from worker.store.redis import StoreUnavailable, connect, redis_errors, report_eviction


def test_a_wrong_password_a_bad_url_and_a_stopped_server_are_named_without_the_secret():
    def failure(url):
        with pytest.raises(SetupError, match=r"redis\.url") as raised:
            connect(Settings(redis={"url": url}))
        assert "hunter2" not in str(raised.value)
        return str(raised.value)

    with RedisServer("--requirepass", "right") as server:
        url = server.url.replace("//", "//:hunter2@")
        assert "password" in failure(url)
        assert "Wrong setting" in failure(url.replace("hunter2", "hunter2/x"))
        server.stop()
        assert "Can't reach" in failure(url)


def test_a_policy_that_evicts_is_reported(own_redis):
    with capture_logs() as lines:
        report_eviction(own_redis)
        own_redis.config_set("maxmemory", "100mb")
        own_redis.config_set("maxmemory-policy", "allkeys-lru")
        report_eviction(own_redis)
    assert [line["policy"] for line in lines] == ["allkeys-lru"]


def test_a_demoted_primary_is_left_for_a_new_connection(own_redis):
    with RedisServer() as primary:
        own_redis.replicaof("127.0.0.1", primary.port)
        before = own_redis.client_id()
        with pytest.raises(StoreUnavailable, match="read only"), redis_errors(own_redis):
            own_redis.set("a", 1)
        assert own_redis.client_id() != before


def test_tls_is_blamed_by_the_errors_type_and_not_by_its_words(tmp_path, redis_server):
    with pytest.raises(SetupError, match="Can't reach Redis"):
        connect(Settings(redis={"url": f"unix://{tmp_path}/ssl"}))
    (authority := tmp_path / "ca.pem").write_text("no certificate")
    url = redis_server.url.replace("redis:", "rediss:")
    with pytest.raises(SetupError, match="TLS with Redis failed"):
        connect(Settings(redis={"url": url, "ca_file": authority}))
