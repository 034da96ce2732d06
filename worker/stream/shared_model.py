"""Keep this worker's model in step with the deployment's. It blocks; use it from one thread."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import NamedTuple

import structlog
from redis import Redis

from worker.detection.evidence import Evidence
from worker.detection.learning import NOT_TRAINED, ranker_due
from worker.detection.model import Model
from worker.detection.ranker import can_train
from worker.detection.training import train
from worker.settings import Settings
from worker.store.connection import StoreUnavailable
from worker.store.deployment import ranker_lease
from worker.store.models import Catalog, Models
from worker.store.partitions import SavedPartitions
from worker.store.shelf import Manifest

log = structlog.get_logger()


class Serving(NamedTuple):
    model: Model | None
    pinned: bool
    trained: bool = False
    """By this worker, just now."""
    stored_at: float | None = None


class SharedModel:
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

    def refit(self, ours: Mapping[int, Evidence], partition_count: int) -> Serving:
        """Train on all partitions' evidence and publish, unless a peer just has."""
        before = self._model
        try:
            serving = self.sync()
            if serving.model is not before or (serving.pinned and serving.model):
                return serving
            others = (number for number in range(partition_count) if number not in ours)
            return self._train_and_publish([*ours.values(), *self._peers.evidence(others)])
        except StoreUnavailable:
            if self._model is not None:
                raise
        # A model that nobody else has is better than leaving events unscored.
        self._model = self._train(list(ours.values()), ranker=False)
        return Serving(self._model, pinned=False, trained=self._model is not None)

    def _train_and_publish(self, evidence: list[Evidence]) -> Serving:
        wanted = ranker_due(evidence, self._model, self._settings) and can_train()
        with ranker_lease(self._redis, self._settings) if wanted else nullcontext(False) as leased:
            model = self._train(evidence, ranker=leased or not wanted)
            # Peers' quick refits of the forest must not keep overtaking the lease's holder.
            after = None if leased else self._seen
            if model is None or self._models.publish(model, after=after) is None:
                return self.sync()
        self._model = model
        return self.sync()._replace(trained=True)

    def _train(self, evidence: list[Evidence], *, ranker: bool) -> Model | None:
        training = train(evidence, self._model, self._settings, ranker=ranker)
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
