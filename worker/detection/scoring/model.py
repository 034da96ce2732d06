"""The deployment's model: immutable, and named by its content."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from worker.arrays import Arrays, Floats, Records, nest, unnest
from worker.detection.features.catalog import NAMES
from worker.detection.features.matrix import Rows
from worker.detection.scoring.anomaly import AnomalyModel
from worker.detection.scoring.ranker import Ranker
from worker.settings import Settings
from worker.settings.detection import AlertSettings
from worker.times import iso_time

FOREST_SHARE = 0.1
"""Of the alert budget, kept from a ranker so that fraud which no label describes is raised."""


class Trial(msgspec.Struct, frozen=True, omit_defaults=True):
    """The last time that a ranker was tried, whatever came of it.

    Defaults are not stored, or a new field would change the names of stored models.
    """

    time: float
    label_counts: dict[int, tuple[int, int]]
    """Frauds and all labels joined by then, for each partition's lineage."""
    verdict: str
    random_labels: bool = False
    """They told nothing, so dropping their frauds would only thin the top of the sample."""


class Facts(msgspec.Struct, frozen=True):
    """What a model was fitted to."""

    recipe: str
    trained_through: float
    sample_rows: int
    window_events: int
    events_per_day: float
    alerts_per_case: float
    held_slices: int
    changed_at: int
    """The slice at which a lasting change was last found."""
    trial: Trial | None = None


class Scores(NamedTuple):
    risk: Floats
    anomaly_score: Floats
    unaided_risk: Floats
    """The risk that no label has a part in."""


@dataclass(frozen=True)
class Model:
    anomaly: AnomalyModel
    ranker: Ranker | None
    currencies: Records
    """The usual amount in each."""
    facts: Facts

    @cached_property
    def name(self) -> str:
        """From its content when it was fitted. A stored model keeps it through migrations."""
        return content_name(self._content())

    @property
    def inputs(self) -> tuple[str, ...]:
        """The forest's."""
        return self.anomaly.scaling.names[: self.anomaly.scaling.inputs]

    def suits(self, settings: Settings) -> bool:
        return self.facts.recipe == recipe(settings)

    def threshold(self, alerts: AlertSettings) -> float:
        """The risk from which events are flagged. For a fixed anomaly score, the forest's risk."""
        if alerts.anomaly_score is not None:
            return float(self.anomaly.forest_risk.risk(np.array([alerts.anomaly_score]))[0])
        if alerts.cases_per_day is None:
            return -math.log10(alerts.rate)
        alerts_per_day = alerts.cases_per_day * self.facts.alerts_per_case
        return -math.log10(min(alerts_per_day / self.facts.events_per_day, 0.5))

    def conclude(self, rows: Rows, scores: Floats, event_risk: Floats) -> Scores:
        """Finish what `isolation.score` began, once the rows have their cards' memory."""
        risk = unaided = self.anomaly.risk(rows, event_risk)
        if self.ranker is not None:
            aided = self.ranker.risk(rows) + math.log10(1 - FOREST_SHARE)
            risk = np.maximum(np.maximum(aided, unaided + math.log10(FOREST_SHARE)), 0)
        return Scores(risk, scores, unaided)

    def score_matrix(self, rows: Floats, columns: tuple[str, ...]) -> Scores:
        """Judge features that were worked out earlier. `rows` is (rows, len(columns))."""
        described = Rows.from_matrix(rows, columns)
        return self.conclude(described, *self.anomaly.score(described))

    def summary(self) -> dict[str, Any]:
        facts = self.facts
        return {
            "name": self.name,
            "trained_through": iso_time(facts.trained_through),
            "sample_rows": facts.sample_rows,
            "window_events": facts.window_events,
            "held_slices": facts.held_slices,
            "trees": len(self.anomaly.trees),
            "sample_size": self.anomaly.sample_size,
            "inputs": list(self.inputs),
            "ranker": self.ranker is not None,
            "ranker_verdict": facts.trial.verdict if facts.trial else "too few confirmed frauds",
        }

    def to_arrays(self) -> Arrays:
        return self._content() | {"name": np.array([self.name])}

    def _content(self) -> Arrays:
        facts = np.frombuffer(msgspec.json.encode(self.facts), np.uint8)
        ranker = self.ranker.to_arrays() if self.ranker else {}
        parts = nest(isolation=self.anomaly.to_arrays(), ranker=ranker)
        return {"facts": facts, "currencies": self.currencies, **parts}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        ranker = unnest(arrays, "ranker")
        model = cls(
            AnomalyModel.from_arrays(unnest(arrays, "isolation")),
            Ranker.from_arrays(ranker) if ranker else None,
            arrays["currencies"],
            msgspec.json.decode(arrays["facts"].tobytes(), type=Facts),
        )
        vars(model)["name"] = str(arrays["name"][0])  # Where `cached_property` looks first.
        return model


def content_name(arrays: Arrays) -> str:
    """A hash of a model's arrays, which serves as its name."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(name.encode() + array.tobytes())
    return digest.hexdigest()[:16]


def recipe(settings: Settings) -> str:
    """A fingerprint of the settings that shape a model."""
    features = settings.input.features
    shape = NAMES, features and sorted(features), settings.forest.model_dump(), settings.seed
    return hashlib.sha256(msgspec.json.encode(shape)).hexdigest()[:16]
