import pytest
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import ConfigResource, ConfigSource

TIMERS = (".ms", ".seconds", ".minutes", ".hours")


def test_the_brokers_replicate_everything_and_keep_their_default_timers(cluster):
    assert {len(it.replicas) for it in cluster.partitions().values()} == {3}
    admin = cluster.admin()
    (asked,) = admin.describe_configs([ConfigResource("broker", "1")]).values()
    settings = asked.result(30)
    assert settings["min.insync.replicas"].value == "2"
    timers = {it.source for name, it in settings.items() if name.endswith(TIMERS)}
    assert timers == {ConfigSource.DEFAULT_CONFIG.value}


def test_a_cut_link_is_silent_for_the_clients_that_it_names_until_it_is_mended(cluster):
    broker = cluster.brokers[1]
    address = broker.relays["CLIENT"].address
    cluster.cut_clients(broker, "cut")
    cut, spared = (
        Producer({"bootstrap.servers": address, "client.id": name}) for name in ("cut", "spared")
    )
    assert spared.list_topics(timeout=30).brokers
    with pytest.raises(KafkaException):
        cut.list_topics(timeout=1)
    cluster.mend(broker)
    assert cut.list_topics(timeout=30).brokers
