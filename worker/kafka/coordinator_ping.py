"""Notice a group coordinator that has gone silent."""

import time
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

_EVERY_S = 5.0


class CoordinatorPing:
    """Sends the coordinator a small request now and then, and doesn't wait for the answer.

    A consumer that is joining its group sends no heartbeats, and waits for the reply as long as
    `max.poll.interval.ms`. A request behind that one times out after `socket.timeout.ms`, upon
    which librdkafka drops the connection, finds the coordinator and joins again.
    """

    def __init__(self, topic: str) -> None:
        self._place = TopicPartition(topic, 0)
        self._due_at = time.monotonic() + _EVERY_S

    def send_if_due(self, consumer: Consumer) -> None:
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + _EVERY_S
            with suppress(KafkaException):
                consumer.committed([self._place], 0)
