from confluent_kafka import TopicPartition

from tests.stream.rig import until
from worker.stream.group import group_consumer
from worker.stream.transactions import Outcome, Output, Transactions


def test_only_a_present_member_of_the_group_can_commit(rig):
    transactions = Transactions(rig.settings, [rig.alerts_topic], lambda: False)
    assert transactions.open()

    def commit(offset, membership):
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
