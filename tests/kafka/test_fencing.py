"""A transaction that a dead worker left open."""

import pickle
import subprocess
import sys

from confluent_kafka import TopicPartition

from tests.stream.rig import until
from worker.kafka.clients import group_consumer
from worker.kafka.fencing import fence
from worker.kafka.outputs import Output
from worker.kafka.transactions import Outcome, Transactions

# The broker won't time this transaction out while the test lasts.
PATIENT = {"kafka.client.transaction.timeout.ms": 600_000}
VICTIM = """
import pickle, sys
from worker.store.redis import connect
from worker.kafka.transactions import Transactions

settings = pickle.load(sys.stdin.buffer)
topic = settings.kafka.alerts_topic
transactions = Transactions(settings, [topic], lambda: False, connect(settings))
assert transactions.open()
producer = transactions._session.producer
producer.begin_transaction()
producer.produce(topic, b"never committed")
producer.flush()
print("open", flush=True)
sys.stdin.read()
"""


def test_a_killed_workers_transaction_is_ended_by_the_next_worker(make_rig, logs):
    rig = make_rig(1, PATIENT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", VICTIM], **pipes) as victim:
        victim.stdin.write(pickle.dumps(rig.settings))
        victim.stdin.flush()
        assert victim.stdout.readline() == b"open\n"
        until(lambda: rig.redis.exists(f"{rig.name}:{{producers}}"))
        victim.kill()
    rig.send([(None, b"behind it")], rig.alerts_topic)
    successor = Transactions(rig.settings, [rig.alerts_topic], lambda: False, rig.redis)
    assert successor.open()
    assert [record.value() for record in rig.read(rig.alerts_topic)] == [b"behind it"]
    assert len(until(lambda: logs("producer_fenced"))) == 1
    successor.close()


def test_a_worker_that_is_fenced_by_mistake_may_send_the_same_again(rig, logs):
    consumer = group_consumer(rig.settings)
    consumer.subscribe([rig.input])
    until(lambda: consumer.poll(0.05) or consumer.assignment())
    transactions = Transactions(rig.settings, [rig.alerts_topic], lambda: False)

    def commit():
        assert transactions.open()
        outputs, offsets = [Output(rig.alerts_topic, None, b"1")], [TopicPartition(rig.input, 0, 1)]
        return transactions.commit(outputs, offsets, consumer.consumer_group_metadata())

    assert transactions.open()
    fence(rig.settings, transactions._session.transactional_id)
    until(lambda: logs("producer_fenced"))
    assert [commit(), commit()] == [Outcome.ABORTED, Outcome.COMMITTED]
    assert [record.value() for record in rig.read(rig.alerts_topic)] == [b"1"]
    consumer.close()
