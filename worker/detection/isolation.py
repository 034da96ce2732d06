"""The model that needs no labels: an isolation forest, what is out of range, and card memory."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Floats32
from worker.detection.calibration import Calibration
from worker.detection.features import FEATURES, F, Use
from worker.detection.plain import nest, unnest
from worker.detection.profiles.memory import lift
from worker.detection.reservoir import SLICES_A_DAY
from worker.detection.rows import Rows
from worker.detection.scaling import Scaling
from worker.forest.grow import expected_path, grow
from worker.forest.trees import Trees
from worker.settings.detection import ForestSettings

_BUILT_IN = tuple(feature.name for feature in FEATURES if feature.use in (Use.FOREST, Use.WATCHED))
_NEW_CARD_SPENDS = 1.5
_SCORE_TAIL = 0.02
_RISK_TAIL = 1 / math.log(10)


@dataclass(frozen=True)
class Isolation:
    scaling: Scaling
    trees: Trees
    sample_size: int
    forest_risk: Calibration
    """Of the anomaly score."""
    whole_risk: Calibration
    """Of the event's risk with its card's memory added."""

    @classmethod
    def fit(cls, sample: Rows, settings: ForestSettings, seed: int) -> Self:
        """`sample` is in random order. Trees grow on its head, and all of it calibrates."""
        names = (*_built_in(sample), *sorted(sample.given_names[1:]))
        scaling = Scaling.fit(sample.matrix(names), names)
        inputs, added = scaling.apply(_values(sample, scaling))
        pool = inputs[: settings.pool]
        size = min(settings.sample_size, len(pool))
        # Splits are uniform on an asinh scale, where one huge value doesn't use them all up.
        trees = grow(np.arcsinh(pool), trees=settings.trees, sample_size=size, seed=seed)
        trees = replace(trees, threshold=np.sinh(trees.threshold))
        scores = _anomaly_scores(trees, size, inputs)
        forest_risk = Calibration.fit(scores, _SCORE_TAIL)
        whole = _with_memory(forest_risk.risk(scores) + added, sample)
        whole_risk = Calibration.fit(whole, _RISK_TAIL).following(whole[_latest_days(sample)])
        return cls(scaling, trees, size, forest_risk, whole_risk)

    def score(self, rows: Rows) -> tuple[Floats, Floats]:
        """The paper's anomaly score, and the risk of each event on its own."""
        inputs, added = self.scaling.apply(_values(rows, self.scaling))
        scores = _anomaly_scores(self.trees, self.sample_size, inputs)
        return scores, self.forest_risk.risk(scores) + added

    def risk(self, rows: Rows, event_risk: Floats) -> Floats:
        # Honest traffic goes far out of range more often than an exponential tail would have it.
        return self.whole_risk.risk(_with_memory(event_risk, rows), heavy_tail=True)

    def attribute(self, rows: Rows, scores: Floats) -> tuple[tuple[str, ...], Floats]:
        """Features, and (rows, features): how much of each row's risk is owed to each.

        The forest's part is shared out by how far splits on each input shortened the paths.
        """
        values = _values(rows, self.scaling)
        inputs, added = self.scaling.apply(values)
        forest_risk = self.forest_risk.risk(scores)
        shortened = np.maximum(-self.trees.contributions(inputs), 0)[:, : self.scaling.inputs]
        shares = shortened / np.maximum(shortened.sum(axis=1, keepdims=True), 1e-9)
        owed = self.scaling.out_of_range(values)
        owed[:, : self.scaling.inputs] += shares * forest_risk[:, None]
        memory = lift(forest_risk + added, _memory(rows))
        return (*self.scaling.names, "card_memory"), np.column_stack((owed, memory))

    def to_arrays(self) -> Arrays:
        return {"sample_size": np.array([self.sample_size])} | nest(
            scaling=self.scaling.to_arrays(),
            trees=self.trees.to_arrays(),
            forest_risk=self.forest_risk.to_arrays(),
            whole_risk=self.whole_risk.to_arrays(),
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(
            Scaling.from_arrays(unnest(arrays, "scaling")),
            Trees.from_arrays(unnest(arrays, "trees")),
            int(arrays["sample_size"][0]),
            Calibration.from_arrays(unnest(arrays, "forest_risk")),
            Calibration.from_arrays(unnest(arrays, "whole_risk")),
        )


def _anomaly_scores(trees: Trees, sample_size: int, inputs: Floats32) -> Floats:
    return np.exp2(trees.total(inputs) / (-len(trees) * expected_path(sample_size)))


def _built_in(sample: Rows) -> list[str]:
    """Less the category's amounts where merchants' are known, as they would count twice."""
    knows_merchants = np.isnan(sample.derived[:, F.merchant_deviation]).mean() < 0.5
    return [name for name in _BUILT_IN if not (knows_merchants and name == "category_deviation")]


def _values(rows: Rows, scaling: Scaling) -> Floats:
    """A card without history is taken to spend somewhat more than most, not as it just did."""
    values = rows.matrix(scaling.names)
    if "amount_vs_card" in scaling.names and "card_deviation" in scaling.names:
        new = np.flatnonzero(np.isnan(rows.derived[:, F.amount_vs_card]))
        multiple = rows.derived[new, F.amount_vs_all].astype(float).clip(1e-3) / _NEW_CARD_SPENDS
        values[new, scaling.names.index("amount_vs_card")] = multiple
        values[new, scaling.names.index("card_deviation")] = np.log(multiple)
    return values


def _latest_days(sample: Rows) -> Bools:
    """About the last fifth of the sample, in whole days so that no time of day is favoured."""
    slices = sample.notes["slice"]
    days = max(round(np.ptp(slices) / SLICES_A_DAY / 5), 1)
    latest: Bools = slices >= slices.max() - days * SLICES_A_DAY
    return latest


def _memory(rows: Rows) -> Floats32:
    return rows.derived[:, F.card_memory].copy()


def _with_memory(event_risk: Floats, rows: Rows) -> Floats:
    return event_risk + lift(event_risk, _memory(rows))
