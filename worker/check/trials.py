"""Try what `run` needs of Kafka, with its own client properties, and commit nothing."""

import time
import uuid
from contextlib import suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AclOperation  # type: ignore[attr-defined]

from worker.errors import SetupError
from worker.kafka.clients import (
    explain_no_transactions,
    member_config,
    new_admin,
    new_client,
    transactional_config,
)
from worker.kafka.topics import may_write
from worker.settings import Settings

_NOT_TRIED = "not tried: this user has none of a worker's permissions"
_FIRST_REBALANCE_S = 3.0
"""How long a broker waits, by default, for more members of a new group."""


class _Forbidden(SetupError):
    """An ACL is missing."""


class Trials:
    """Tries transactions and the group. Each method says what worked, or raises `SetupError`."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._wait_s = settings, settings.kafka.connect_timeout
        self._producer: Producer | None = None
        self._only_checks = False
        """The user has none of a worker's permissions, so is one made for `check` alone."""

    def transactions(self) -> str:
        """Open a transactional producer, and ask whether it may write the outputs."""
        kafka = self._settings.kafka
        producer = new_client(Producer, transactional_config(self._settings) | {"log_level": 0})
        outputs = (kafka.alerts_topic, kafka.dead_letter_topic)
        closed = [topic for topic in outputs if not may_write(self._settings, topic)]
        try:
            producer.init_transactions(self._wait_s)
        except KafkaException as exception:
            error = exception.args[0]
            if error.retriable():
                raise SetupError(explain_no_transactions(producer, kafka.input_topic)) from None
            if error.code() != KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
                raise SetupError(f"Kafka refused a transaction: {error.str()}.") from None
            if len(closed) < len(outputs):
                raise _missing("Write", f"transactional ids {self._settings.name}-*") from None
            self._only_checks = True
            return _NOT_TRIED
        self._producer = producer
        if closed := [topic for topic in closed if _exists(producer, topic, self._wait_s)]:
            raise _missing("Write", f"topic {' and '.join(closed)}")
        return "can be opened"

    def group(self) -> str:
        """Join a group as a worker would, and send an offset in a transaction that is aborted."""
        name = self._settings.name
        try:
            return self._join_and_delete(f"{name}-check-{uuid.uuid4().hex}")
        except _Forbidden:
            if self._only_checks:
                return _NOT_TRIED
        # The ACLs allow only the workers' own group, which a new member would rebalance.
        if members := self._members(name):
            return f"not joined, since it has {members} member{'s' * (members != 1)}"
        return self._join(name)

    def _members(self, group: str) -> int:
        admin = new_admin(self._settings)
        asked = admin.describe_consumer_groups(
            [group], include_authorized_operations=True, request_timeout=self._wait_s
        )
        try:
            described = asked[group].result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                return 0
            raise _refusal(error.args[0], group) from None
        allowed = described.authorized_operations
        if allowed and AclOperation.READ not in allowed:
            raise _missing("Read", f"group {group}")
        return len(described.members)

    def _join_and_delete(self, group: str) -> str:
        result, admin = self._join(group), new_admin(self._settings)
        with suppress(KafkaException):  # In time the broker drops an empty group by itself.
            admin.delete_consumer_groups([group], request_timeout=self._wait_s)[group].result()
        return result

    def _join(self, group: str) -> str:
        config = member_config(self._settings, group_id=group, log_level=0)
        config.pop("group.instance.id", None)  # It would throw out the worker that has it.
        consumer = new_client(Consumer, config)
        try:
            consumer.subscribe([self._settings.kafka.input_topic])
            place = self._await_partition(consumer, group)
            if self._producer is not None:
                self._send_and_abort(self._producer, place, consumer.consumer_group_metadata())
        except KafkaException as error:
            raise _refusal(error.args[0], group) from None
        finally:
            consumer.close()
        return "can be joined"

    def _await_partition(self, consumer: Consumer, group: str) -> TopicPartition:
        deadline = time.monotonic() + self._wait_s + _FIRST_REBALANCE_S
        while not (places := consumer.assignment()):
            message = consumer.poll(0.05)
            # Codes below zero are the client's own, and pass unless they are fatal.
            error = None if message is None else message.error()
            if error and (error.code() > 0 or error.code() == KafkaError._FATAL):
                raise _refusal(error, group)
            if time.monotonic() > deadline:
                raise SetupError(
                    "Kafka answers, but lets no consumer join a group: the brokers' "
                    "offsets.topic.replication.factor (3 by default) must be at most their number, "
                    "and they must speak the group.protocol of kafka.client."
                )
        return TopicPartition(places[0].topic, places[0].partition, 0)

    def _send_and_abort(self, producer: Producer, place: TopicPartition, membership: bytes) -> None:
        producer.begin_transaction()
        producer.send_offsets_to_transaction([place], membership, self._wait_s)
        producer.abort_transaction(self._wait_s)


def _exists(producer: Producer, topic: str, wait_s: float) -> bool:
    try:
        return not producer.list_topics(topic, wait_s).topics[topic].error
    except KafkaException:
        return False


def _missing(operation: str, resource: str) -> _Forbidden:
    return _Forbidden(f"Kafka's ACLs don't give this user {operation} on the {resource}.")


def _refusal(error: KafkaError, group: str) -> SetupError:
    if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
        return _missing("Read", f"group {group}")
    return SetupError(f"Kafka refused the consumer: {error.str()}.")
