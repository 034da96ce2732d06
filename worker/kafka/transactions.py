"""Publish outputs and the offsets that they came from, together or not at all."""

import enum
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition
from redis import Redis

from worker.errors import SetupError
from worker.kafka.clients import (
    explain_no_transactions,
    generation,
    new_client,
    transactional_config,
)
from worker.kafka.fencing import Heartbeat, fence
from worker.kafka.outputs import Output, Refusal
from worker.kafka.topic_limits import RECORD_ERRORS, Amendments, Limits
from worker.settings import Settings

log = structlog.get_logger()

_ATTEMPT_S = 2.0
_FAULT_AFTER_S = 10.0
"""Commits must fail this long to be reported, since any rebalance fails one or two."""
_REFUSALS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
)


class Outcome(enum.Enum):
    COMMITTED = enum.auto()
    ABORTED = enum.auto()
    """Nothing was published. Poll, then send the same again if the partitions are still ours."""
    IN_DOUBT = enum.auto()
    """Never send the same again. Only the group's committed offsets tell what happened."""


class Transactions:
    """Commits batches of outputs with their offsets, and replaces the producer when it fails.

    `give_up` says when to stop waiting for a broker that doesn't answer.

    After a broker's restart, librdkafka can block for ever in a call that was given a timeout. So
    each transaction runs on a thread of its own, which can be left behind with its producer.

    With `redis`, other workers end our transaction if this process dies, and we end theirs.
    """

    def __init__(
        self,
        settings: Settings,
        topics: Sequence[str],
        give_up: Callable[[], bool],
        redis: Redis | None = None,
    ) -> None:
        self.fault: str | None = None
        """A sentence that names the cause, while no producer opens or commits keep failing."""
        self.amended: Counter[str] = Counter()
        """Committed outputs that were changed to fit their topic, by the kind of change."""
        self._settings, self._topics, self._give_up = settings, topics, give_up
        timeout_ms = transactional_config(settings)["transaction.timeout.ms"]
        self._time_limit_s = timeout_ms / 1000 + _ATTEMPT_S
        self._session: _Session | None = None
        self._limits = Limits()
        self._heartbeat = None if redis is None else Heartbeat(redis, settings)
        self._failing_since: float | None = None
        self._failed_at = 0.0

    def open(self) -> bool:
        """Start a producer unless there is one. Returns whether one is ready."""
        if self._session is not None:
            with suppress(KafkaException):  # The next commit meets a fatal error again.
                self._session.producer.poll(0)
            if time.monotonic() > self._failed_at + _FAULT_AFTER_S:
                self._failing_since = self.fault = None  # Nothing is waiting to commit.
            return True
        session = self._new_session()
        if self._run_with_deadline(session, session.start):
            self._session, self._failed_at = session, time.monotonic()
            self.fault = self.fault if self._failing_since else None
            if self._heartbeat:
                self._heartbeat.register(session.transactional_id)
        elif not self._give_up():
            self._report_fault(explain_no_transactions(session.producer, self._topics[0]))
        return self._session is not None

    def commit(
        self, outputs: Sequence[Output], offsets: list[TopicPartition], membership: bytes
    ) -> Outcome:
        """Publish the outputs and commit the offsets in one transaction.

        `membership` is the consumer's group metadata. Kafka uses it to refuse the commit if this
        worker has lost its partitions in a rebalance.

        If Kafka refuses single outputs, the transaction is aborted and the next one amends them.
        """
        if (session := self._session) is None:
            return Outcome.ABORTED
        # A consumer that has dropped out may have generation -1, which brokers don't check.
        if generation(membership) < 0:
            self._note_failure("The consumer is not a member of its group")
            return Outcome.ABORTED
        fitted, amendments = self._limits.fit(outputs)
        if self._run_with_deadline(session, partial(session.commit, fitted, offsets, membership)):
            self._note_success(amendments)
            return Outcome.COMMITTED
        # If a restarting broker misses the abort, the next commit under the same id would
        # commit this transaction's offsets too, without its outputs.
        self._drop_session()
        outcome = Outcome.IN_DOUBT if session.may_have_committed else Outcome.ABORTED
        self._note_failure(session.cause)
        if refusal := session.refusal(fitted):
            with suppress(TimeoutError):
                self._limits.learn(refusal, self._try_out)
        return outcome

    def close(self) -> None:
        self._drop_session()
        if self._heartbeat:
            self._heartbeat.close()

    def _drop_session(self) -> None:
        if self._session is not None:
            self._session.abandon()
        self._session = None

    def _new_session(self) -> "_Session":
        config = transactional_config(self._settings)
        if self._limits.batch_bytes:
            config["batch.size"] = self._limits.batch_bytes
        return _Session(config, self._topics)

    def _run_with_deadline(self, session: "_Session", work: Callable[[], bool]) -> bool:
        """Run `work` on a thread. If it raises or outlasts a transaction, abandon the session."""
        job, deadline = _in_background(work), time.monotonic() + self._time_limit_s
        while not wait([job], 0.1).done and not self._give_up() and time.monotonic() < deadline:
            pass
        try:
            return job.result(0)
        except (KafkaException, TimeoutError) as error:
            session.abandon()
            session.cause = error.args[0].str() if error.args else session.cause
            log.warning("producer_abandoned", cause=session.cause)
            if session.started and not self._give_up():
                fence(self._settings, session.transactional_id)  # Its transaction may be open.
            return False

    def _try_out(self, output: Output) -> int | None:
        """Send one output alone, and return its error's code, if any. May raise `TimeoutError`."""
        session = self._new_session()
        if self._run_with_deadline(session, partial(session.try_out, output)):
            return None
        if refusal := session.refusal([output]):
            return refusal.error.code()
        raise TimeoutError

    def _note_success(self, amendments: Amendments) -> None:
        self._failing_since = self.fault = None
        self._limits.forget_old()
        for change, outputs in amendments.items():
            self.amended[change] += len(outputs)
            # Name every output that is left out, since this line may be the only record of it.
            named = outputs if change == "left_out" else outputs[:10]
            sources = [output.source for output in named]
            log.warning("outputs_amended", change=change, count=len(outputs), sources=sources)

    def _note_failure(self, cause: str) -> None:
        self._failed_at = time.monotonic()
        self._failing_since = self._failing_since or self._failed_at
        if self._failed_at - self._failing_since >= _FAULT_AFTER_S:
            self._report_fault(f"Commits keep failing: {cause}.")

    def _report_fault(self, cause: str) -> None:
        if cause != self.fault:
            log.error("commits_hindered", cause=cause)
        self.fault = cause


class _Session:
    """One producer. Once abandoned, it starts no further step, and so commits nothing new."""

    def __init__(self, config: dict[str, Any], topics: Sequence[str]) -> None:
        self.transactional_id: str = config["transactional.id"]
        self.started = False
        self.cause = "Kafka doesn't answer"
        """The cause of the last failure."""
        self.may_have_committed = False
        """Whether the last transaction reached its commit. Final once the session is abandoned."""
        self._topics = topics
        self._abandoned = False
        self._failures = failures = list[tuple[KafkaError, str | None, Any]]()

        def note(error: KafkaError, message: Message) -> None:
            failures.append((error, message.topic(), message.value()))

        reports = {"delivery.report.only.error": True, "on_delivery": note}
        self.producer = new_client(Producer, config | reports)

    def start(self) -> bool:
        self._retry(self.producer.init_transactions)
        self.started = True
        for topic in self._topics:  # Or the first output waits for its topic's metadata.
            with suppress(KafkaException):
                self.producer.list_topics(topic, _ATTEMPT_S)
        return True

    def commit(
        self, outputs: Sequence[Output], offsets: list[TopicPartition], membership: bytes
    ) -> bool:
        """Run one transaction. Returns False if it was aborted."""
        self.may_have_committed = False
        try:
            self.producer.begin_transaction()
            self._produce(outputs)
            self._retry(partial(self.producer.send_offsets_to_transaction, offsets, membership))
            self.may_have_committed = True
            self._retry(self.producer.commit_transaction)
        except KafkaException as exception:
            error = exception.args[0]
            if self.may_have_committed and not error.txn_requires_abort():
                raise
            self.cause = error.str()
            log.warning("transaction_aborted", cause=self.cause)
            self._retry(self.producer.abort_transaction)
            self.may_have_committed = False
            return False
        return True

    def try_out(self, output: Output) -> bool:
        """Whether Kafka takes the output, in a transaction that is then aborted."""
        self.start()
        self.producer.begin_transaction()
        with suppress(KafkaException):
            self._produce([output])
        while self.producer.flush(0.1) and not self._abandoned:
            pass
        self._retry(self.producer.abort_transaction)
        return not self._failures

    def refusal(self, outputs: Sequence[Output]) -> Refusal | None:
        """Find the first failure that a single output may have caused, and the outputs it hit."""
        failures = [it for it in list(self._failures) if it[0].code() in RECORD_ERRORS]
        if not failures:
            return None
        error, topic, _ = failures[0]
        values = {value or b"" for it, at, value in failures if (it, at) == (error, topic)}
        suspects = [it for it in outputs if it.topic == topic and (it.value or b"") in values]
        return Refusal(error, suspects)

    def abandon(self) -> None:
        self._abandoned = True

    def _produce(self, outputs: Sequence[Output]) -> None:
        produce = self.producer.produce
        for topic, key, value, timestamp, headers, _, _ in outputs:
            while not self._abandoned:
                try:
                    produce(topic, value, key, timestamp=timestamp, headers=headers)
                    break
                except BufferError:
                    self.producer.flush(0.1)
                except KafkaException as error:
                    self._failures.append((error.args[0], topic, value))
                    self._require_no_refusal(error)
                    raise

    def _retry(self, step: Callable[[float], object]) -> None:
        """Repeat a step that timed out. librdkafka resumes it, and sends nothing twice."""
        while not self._abandoned:
            try:
                step(_ATTEMPT_S)
                return
            except KafkaException as error:
                self._require_no_refusal(error)
                if error.args[0].txn_requires_abort() or not error.args[0].retriable():
                    raise
                self.cause = error.args[0].str()
                log.warning("waiting_for_kafka", cause=self.cause)
                time.sleep(0.05)
        raise TimeoutError

    def _require_no_refusal(self, exception: KafkaException) -> None:
        """Raise `SetupError` for a failure that no retry can cure, such as a missing ACL."""
        with suppress(KafkaException):  # A fatal error is raised here a second time.
            self.producer.poll(0)
        for error in (*(failure[0] for failure in self._failures), exception.args[0]):
            if error.code() in _REFUSALS:
                topics = " and ".join(self._topics)
                raise SetupError(f"Kafka refused a transaction on {topics}: {error.str()}.")


def _in_background(work: Callable[[], bool]) -> Future[bool]:
    """Run `work` on a daemon thread, which unlike an executor's doesn't hold up the exit."""
    job: Future[bool] = Future()

    def run() -> None:
        try:
            job.set_result(work())
        except Exception as error:
            job.set_exception(error)

    threading.Thread(target=run, name="transaction", daemon=True).start()
    return job
