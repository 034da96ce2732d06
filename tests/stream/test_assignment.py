from tests.stream.rig import until
from tests.stream.traffic import traffic


def test_a_restore_behind_a_waiting_fetch_keeps_the_connection_to_the_leader(make_rig, logs):
    # librdkafka looks for overdue requests once a second, so a longer wait makes it see any.
    rig = make_rig(6, {"kafka.client.fetch.wait.max.ms": 1500})
    staying = rig.thread().await_ready()
    leaving = rig.thread().await_ready()
    until(lambda: len(logs("partition_restored")) >= 9)
    leaving.stop()
    until(lambda: len(logs("partition_restored")) >= 12)
    rig.send(traffic(2000))
    rig.drain()
    staying.stop()
    assert not [line for line in logs("kafka_client") if line["facility"] == "REQTMOUT"]
