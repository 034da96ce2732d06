"""The worker's loop: poll, score, commit, and follow the group's rebalances."""

import math
import threading
import time
from typing import Any

import structlog
from confluent_kafka import Consumer, KafkaError, TopicPartition
from redis import Redis

from worker.detection.detector import Detector
from worker.detection.precompile import compile_kernels
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.events.formats.interface import RegistryUnavailable
from worker.kafka.clients import generation, group_consumer, is_classic, leave
from worker.kafka.coordinator_ping import CoordinatorPing
from worker.kafka.polling import poll, shows_backlog
from worker.kafka.topics import require_topics
from worker.kafka.transactions import Outcome, Transactions
from worker.settings import Settings
from worker.store.coordination import label_blobs, require_same_secret
from worker.store.history_log import HistoryLog
from worker.store.redis import connect, report_eviction
from worker.store.snapshots import SavedPartitions
from worker.stream.assignment import Assignment
from worker.stream.decode_ahead import DecodeAhead
from worker.stream.input_topic import InputTopic
from worker.stream.key_check import KeyCheck
from worker.stream.monitoring.stalls import StallWatch
from worker.stream.monitoring.status import Status
from worker.stream.processor import Outbox, Processor
from worker.stream.snapshots import Snapshots
from worker.stream.sync.erasure import Erasure
from worker.stream.sync.feedback import Feedback
from worker.stream.sync.history import EXCHANGE_EVERY_S, HistorySync
from worker.stream.sync.model_sync import Refits, SharedModel
from worker.stream.sync.openings import Openings
from worker.stream.sync.rules import LiveRules, SharedRules
from worker.stream.time_order import TimeOrder

log = structlog.get_logger()

_HANDOVER_S = 8.0
"""Time allowed to commit partitions that are leaving, and as much again for their snapshots."""
_STOPPING_S = 4.0
_RESEND_FOR_S = 30.0
_ASK_REGISTRY_EVERY_S = 1.0
_MEASURE_EVERY_S = 1.0
_REPORT_EVERY_S = 10.0


def run_worker(
    settings: Settings,
    stop: threading.Event,
    status: Status | None = None,
    redis: Redis | None = None,
    http_port: int | None = None,
) -> None:
    """Work until `stop` is set, then commit and save. Raises `SetupError` for what must change."""
    kafka = settings.kafka
    cards = CardNames(settings.input, may_number=False)
    decoder = Decoder(settings.input, cards)
    redis = redis or connect(settings)
    counts = require_topics(
        settings, kafka.input_topic, kafka.alerts_topic, kafka.dead_letter_topic
    )
    require_same_secret(redis, settings, cards.fingerprint)
    report_eviction(redis)
    partitions = counts[kafka.input_topic]
    log.info("worker_starting", name=settings.name, partitions=partitions, http_port=http_port)
    # Compiling takes long on a first run, and must not hold up the group.
    compile_kernels(settings)
    detector = Detector(settings, partitions)
    Worker(settings, decoder, detector, redis, stop, status or Status()).run()


class Worker:
    """One member of the consumer group. `run` is its loop."""

    def __init__(
        self,
        settings: Settings,
        decoder: Decoder,
        detector: Detector,
        redis: Redis,
        stop: threading.Event,
        status: Status,
    ) -> None:
        kafka, saved = settings.kafka, SavedPartitions(redis, settings)
        self._topic, self._stop, self._status = kafka.input_topic, stop, status
        self._key_check = KeyCheck(redis, settings, status, detector.partition_count)
        self._refits = Refits(detector, SharedModel(redis, settings), status, stop.is_set)
        self._rules = LiveRules(detector, SharedRules(redis, settings), status)
        self._consumer = group_consumer(
            settings, auto_offset_reset="error", enable_partition_eof=True
        )
        self._ping = CoordinatorPing(kafka.input_topic)
        topic = InputTopic(settings)
        self._assignment = assignment = Assignment(
            self._consumer, detector, topic, saved, settings, status
        )
        self._snapshots = Snapshots(
            detector, assignment, saved, settings.redis.snapshot_every, status
        )
        history_log = HistoryLog(redis, settings)
        self._history = HistorySync(detector, assignment, saved, history_log, settings, status)
        self._openings = Openings(history_log, kafka.alerts_topic, status)
        self._time_order = TimeOrder(assignment)
        self._erasure = Erasure(detector, assignment, self._key_check, redis, settings, status)
        self._feed = detector.feed
        self._feedback = Feedback(detector, label_blobs(redis, settings), settings, status)
        self._decode_ahead = DecodeAhead(decoder, assignment, status)
        self._processor = Processor(
            settings,
            self._decode_ahead,
            detector,
            assignment,
            self._refits,
            self._key_check,
            status,
        )
        outputs = (kafka.alerts_topic, kafka.dead_letter_topic)
        self._transactions = Transactions(settings, outputs, self._out_of_time, redis)
        self._outbox = Outbox()
        self._classic = is_classic(settings)
        # A user's function may hold what only the thread that loaded it can use, as SQLite does.
        self._reads_ahead = not settings.input.function
        self._closed = False
        self._commit_s = self._measure_at = self._report_at = self._ask_registry_at = 0.0
        self._deadline = math.inf
        self._watch = StallWatch(topic.backlogs, assignment.reports, status)

    def run(self) -> None:
        try:
            self._transactions.open()
            self._consumer.subscribe([self._topic], self._assigned, self._revoked, self._lost)
            while not self._stop.is_set() and not self._processor.halt:
                self._iterate()
            self._feedback.share_now(self._hand_over(list(self._assignment.active)))
        finally:
            self._close()
        if self._processor.halt:
            raise self._processor.halt

    def _iterate(self) -> None:
        self._transactions.open()
        with self._status.timing("poll"):
            messages, errors, caught_up = self._poll()
        if self._status.registry_fault:
            self._retry_registry()
        else:
            keep_back = self._reads_ahead and not caught_up and bool(messages)
            self._score(messages, errors, keep_back=keep_back)
        if self._processor.halt:
            return
        is_due = self._outbox.is_due(caught_up=caught_up, commit_s=self._commit_s)
        if (is_due or self._snapshots.wants_checkpoint()) and self._openings.settled(self._outbox):
            self._checkpoint()
        self._housekeeping()

    def _poll(self) -> tuple[list[Any], list[Any], bool]:
        """Return the next records and errors to handle, and whether we have caught up."""
        order = self._time_order
        messages, errors = ([], []) if order.has_batch else poll(self._consumer, self._wait_s())
        is_backlog = shows_backlog(messages, errors)
        if not self._status.registry_fault:
            messages, errors = order.release(messages, errors, is_backlog=is_backlog)
        return messages, errors, not (is_backlog or order.is_holding)

    def _score(self, messages: list[Any], errors: list[Any], *, keep_back: bool) -> bool:
        """Score polled records. False if the schema registry is away: the batch then waits."""
        try:
            batches = self._decode_ahead.batches(messages, errors, keep_back=keep_back)
            for records, its_errors in batches:
                if records:
                    self._processor.handle(records, self._outbox)
                    self._assignment.note_epochs(records.next_places())
                if self._processor.halt:
                    break
                self._handle_errors(its_errors)
        except RegistryUnavailable as error:
            self._status.registry_fault = str(error)
            self._ask_registry_at = time.monotonic() + _ASK_REGISTRY_EVERY_S
            self._assignment.pause(self._assignment.active)
            self._time_order.clear()
            return False
        return True

    def _retry_registry(self) -> None:
        """Try the waiting batch. What was polled since is dropped, and fetched again after it."""
        if time.monotonic() >= self._ask_registry_at and self._score([], [], keep_back=False):
            self._status.registry_fault = None
            log.info("registry_available")
            for partition in self._assignment.resume():
                self._restart(partition)

    def _wait_s(self) -> float:
        """Choose how long the next poll may wait.

        A poll waits out its time even after an assignment, and restores advance only between polls.
        """
        if self._decode_ahead.has_batch and not self._status.registry_fault:
            return 0
        is_restoring = self._assignment.waiting and self._status.redis_up
        if is_restoring or self._outbox.openings or self._snapshots.is_in_round:
            return 0.005
        if self._assignment.active and self._assignment.identity.partition_count > 1:
            return EXCHANGE_EVERY_S
        return 0.25 if self._status.joined else 0.03

    def _checkpoint(self) -> bool:
        """Commit outputs and offsets together. Only then are they counted, and state saved."""
        outcome = Outcome.COMMITTED
        if offsets := self._assignment.uncommitted():
            start = time.monotonic()
            with self._status.timing("commit"):
                membership = self._consumer.consumer_group_metadata()
                outcome = self._transactions.commit(self._outbox.outputs, offsets, membership)
            self._commit_s = time.monotonic() - start
        if outcome is not Outcome.COMMITTED:
            self._recover(outcome)
            return False
        self._assignment.note_committed(offsets)
        self._status.counts.update(self._outbox.counts)
        self._status.causes.update(self._outbox.causes)
        self._status.rules.commit(self._outbox.rule_hits)
        now = time.time()
        for arrived_s in self._outbox.arrivals_s:
            self._status.alert_delay_s.observe(max(0.0, now - arrived_s))
        self._outbox = Outbox()
        self._snapshots.save_if_due()
        return True

    def _recover(self, outcome: Outcome) -> None:
        """After a failed commit, keep the outbox to send again, or else start over.

        An aborted outbox is sent again after the next poll, but may not grow for ever.
        """
        self._status.aborts += 1
        if outcome is Outcome.IN_DOUBT or time.monotonic() > self._outbox.opened + _RESEND_FOR_S:
            self._start_over()

    def _start_over(self) -> None:
        """Discard uncommitted work, and with it the state that it went into."""
        self._outbox = Outbox()
        self._assignment.reload(list(self._assignment.active))

    def _handle_errors(self, errors: list[Any]) -> None:
        for message in errors:
            error, partition = message.error(), message.partition()
            if error.code() == KafkaError._PARTITION_EOF:
                self._assignment.reach_end(partition, message.offset())
            elif error.code() != KafkaError._AUTO_OFFSET_RESET:
                log.warning("consumer_error", cause=error.str())
            elif partition in self._assignment.assigned:
                log.error("offset_out_of_range", partition=partition, cause=error.str())
                self._restart(partition)

    def _restart(self, partition: int) -> None:
        self._hand_over([partition])
        self._assignment.restart(partition)

    def _housekeeping(self) -> None:
        """Collect and start background work, and bring the status up to date."""
        status, assignment = self._status, self._assignment
        self._history.update()
        assignment.update(self._history.allows)
        self._ping.send_if_due(self._consumer)
        self._watch.raise_if_failed()
        status.amended = self._transactions.amended
        status.commit_fault = self._transactions.fault
        if not (status.joined or self._classic):  # KIP-848 has no callback for an empty assignment.
            status.joined = generation(self._consumer.consumer_group_metadata()) > 0
        status.ready, status.last_loop_at = status.joined and assignment.restored, time.monotonic()
        status.started = True
        self._feedback.update()
        self._erasure.update()
        self._refits.update()
        self._rules.update()
        key_error = self._key_check.update(assignment.identity.partition_count)
        self._processor.halt = self._processor.halt or key_error
        self._report()

    def _report(self) -> None:
        status = self._status
        if status.last_loop_at >= self._measure_at:
            self._measure_at = status.last_loop_at + _MEASURE_EVERY_S
            self._assignment.measure()
            status.feed.review(self._feed)
            status.held_back["feed_broken"] = self._feed.refits_held
        if status.last_loop_at >= self._report_at:
            self._report_at = status.last_loop_at + _REPORT_EVERY_S
            causes = status.unready_reasons()
            log.info("progress", ready=not causes, hindrances=causes, **status.summary())

    def _hand_over(self, partitions: list[int]) -> float:
        """Commit, and save these partitions. Returns the deadline that saving had."""
        self._deadline = min(self._deadline, time.monotonic() + _HANDOVER_S)
        if not self._checkpoint():
            self._start_over()
        self._deadline = math.inf
        save_by = time.monotonic() + _HANDOVER_S
        self._history.send_now(save_by)
        self._snapshots.save_now(partitions, save_by)
        return save_by

    def _out_of_time(self) -> bool:
        if self._stop.is_set():
            self._deadline = min(self._deadline, time.monotonic() + _STOPPING_S)
        return time.monotonic() > self._deadline

    def _assigned(self, _: Consumer, places: list[TopicPartition]) -> None:
        if not self._closed:
            self._status.joined = True
            self._assignment.assign(_numbers("partitions_assigned", places))

    def _revoked(self, _: Consumer, places: list[TopicPartition]) -> None:
        if not self._closed:
            partitions = _numbers("partitions_revoked", places)
            self._hand_over(partitions)
            self._assignment.release(partitions)

    def _lost(self, _: Consumer, places: list[TopicPartition]) -> None:
        if not self._closed:
            self._status.joined = False
            self._assignment.release(_numbers("partitions_lost", places))
            self._start_over()

    def _close(self) -> None:
        self._closed, self._status.ready = True, False
        self._watch.close()
        self._assignment.release(self._assignment.assigned)
        self._transactions.close()
        leave(self._consumer)
        log.info("worker_stopped", **self._status.summary())


def _numbers(event: str, places: list[TopicPartition]) -> list[int]:
    partitions = sorted(place.partition for place in places)
    if partitions:
        log.info(event, partitions=partitions)
    return partitions
