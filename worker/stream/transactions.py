"""Publish outputs and the offsets that they came from, together or not at all."""

import enum
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import structlog
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from worker.errors import SetupError
from worker.kafka import new_client, producer_config
from worker.settings import Settings
from worker.stream.group import generation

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
    """`give_up` says when to stop waiting for a broker that doesn't answer.

    After a broker's restart, librdkafka can block for ever in a call that was given a timeout. So
    each transaction runs on a thread of its own, which can be left behind with its producer.
    """

    def __init__(self, settings: Settings, topics: Sequence[str], give_up: Callable[[], bool]):
        # An open transaction holds up a partition's next owner until it times out.
        self._config = {"transaction.timeout.ms": 10_000} | producer_config(settings)
        self._name = settings.name
        self._patience_s = int(self._config["transaction.timeout.ms"]) / 1000 + _ATTEMPT_S
        self._topics = topics
        self._give_up = give_up
        self._session: _Session | None = None

    def open(self) -> bool:
        """Make sure of a producer. A transaction that the last one left open times out."""
        if self._session is None:
            identity = {"transactional.id": f"{self._name}-{uuid.uuid4().hex}"}
            self._session = _Session(self._config | identity, self._topics)
            self._watch(self._session.start)
        else:
            self._session.producer.poll(0)
        return self._session is not None

    def commit(
        self, outputs: Sequence[Output], offsets: list[TopicPartition], membership: bytes
    ) -> Outcome:
        """`membership` is the consumer's group metadata, with which Kafka refuses a past owner."""
        # A consumer that has dropped out may have generation -1, which brokers don't check.
        if self._session is None or generation(membership) < 0:
            return Outcome.ABORTED
        commit = partial(self._session.commit, outputs, offsets, membership)
        outcome = self._watch(commit) or Outcome.IN_DOUBT
        if outcome is not Outcome.COMMITTED:
            # If a restarting broker misses the abort, the next commit under the same id would
            # commit this transaction's offsets too, without its outputs.
            self.close()
        return outcome

    def close(self) -> None:
        if self._session is not None:
            self._session.abandon()
        self._session = None

    def _watch(self, work: Callable[[], Outcome | None]) -> Outcome | None:
        """The work's result. If it fails or outlasts a transaction, the producer is closed."""
        job, deadline = _in_background(work), time.monotonic() + self._patience_s
        while not wait([job], 0.1).done and not self._give_up() and time.monotonic() < deadline:
            pass
        try:
            return job.result(0)
        except (KafkaException, TimeoutError) as error:
            cause = error.args[0].str() if error.args else "Kafka doesn't answer"
            log.warning("producer_abandoned", cause=cause)
            self.close()
            return None


class _Session:
    """One producer. Once abandoned, it starts no further step, and so commits nothing new."""

    def __init__(self, config: dict[str, Any], topics: Sequence[str]) -> None:
        self._topics = topics
        self._abandoned = False
        self._failures = failures = list[KafkaError]()
        reports = {
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
        self.producer = new_client(Producer, config | reports)

    def start(self) -> None:
        self._persist(self.producer.init_transactions)
        for topic in self._topics:  # Or the first output waits for its topic's metadata.
            self.producer.list_topics(topic, _ATTEMPT_S)

    def commit(
        self, outputs: Sequence[Output], offsets: list[TopicPartition], membership: bytes
    ) -> Outcome:
        try:
            self.producer.begin_transaction()
            self._produce(outputs)
            self._persist(partial(self.producer.send_offsets_to_transaction, offsets, membership))
        except KafkaException as error:
            log.warning("transaction_aborted", cause=error.args[0].str())
            self._persist(self.producer.abort_transaction)
            return Outcome.ABORTED
        self._persist(self.producer.commit_transaction)
        return Outcome.COMMITTED

    def abandon(self) -> None:
        self._abandoned = True

    def _produce(self, outputs: Sequence[Output]) -> None:
        produce = self.producer.produce
        for topic, key, value, timestamp, headers in outputs:
            while not self._abandoned:
                try:
                    produce(topic, value, key, timestamp=timestamp, headers=headers)
                    break
                except BufferError:
                    self.producer.flush(0.1)
                except KafkaException as error:
                    self._require_no_refusal(error)
                    raise

    def _persist(self, step: Callable[[float], object]) -> None:
        """Repeat a step that timed out. librdkafka resumes it, and sends nothing twice."""
        while not self._abandoned:
            try:
                step(_ATTEMPT_S)
                return
            except KafkaException as error:
                self._require_no_refusal(error)
                if not error.args[0].retriable():
                    raise
                log.warning("waiting_for_kafka", cause=error.args[0].str())
                time.sleep(0.05)
        raise TimeoutError

    def _require_no_refusal(self, exception: KafkaException) -> None:
        """Some failures would only come again."""
        with suppress(KafkaException):  # A fatal error is raised here a second time.
            self.producer.poll(0)
        for error in (*self._failures, exception.args[0]):
            if error.code() in _REFUSALS:
                topics = " and ".join(self._topics)
                raise SetupError(f"Kafka refused a transaction on {topics}: {error.str()}.")
        self._failures.clear()


def _in_background(work: Callable[[], Outcome | None]) -> Future[Outcome | None]:
    """Unlike an executor's thread, this one doesn't keep the process from exiting."""
    job: Future[Outcome | None] = Future()

    def run() -> None:
        try:
            job.set_result(work())
        except Exception as error:
            job.set_exception(error)

    threading.Thread(target=run, name="transaction", daemon=True).start()
    return job
