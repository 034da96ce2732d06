import pytest

from tests.servers import free_port
from worker.errors import SetupError
from worker.kafka.clients import consumer_config
from worker.kafka.topics import require_topics
from worker.settings import load_settings


@pytest.mark.parametrize(
    "client",
    [{"enable.auto.commit": True}, {"isolation": {"level": "read_uncommitted"}}, {"topic.acks": 1}],
)
def test_client_settings_that_would_break_exactly_once_are_refused(client):
    with pytest.raises(SetupError, match="exactly-once"):
        load_settings(None, {"kafka": {"client": client}})


def test_client_settings_reach_librdkafka_whether_or_not_toml_quotes_them(tmp_path):
    (tmp_path / "a.toml").write_text('[kafka.client]\nclient.rack = "a"\n"fetch.wait.max.ms" = 7')
    config = consumer_config(load_settings(tmp_path / "a.toml"))
    assert (config["client.rack"], config["fetch.wait.max.ms"]) == ("a", 7)


def test_an_unknown_client_setting_is_named(kafka):
    servers = {"bootstrap_servers": kafka.bootstrap_servers, "client": {"no.such": 1}}
    with pytest.raises(SetupError, match=r"kafka\.client.*no\.such"):
        require_topics(load_settings(None, {"kafka": servers}), "any")


def test_a_broker_that_is_not_running_gets_one_line(capfd):
    servers = {"bootstrap_servers": f"127.0.0.1:{free_port()}", "connect_timeout": 0.3}
    with pytest.raises(SetupError, match=r"kafka\.bootstrap_servers"):
        require_topics(load_settings(None, {"kafka": servers}), "any")
    assert capfd.readouterr() == ("", "")


def test_a_worker_may_not_read_its_own_output():
    with pytest.raises(SetupError, match="must all differ"):
        load_settings(None, {"kafka": {"alerts_topic": "transactions"}})
