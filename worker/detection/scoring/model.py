"""The deployment's model: immutable, and named by its content."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from worker.arrays import Arrays, Bools, Floats, Records, nest, unnest
from worker.detection.features.catalog import NAMES, F
from worker.detection.features.declared import Declared
from worker.detection.features.matrix import Rows, custom_names
from worker.detection.feed.distributions import Distributions
from worker.detection.scoring.anomaly import AnomalyModel
from worker.detection.scoring.fraud_rates import FraudRates
from worker.detection.scoring.ranker import Ranker
from worker.settings import Settings
from worker.settings.detection import AlertSettings
from worker.times import iso_time

FOREST_SHARE = 0.1
"""The forest's share of alerts beside a ranker, so that fraud unlike any label is still flagged."""
CLEARLY_WORSE = 1.0
"""After an analyst clears a card, this much more risk makes it worth another look."""
_QUOTA_BAND = 0.1
"""The forest's alerts keep their order within this much risk above the threshold."""


class Validation(msgspec.Struct, frozen=True, omit_defaults=True):
    """The last validation of a ranker, whether it passed or not.

    Defaults are not stored, or a new field would change the names of stored models.
    """

    time: float
    label_counts: dict[int, tuple[int, int]]
    """Frauds and all labels joined by then, as in `LabelCounts`."""
    reason: str = msgspec.field(name="verdict")
    frauds: int = 0
    """How many frauds the ranker was trained on."""


class Facts(msgspec.Struct, frozen=True):
    """What a model was fitted to, and when."""

    recipe: str
    trained_through: float
    sample_rows: int
    window_events: int
    events_per_day: float
    alerts_per_case: float
    held_slices: int
    changed_at: int
    """The slice at which drift was last detected."""
    validation: Validation | None = msgspec.field(name="trial", default=None)
    declared: Declared = Declared()


class Scores(NamedTuple):
    risk: Floats
    anomaly_score: Floats
    unaided_risk: Floats
    """The label-free risk: the forest's with card memory, without the ranker."""


@dataclass(frozen=True)
class Model:
    anomaly: AnomalyModel
    ranker: Ranker | None
    fraud_rates: FraudRates
    currencies: Records
    """The usual amount in each currency."""
    facts: Facts
    quota_risk: float = math.inf
    """The threshold at which the forest's alerts join the ranker's.

    With none, as in stored format 1, the forest's risk is a floor under the ranker's.
    """
    distributions: Distributions = field(default_factory=Distributions)

    @cached_property
    def name(self) -> str:
        """A hash of the content at fitting. A stored model keeps its name through migrations."""
        return content_name(self._content())

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the forest's inputs."""
        return self.anomaly.scaling.names[: self.anomaly.scaling.inputs]

    def users_features(self, declared: Declared) -> list[str]:
        """List the user's features among those that it reads, as events name them."""
        own = set(self.anomaly.scaling.names) - {*NAMES, "amount", *declared.columns}
        bare = {name: name.removeprefix("features.") for name in sorted(own)}
        return [
            it if custom_names((it,), declared)[1] == name else name for name, it in bare.items()
        ]

    def suits(self, settings: Settings) -> bool:
        """Whether the model was fitted under these settings."""
        return self.facts.recipe == recipe(settings)

    def threshold(self, alerts: AlertSettings) -> float:
        """Return the risk from which events are flagged.

        With a fixed `alerts.anomaly_score`, it is the forest's risk at that score.
        """
        if alerts.anomaly_score is not None:
            return float(self.anomaly.forest_risk.risk(np.array([alerts.anomaly_score]))[0])
        if alerts.cases_per_day is None:
            return -math.log10(alerts.rate)
        alerts_per_day = alerts.cases_per_day * self.facts.alerts_per_case
        return -math.log10(min(alerts_per_day / self.facts.events_per_day, 0.5))

    def with_quota(self, alerts: AlertSettings) -> Self:
        return replace(self, quota_risk=self.threshold(alerts)) if self.ranker else self

    def combine_risks(self, rows: Rows, anomaly_scores: Floats, event_risk: Floats) -> Scores:
        """Combine the forest's risk with card memory and the ranker's risk.

        The rows must already have `card_memory`, which needs the result of `anomaly.score`.
        """
        risk = unaided = self.anomaly.risk(rows, event_risk)
        if self.ranker is not None:
            aided = self.ranker.risk(rows) + math.log10(1 - FOREST_SHARE)
            risk = np.maximum(aided, self.forest_part(rows, unaided))
        return Scores(risk, anomaly_scores, unaided)

    def forest_part(self, rows: Rows, unaided: Floats) -> Floats:
        """Return the least risk that the forest gives each event beside a ranker."""
        risk = unaided + math.log10(FOREST_SHARE)
        if self.quota_risk == math.inf:
            return np.maximum(risk, 0)
        beyond = np.maximum(risk - self.quota_risk, 0)
        queued = self.quota_risk + _QUOTA_BAND * beyond / (1 + beyond)
        return np.where(in_forest_quota(rows, unaided, self.quota_risk), queued, 0.0)

    def score_matrix(self, rows: Floats, columns: tuple[str, ...]) -> Scores:
        """Score features that were computed earlier. `rows` is (rows, len(columns))."""
        feature_rows = Rows.from_matrix(rows, columns)
        return self.combine_risks(feature_rows, *self.anomaly.score(feature_rows))

    def summary(self) -> dict[str, Any]:
        facts, validation = self.facts, self.facts.validation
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
            "ranker_verdict": validation.reason if validation else "too few confirmed frauds",
        }

    def to_arrays(self) -> Arrays:
        return self._content() | {"name": np.array([self.name])}

    def _content(self) -> Arrays:
        facts = np.frombuffer(msgspec.json.encode(self.facts), np.uint8)
        ranker = self.ranker.to_arrays() if self.ranker else {}
        parts = nest(isolation=self.anomaly.to_arrays(), ranker=ranker)
        parts |= nest(distributions=self.distributions.to_arrays())
        learned = {"fraud_rates": self.fraud_rates.records, "quota": np.array([self.quota_risk])}
        return {"facts": facts, "currencies": self.currencies, **learned, **parts}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        ranker = unnest(arrays, "ranker")
        model = cls(
            AnomalyModel.from_arrays(unnest(arrays, "isolation")),
            Ranker.from_arrays(ranker) if ranker else None,
            FraudRates(arrays["fraud_rates"]),
            arrays["currencies"],
            msgspec.json.decode(arrays["facts"].tobytes(), type=Facts),
            float(arrays["quota"][0]),
            Distributions.from_arrays(unnest(arrays, "distributions")),
        )
        vars(model)["name"] = str(arrays["name"][0])  # Where `cached_property` looks first.
        return model


def in_forest_quota(rows: Rows, unaided: Floats, threshold: float) -> Bools:
    """Mark the events that take the forest's share of alerts, less those of cleared cards."""
    was_cleared = unaided < rows.built_in[:, F.card_cleared_risk] + CLEARLY_WORSE
    return (unaided + math.log10(FOREST_SHARE) >= threshold) & ~was_cleared


def content_name(arrays: Arrays) -> str:
    """Hash a model's arrays into its name."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(name.encode() + array.tobytes())
    return digest.hexdigest()[:16]


def recipe(settings: Settings) -> str:
    """Hash the settings that shape a model."""
    features = settings.input.features
    names = NAMES + Declared.of(settings.input).columns
    shape = names, features and sorted(features), settings.forest.model_dump(), settings.seed
    return hashlib.sha256(msgspec.json.encode(shape)).hexdigest()[:16]
