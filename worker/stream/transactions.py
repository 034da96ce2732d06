"""Publish outputs and the offsets that they came from, together or not at all."""

import enum
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import structlog
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from worker.errors import SetupError
from worker.kafka import producer_config
from worker.settings import Settings

log = structlog.get_logger()

_ATTEMPT_S = 2.0
_REFUSALS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
)


class Output(NamedTuple):
    topic: str
    key: str | bytes | None
    value: bytes | None
    timestamp: int = 0
    """In milliseconds; 0 is now."""
    headers: Any = None


class Outcome(enum.Enum):
    COMMITTED = enum.auto()
    ABORTED = enum.auto()
    """Nothing was published. Poll, then send the same again if the partitions are still ours."""
    IN_DOUBT = enum.auto()
    """Never send the same again. Only the group's committed offsets tell what happened."""


class Transactions:
    """`give_up` says when to stop waiting for a broker that doesn't answer."""

    def __init__(self, settings: Settings, topics: Sequence[str], give_up: Callable[[], bool]):
        # An open transaction holds up a partition's next owner until it times out.
        self._config = {"transaction.timeout.ms": 10_000} | producer_config(
            settings,
            transactional_id=f"{settings.name}-{uuid.uuid4().hex}",
            delivery_report_only_error=True,
            on_delivery=self._note_failure,
        )
        self._topics = topics
        self._give_up = give_up
        self._failure: KafkaError | None = None
        self._producer: Producer | None = None

    def open(self) -> bool:
        """Make sure of a producer. A new one ends any transaction that the last left open."""
        if self._producer is not None:
            self._producer.poll(0)
            return True
        try:
            producer = Producer(self._config)
            self._persist(producer, producer.init_transactions)
            for topic in self._topics:  # Or the first output waits for its topic's metadata.
                producer.list_topics(topic, _ATTEMPT_S)
        except KafkaException as error:
            self._explain("producer_failed", error)
            return False
        self._producer = producer
        return True

    def commit(
        self, outputs: Sequence[Output], offsets: list[TopicPartition], membership: bytes
    ) -> Outcome:
        """`membership` is the consumer's group metadata, with which Kafka refuses a past owner."""
        producer = self._producer
        if producer is None or not _is_member(membership):
            return Outcome.ABORTED
        try:
            producer.begin_transaction()
            self._produce(producer, outputs)
            send = partial(producer.send_offsets_to_transaction, offsets, membership)
            self._persist(producer, send)
        except KafkaException as error:
            self._explain("transaction_aborted", error)
            return self._abort(producer)
        try:
            self._persist(producer, producer.commit_transaction)
        except KafkaException as error:
            self._explain("transaction_in_doubt", error)
            self.close()
            return Outcome.IN_DOUBT
        return Outcome.COMMITTED

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge(blocking=False)
        self._producer = None

    def _produce(self, producer: Producer, outputs: Sequence[Output]) -> None:
        for topic, key, value, timestamp, headers in outputs:
            while True:
                try:
                    producer.produce(topic, value, key, timestamp=timestamp, headers=headers)
                    break
                except BufferError:
                    if self._give_up():
                        raise KafkaException(KafkaError(KafkaError._QUEUE_FULL)) from None
                    producer.flush(0.1)

    def _abort(self, producer: Producer) -> Outcome:
        try:
            self._persist(producer, producer.abort_transaction)
        except KafkaException:
            self.close()  # No commit was asked for, so the broker can only abort.
        return Outcome.ABORTED

    def _persist(self, producer: Producer, step: Callable[[float], object]) -> None:
        """Repeat a step that timed out. librdkafka resumes it, and sends nothing twice."""
        waited_from = time.monotonic()
        while True:
            try:
                step(_ATTEMPT_S)
                return
            except KafkaException as error:
                if not error.args[0].retriable() or self._give_up():
                    raise
                waited_s = round(time.monotonic() - waited_from)
                log.warning("waiting_for_kafka", waited_s=waited_s, cause=error.args[0].str())
                producer.poll(0.05)

    def _note_failure(self, error: KafkaError | None, _message: object) -> None:
        self._failure = self._failure or error

    def _explain(self, event: str, exception: KafkaException) -> None:
        failure, self._failure = self._failure, None
        for error in filter(None, (failure, exception.args[0])):
            if error.code() in _REFUSALS:
                topics = " and ".join(self._topics)
                raise SetupError(f"Kafka refused a transaction on {topics}: {error.str()}.")
        log.warning(event, cause=exception.args[0].str())


def _is_member(membership: bytes) -> bool:
    """A consumer that has dropped out may have generation -1, which brokers take without a check.

    The client has no accessor. Its metadata is a tag, a colon, then the generation.
    """
    generation = membership.partition(b":")[2][:4]
    return int.from_bytes(generation, sys.byteorder, signed=True) >= 0
