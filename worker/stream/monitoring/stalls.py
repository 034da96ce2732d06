"""Report each partition's lag, and every partition that has stopped, whatever stopped it.

A partition is stalled when it is not known to be caught up, and its committed offset has stood
still for `STALL_S`. The test ignores causes, so that an unforeseen one shows too.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import structlog
from confluent_kafka import KafkaException

from worker.kafka.lag import Backlog
from worker.stream.monitoring.status import Status

log = structlog.get_logger()

STALL_S = 30.0
_LOOK_EVERY_S = 2.0
_LOG_EVERY_S = 30.0


@dataclass(frozen=True)
class OwnerReport:
    """What the worker says of a partition that is assigned to it."""

    committed: int | None
    """None until it is restored."""
    cause: str | None = None


@dataclass
class _Progress:
    moved_at: float
    """When it was last seen to move, or to have nothing waiting."""
    committed: int = -1
    first: int = 0
    end: int | None = None

    @property
    def lag(self) -> int | None:
        return None if self.end is None else max(0, self.end - max(self.committed, self.first))

    def follow(self, backlog: Backlog, report: OwnerReport | None, now: float) -> None:
        before = self.committed
        ours = report.committed if report else None
        self.committed = next(it for it in (ours, backlog.committed, before) if it is not None)
        self.first = self.first if backlog.first is None else backlog.first
        self.end = self.end if backlog.end is None else backlog.end
        # If our query fails, that doesn't show that another worker's partition is stalled.
        in_doubt = report is not None and (backlog.end is None or ours is None)
        if self.committed != before or not (self.lag or in_doubt):
            self.moved_at = now


class Stalls:
    """Tracks the progress of all the topic's partitions, since one with no owner must show too."""

    def __init__(self, status: Status) -> None:
        self._status = status
        self._progress: dict[int, _Progress] = {}
        self._stalled: dict[int, float] = {}
        """When each stalled partition was last logged."""

    def update(
        self, backlogs: Mapping[int, Backlog], reports: Mapping[int, OwnerReport], now: float
    ) -> None:
        status, lag, stalled_s, causes = self._status, {}, {}, {}
        for number in sorted({*backlogs, *reports}):
            backlog, report = backlogs.get(number, Backlog()), reports.get(number)
            progress = self._progress.setdefault(number, _Progress(now))
            progress.follow(backlog, report, now)
            still_s = now - progress.moved_at
            if still_s >= STALL_S:
                causes[number] = self._cause(progress, backlog, report)
            if report or number in causes or not status.joined:
                stalled_s[number] = still_s
                if progress.lag is not None:
                    lag[number] = progress.lag
        status.lag, status.stalled_s = lag, stalled_s
        status.stalls = {n: cause for n, cause in causes.items() if n in reports}
        self._log(causes, now)

    def _cause(self, progress: _Progress, backlog: Backlog, report: OwnerReport | None) -> str:
        causes = [backlog.fault, report.cause if report else None]
        if progress.lag and backlog.stable is not None and backlog.stable <= progress.committed:
            causes.append(f"A transaction on the input is still open at offset {backlog.stable}.")
        if report or not self._status.joined:
            causes += self._status.stall_causes()
        if not report:
            causes.append("It is not assigned to this worker.")
        return " ".join(filter(None, causes)) or "Records are waiting, but none is fetched."

    def _log(self, causes: Mapping[int, str], now: float) -> None:
        if moving := sorted(self._stalled.keys() - causes.keys()):
            log.info("stall_ended", partitions=moving)
        self._stalled = {number: self._stalled.get(number, -math.inf) for number in causes}
        due = defaultdict(list)
        for number, cause in causes.items():
            if now >= self._stalled[number] + _LOG_EVERY_S:
                self._stalled[number] = now
                due[cause].append(number)
        for cause, numbers in due.items():
            lag = sum(self._status.lag.get(number, 0) for number in numbers)
            log.error("partitions_stalled", partitions=numbers, lag=lag, cause=cause)


class StallWatch:
    """Checks for stalls on a thread of its own, because the worker's loop may be what is stuck."""

    def __init__(
        self,
        ask_brokers: Callable[[], dict[int, Backlog]],
        ask_worker: Callable[[], dict[int, OwnerReport]],
        status: Status,
    ) -> None:
        self._ask_brokers, self._ask_worker = ask_brokers, ask_worker
        self._stalls, self._closed = Stalls(status), threading.Event()
        self._job = ThreadPoolExecutor(1, "stall_watch").submit(self._watch)

    def raise_if_failed(self) -> None:
        """Raise whatever has ended the thread."""
        if self._job.done():
            self._job.result()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        backlogs: dict[int, Backlog] = {}
        while not self._closed.is_set():
            try:
                backlogs = self._ask_brokers()
            except KafkaException as error:
                silence = Backlog(fault=f"Kafka doesn't describe it: {error.args[0].str()}.")
                backlogs = dict.fromkeys({*backlogs, *self._ask_worker()}, silence)
            if not self._closed.is_set():
                self._stalls.update(backlogs, self._ask_worker(), time.monotonic())
            self._closed.wait(_LOOK_EVERY_S)
