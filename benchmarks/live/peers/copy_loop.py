"""The least that an exactly-once worker can do: copy records in transactions, without decoding.

It copies as large a share of the records as our worker flags, and commits as soon as it has any.
"""

import json

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.live.peers.job import BATCH_SIZE, begin, log, log_assignment


def main() -> None:
    job, stop = begin()
    consumer = Consumer(job.consumer)
    producer = Producer(job.producer | {"transactional.id": job.consumer["group.id"]})
    producer.init_transactions()
    consumer.subscribe([job.input_topic], log_assignment)
    records, one_in = 0, round(1 / job.alert_rate)
    while not stop.is_set():
        if (first := consumer.poll(0.1)) is None:
            continue
        messages = [first, *consumer.consume(BATCH_SIZE - 1, 0)]
        records += len(messages)
        if copied := [message for message in messages if message.offset() % one_in == 0]:
            producer.begin_transaction()
            for message in copied:
                source = {"partition": message.partition(), "offset": message.offset()}
                value = b'{"source":%b,"event":%b}' % (json.dumps(source).encode(), message.value())
                producer.produce(job.alerts_topic, value, message.key())
            place = TopicPartition(job.input_topic, 0, messages[-1].offset() + 1)
            producer.send_offsets_to_transaction([place], consumer.consumer_group_metadata())
            producer.commit_transaction()
    log("worker_stopped", records=records)


if __name__ == "__main__":
    main()
