from confluent_kafka import Producer, TopicPartition

from tests.stream.rig import until
from worker.kafka.clients import group_consumer
from worker.kafka.outputs import Output
from worker.kafka.transactions import Outcome, Transactions


def test_only_a_present_member_of_the_group_can_commit(rig):
    transactions = Transactions(rig.settings, [rig.alerts_topic], lambda: False)

    def commit(offset, membership):
        assert transactions.open()
        output = Output(rig.alerts_topic, None, b"%d" % offset)
        return transactions.commit([output], [TopicPartition(rig.input, 0, offset)], membership)

    consumer = group_consumer(rig.settings)
    assert commit(1, consumer.consumer_group_metadata()) is Outcome.ABORTED
    consumer.subscribe([rig.input])
    until(lambda: consumer.poll(0.05) or consumer.assignment())
    membership = consumer.consumer_group_metadata()
    assert commit(2, membership) is Outcome.COMMITTED
    consumer.close()
    assert commit(3, membership) is Outcome.ABORTED
    assert [record.value() for record in rig.read(rig.alerts_topic)] == [b"2"]
    assert rig.committed() == [2]


def test_an_id_whose_transaction_failed_never_commits_again(rig, monkeypatch):
    ids = []

    def producer(config):
        ids.append(config["transactional.id"])
        return Producer(config)

    monkeypatch.setattr("worker.kafka.transactions.Producer", producer)
    consumer = group_consumer(rig.settings)
    consumer.subscribe([rig.input])
    until(lambda: consumer.poll(0.05) or consumer.assignment())
    stale = consumer.consumer_group_metadata()
    consumer.close()
    transactions = Transactions(rig.settings, [rig.alerts_topic], lambda: False)
    for _ in range(2):
        assert transactions.open()
        assert transactions.commit([], [TopicPartition(rig.input, 0, 1)], stale) is Outcome.ABORTED
    assert len(set(ids)) == 2
