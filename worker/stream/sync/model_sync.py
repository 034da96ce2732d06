"""Keep this worker's model in step with the deployment's: when to refit, and how to share it."""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import structlog
from redis import Redis

from worker.detection.detector import Detector
from worker.detection.scoring.model import Model
from worker.detection.scoring.ranker import can_train
from worker.detection.training.ranker_training import NOT_TRAINED, ranker_due
from worker.detection.training.trainer import train
from worker.detection.training.training_data import TrainingData
from worker.settings import Settings
from worker.store.blobs import Manifest
from worker.store.coordination import ranker_lease
from worker.store.models import Catalog, Models
from worker.store.redis import StoreUnavailable
from worker.store.snapshots import SavedPartitions
from worker.stream.background import BackgroundJob
from worker.stream.monitoring.status import Status

log = structlog.get_logger()

_SYNC_EVERY_S = 1.0
_REST_PER_FIT = 10
"""After a fit, rest this many times its CPU time, so that a backlog isn't spent on training."""


class Serving(NamedTuple):
    """The model that this worker should use now."""

    model: Model | None
    pinned: bool
    trained: bool = False
    """Whether this worker has just trained it."""
    stored_at: float | None = None


class SharedModel:
    """Trains, publishes and fetches models. Its calls block, so they run in the background."""

    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis, self._settings = redis, settings
        self._models = Models(redis, settings)
        self._peers = SavedPartitions(redis, settings)
        self._seen = Catalog(Manifest())
        self._model: Model | None = None

    def sync(self) -> Serving:
        """Follow a pin or a peer's refit, and put our model back if Redis has lost it."""
        catalog = self._models.catalog()
        lost_writes = catalog.manifest.revision < self._seen.manifest.revision
        if self._model and (lost_writes or catalog.serving is None):
            self._models.reinstate(self._model, self._seen)
            log.warning("model_reinstated", model=self._model.name)
            catalog = self._models.catalog()
        if catalog != self._seen and catalog.serving != (self._model and self._model.name):
            self._follow(catalog)
        self._seen = catalog
        entry = catalog.entries.get(self._model.name) if self._model else None
        stored_at = entry.saved_at if entry else None
        return Serving(self._model, catalog.pinned is not None, stored_at=stored_at)

    def refit(
        self, ours: Mapping[int, TrainingData], partition_count: int, has_labels: bool
    ) -> Serving:
        """Train on all partitions' training data and publish, unless a peer just has."""
        before = self._model
        try:
            serving = self.sync()
            if serving.model is not before or (serving.pinned and serving.model):
                return serving
            others = (number for number in range(partition_count) if number not in ours)
            learns = has_labels or bool(self._model and self._model.ranker)
            theirs = self._peers.training_data(others, sample=learns)
            return self._train_and_publish([*ours.values(), *theirs])
        except StoreUnavailable:
            if self._model is not None:
                raise
        # A model that nobody else has is better than leaving events unscored.
        self._model = self._train(list(ours.values()), ranker=False)
        return Serving(self._model, pinned=False, trained=self._model is not None)

    def _train_and_publish(self, training_data: list[TrainingData]) -> Serving:
        wanted = ranker_due(training_data, self._model, self._settings) and can_train()
        with ranker_lease(self._redis, self._settings) if wanted else nullcontext(False) as leased:
            model = self._train(training_data, ranker=leased or not wanted)
            # Peers' quick refits of the forest must not keep overtaking the lease's holder.
            after = None if leased else self._seen
            if model is None or self._models.publish(model, after=after) is None:
                return self.sync()
        self._model = model
        return self.sync()._replace(trained=True)

    def _train(self, training_data: list[TrainingData], *, ranker: bool) -> Model | None:
        training = train(training_data, self._model, self._settings, ranker=ranker)
        for event, fields in training.notices:
            (log.error if event == NOT_TRAINED else log.info)(event, **fields)
        return training.model

    def _follow(self, catalog: Catalog) -> None:
        model = self._models.load_serving(catalog)
        if model is None or (self._model and model.name == self._model.name):
            return
        # During a rollout, workers with different settings would keep replacing each other's.
        ours_suits = self._model is not None and self._model.suits(self._settings)
        if catalog.pinned or model.suits(self._settings) or not ours_suits:
            self._model = model


class Refits:
    """Schedules refits and syncs from the scoring thread, and gives the detector their models."""

    def __init__(
        self, detector: Detector, shared: SharedModel, status: Status, stopping: Callable[[], bool]
    ) -> None:
        self._detector, self._shared, self._status = detector, shared, status
        self._stopping = stopping
        self._background: BackgroundJob[Serving] = BackgroundJob(
            "model_update", status, _SYNC_EVERY_S
        )
        self._fitting = False
        self._rest_until = 0.0
        self._serve(shared.sync())

    def update(self) -> None:
        """Take up a new model, start a fit that is due, and wait for one that is overdue."""
        self._step(0)
        while self._detector.refit_overdue() and self._background.busy:
            # Without a model, the rest of the batch would be committed unscored.
            if self._stopping() and self._detector.model:
                return
            with self._status.timing("wait_for_fit"):
                self._step(0.1)

    def _step(self, wait_s: float) -> None:
        detector = self._detector
        serving = self._background.take(wait_s)
        if self._fitting and not self._background.busy:
            self._fitting = False
            detector.skip_refit()
        if serving:
            self._serve(serving)
        held_back = detector.model and (self._status.pinned or not self._status.redis_up)
        if detector.refit_due() and (held_back or not detector.partitions):
            detector.skip_refit()
            if held_back:
                self._status.held_back["pinned" if self._status.pinned else "redis_down"] += 1
        if self._background.busy:
            return
        rested = time.monotonic() >= self._rest_until
        if detector.refit_overdue() or (detector.refit_due() and rested):
            self._fitting = True
            training_data = {
                number: detector.training_data(number) for number in detector.partitions
            }
            has_labels = len(detector.labels) > 0
            refit = partial(self._shared.refit, training_data, detector.partition_count, has_labels)
            self._background.start(partial(self._fit, refit))
        elif self._background.due:
            self._background.start(self._shared.sync)

    def _fit(self, refit: Callable[[], Serving]) -> Serving:
        start_s = time.thread_time()
        serving = refit()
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
