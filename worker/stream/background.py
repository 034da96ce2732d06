"""Run slow work on another thread, for the scoring thread to start and collect."""

import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

import structlog
from confluent_kafka import KafkaException

from worker.store.redis import StoreUnavailable
from worker.stream.monitoring.status import Status

log = structlog.get_logger()

T = TypeVar("T")

_LOG_EVERY_S = 30.0


class BackgroundJob(Generic[T]):
    """Runs one job at a time on its own thread, or on a `pool` that it shares.

    A job that fails because a server is away gives None, and is logged now and then. Any other
    error is raised by `take`, on the caller's thread.
    """

    def __init__(
        self, name: str, status: Status, every_s: float = 0.0, pool: Executor | None = None
    ) -> None:
        self.every_s = every_s
        self.failure: str | None = None
        """Why the last job that failed did so."""
        self._name = name
        self._status = status
        self._pool = pool or ThreadPoolExecutor(1, name)
        self._job: Future[T | None] | None = None
        self._started = self._logged_at = -float("inf")

    @property
    def busy(self) -> bool:
        """True until the last job's result has been taken."""
        return self._job is not None

    @property
    def due(self) -> bool:
        return not self.busy and time.monotonic() >= self._started + self.every_s

    def start(self, job: Callable[[], T | None]) -> None:
        self._started = time.monotonic()
        self._job = self._pool.submit(job)

    def take(self, wait_s: float = 0.0) -> T | None:
        """Return the job's result, or None if it hasn't finished within `wait_s`."""
        if self._job is None or not (self._job.done() or (wait_s and wait([self._job], wait_s)[0])):
            return None
        job, self._job = self._job, None
        try:
            return job.result()
        except StoreUnavailable as error:
            self._log_failure("redis_unavailable", str(error))
            self._status.redis_up = self._status.redis_up and not error.unreachable
        except KafkaException as error:
            self._log_failure("kafka_unavailable", error.args[0].str())
        return None

    def cancel(self) -> None:
        """Drop a job that hasn't begun. One that has runs to its end, and is never taken."""
        if self._job is not None:
            self._job.cancel()

    def _log_failure(self, event: str, cause: str) -> None:
        self.failure = cause
        if time.monotonic() >= self._logged_at + _LOG_EVERY_S:
            self._logged_at = time.monotonic()
            log.warning(event, postponed=self._name, cause=cause)
