"""When to train and when to wait for it. The scoring thread's side of `SharedModel`."""

import time
from collections.abc import Callable
from functools import partial

import structlog

from worker.detection.detector import Detector
from worker.detection.evidence import Evidence
from worker.stream.chore import Chore
from worker.stream.shared_model import Serving, SharedModel
from worker.stream.status import Status

log = structlog.get_logger()

_SYNC_EVERY_S = 1.0
_REST_PER_FIT = 10
"""After a fit, rest this many times its CPU time, so that a backlog isn't spent on training."""


class Refits:
    def __init__(
        self, detector: Detector, shared: SharedModel, status: Status, stopping: Callable[[], bool]
    ) -> None:
        self._detector, self._shared, self._status = detector, shared, status
        self._stopping = stopping
        self._chore: Chore[Serving] = Chore("model_update", status, _SYNC_EVERY_S)
        self._fitting = False
        self._rest_until = 0.0
        self._serve(shared.sync())

    def tend(self) -> None:
        """Take up a new model, start a fit that is due, and wait for one that is overdue."""
        self._step(0)
        while self._detector.refit_overdue() and self._chore.busy:
            # Without a model, the rest of the batch would be committed unscored.
            if self._stopping() and self._detector.model:
                return
            with self._status.timing("wait_for_fit"):
                self._step(0.1)

    def _step(self, wait_s: float) -> None:
        detector = self._detector
        serving = self._chore.take(wait_s)
        if self._fitting and not self._chore.busy:
            self._fitting = False
            detector.skip_refit()
        if serving:
            self._serve(serving)
        held_back = detector.model and (self._status.pinned or not self._status.redis_up)
        if detector.refit_due() and (held_back or not detector.partitions):
            detector.skip_refit()
            if held_back:
                self._status.held_back["pinned" if self._status.pinned else "redis_down"] += 1
        if self._chore.busy:
            return
        rested = time.monotonic() >= self._rest_until
        if detector.refit_overdue() or (detector.refit_due() and rested):
            self._fitting = True
            evidence = {number: detector.evidence(number) for number in detector.partitions}
            self._chore.start(partial(self._fit, evidence, detector.partition_count))
        elif self._chore.due:
            self._chore.start(self._shared.sync)

    def _fit(self, evidence: dict[int, Evidence], partition_count: int) -> Serving:
        start_s = time.thread_time()
        serving = self._shared.refit(evidence, partition_count)
        self._rest_until = time.monotonic() + _REST_PER_FIT * (time.thread_time() - start_s)
        return serving

    def _serve(self, serving: Serving) -> None:
        status = self._status
        if not status.redis_up and not serving.trained:
            status.redis_up = True
            log.info("redis_available")
        status.refits += serving.trained
        was = status.model and status.model.name, status.pinned
        if serving.model and (serving.model.name, serving.pinned) != was:
            self._detector.use(serving.model)
            fields = {"pinned": serving.pinned, "trained_here": serving.trained}
            log.info("model_serving", model=serving.model.name, **fields)
        status.model, status.pinned = serving.model, serving.pinned
        status.model_stored_at = serving.stored_at
