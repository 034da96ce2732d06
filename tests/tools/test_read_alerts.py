import json
import threading

from confluent_kafka.admin import NewPartitions

from tests.stream.rig import until
from worker.tools.read_alerts import read_alerts


def test_a_reader_that_follows_gets_the_alerts_of_added_partitions(rig, kafka):
    def send(partition):
        alert = {"alert_id": str(partition), "case_id": "", "opens_case": True, "risk": None}
        value = json.dumps(alert | {"event": {}, "reasons": []})
        rig.send([(None, value)], topic, partition=partition)

    topic, stop, admin = rig.alerts_topic, threading.Event(), kafka.admin()
    giving_up = threading.Timer(60, stop.set)
    giving_up.daemon = True
    giving_up.start()
    send(0)
    batches = read_alerts(rig.settings, stop, from_start=True, follow=True)
    assert next(batches)[0]["alert_id"] == "0"
    admin.create_partitions([NewPartitions(topic, 2)])[topic].result(30)
    until(lambda: len(rig._producer.list_topics(topic, 30).topics[topic].partitions) == 2)
    send(1)
    assert next(batches)[0]["alert_id"] == "1"
    batches.close()
