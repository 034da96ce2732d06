"""Keep a consumer with no state of its own from skipping or repeating a record."""

from contextlib import suppress

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from worker.kafka.polling import Records, poll

_ASK_S = 2.0


class Positions:
    """Gives only records that follow straight on from the group's committed offsets.

    A partition is trusted from a seek to its committed offset until the next rebalance that names
    it, or the next batch that isn't committed. Otherwise it is paused, and its records dropped.
    """

    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer, self._topic = consumer, topic
        self._trusted: set[int] = set()
        consumer.subscribe([topic], self._moved, self._moved, self._moved)

    def poll(self) -> Records:
        """Return the next batch. Commit all of it, or call `rewind`, before polling again."""
        with suppress(KafkaException):  # The partitions wait, and are tried again at the next poll.
            self._seek_to_committed()
        messages, _ = poll(self._consumer, 0.1)
        return Records.of([it for it in messages if it.partition() in self._trusted])

    def rewind(self) -> None:
        """Go back to whatever is committed, once any open transaction has ended."""
        self._trusted.clear()

    def _moved(self, _: Consumer, places: list[TopicPartition]) -> None:
        self._trusted -= {place.partition for place in places}

    def _seek_to_committed(self) -> None:
        consumer = self._consumer
        if not (
            places := [it for it in consumer.assignment() if it.partition not in self._trusted]
        ):
            return
        consumer.pause(places)
        # Under read_committed, Kafka answers only when no transaction holds these offsets.
        for place in consumer.committed(places, _ASK_S):
            if not place.error:
                # The place's leader epoch lets librdkafka find where a truncated log diverges.
                beginning = TopicPartition(self._topic, place.partition, OFFSET_BEGINNING)
                consumer.seek(place if place.offset >= 0 else beginning)
                consumer.resume([place])
                self._trusted.add(place.partition)
