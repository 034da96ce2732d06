"""The model that needs no labels: an isolation forest, what is out of range, and card memory."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Floats32, nest, unnest
from worker.detection.features.card_risk import lift
from worker.detection.features.catalog import FEATURES, F, Use
from worker.detection.features.matrix import Rows
from worker.detection.scoring.calibration import Calibration, risk_of
from worker.detection.scoring.scaling import Reader, Scaling, scaled
from worker.detection.state.reservoir import SLICES_A_DAY
from worker.forest.grow import expected_path, grow
from worker.forest.plan import Plan
from worker.forest.scoring import sum_leaves
from worker.forest.trees import Trees
from worker.native.jit import kernel, short_kernel
from worker.settings.detection import ForestSettings

_BUILT_IN = tuple(feature.name for feature in FEATURES if feature.use in (Use.FOREST, Use.WATCHED))
_SCORE_TAIL = 0.02
_RISK_TAIL = 1 / math.log(10)


class Scorer(NamedTuple):
    """An `AnomalyModel` as kernels take it, for rows with certain columns."""

    reader: Reader
    plan: Plan
    usual_path: float
    """Summed over the trees."""
    forest_risk: Calibration


@dataclass(frozen=True)
class AnomalyModel:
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
        names = (*_built_in(sample), *sorted(sample.custom_names[1:]))
        scaling = Scaling.fit(sample, names)
        inputs, added = scaling.apply(sample)
        pool = inputs[: settings.pool]
        size = min(settings.sample_size, len(pool))
        # Splits are uniform on an asinh scale, where one huge value doesn't use them all up.
        trees = grow(np.arcsinh(pool), trees=settings.trees, sample_size=size, seed=seed)
        trees = replace(trees, threshold=np.sinh(trees.threshold))
        scores = _anomaly_scores(trees.total(inputs), len(trees) * expected_path(size))
        forest_risk = Calibration.fit(scores, _SCORE_TAIL)
        whole = _with_memory(forest_risk.risk(scores) + added, sample)
        whole_risk = Calibration.fit(whole, _RISK_TAIL).following(whole[_latest_days(sample)])
        return cls(scaling, trees, size, forest_risk, whole_risk)

    def score(self, rows: Rows) -> tuple[Floats, Floats]:
        """The paper's anomaly score, and the risk of each event on its own."""
        return score(self.scorer(rows), rows.built_in, rows.custom)

    def scorer(self, rows: Rows) -> Scorer:
        return Scorer(
            self.scaling.reader(rows), self.trees.plan, self._usual_path, self.forest_risk
        )

    @cached_property
    def _usual_path(self) -> float:
        return len(self.trees) * expected_path(self.sample_size)

    def risk(self, rows: Rows, event_risk: Floats) -> Floats:
        # Honest traffic goes far out of range more often than an exponential tail would have it.
        return self.whole_risk.risk(_with_memory(event_risk, rows), heavy_tail=True)

    def attribute(self, rows: Rows, scores: Floats) -> tuple[tuple[str, ...], Floats]:
        """Features, and (rows, features): how much of each row's risk is owed to each.

        The forest's part is shared out by how far splits on each input shortened the paths.
        """
        inputs, added = self.scaling.apply(rows)
        forest_risk = self.forest_risk.risk(scores)
        shortened = np.maximum(-self.trees.contributions(inputs), 0)[:, : self.scaling.inputs]
        shares = shortened / np.maximum(shortened.sum(axis=1, keepdims=True), 1e-9)
        owed = self.scaling.out_of_range(rows)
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


@kernel
def score(scorer: Scorer, built_in: Floats32, custom: Floats) -> tuple[Floats, Floats]:
    inputs, added = scaled(scorer.reader, built_in, custom)
    paths = np.zeros(len(inputs))
    sum_leaves(inputs, scorer.plan, paths)
    scores = _anomaly_scores(paths, scorer.usual_path)
    risk = risk_of(scorer.forest_risk, scores, np.bool_(False))
    for row in range(len(risk)):
        risk[row] += added[row]
    return scores, risk


@short_kernel
def _anomaly_scores(paths: Floats, usual_path: float) -> Floats:
    scores = np.empty(len(paths))
    for row, path in enumerate(paths):
        scores[row] = np.exp2(-path / usual_path)
    return scores


def _built_in(sample: Rows) -> list[str]:
    """Less the category's amounts where merchants' are known, as they would count twice."""
    knows_merchants = np.isnan(sample.built_in[:, F.merchant_deviation]).mean() < 0.5
    return [name for name in _BUILT_IN if not (knows_merchants and name == "category_deviation")]


def _latest_days(sample: Rows) -> Bools:
    """About the last fifth of the sample, in whole days so that no time of day is favoured."""
    slices = sample.meta["slice"]
    days = max(round(np.ptp(slices) / SLICES_A_DAY / 5), 1)
    latest: Bools = slices >= slices.max() - days * SLICES_A_DAY
    return latest


def _memory(rows: Rows) -> Floats32:
    return rows.built_in[:, F.card_memory].copy()


def _with_memory(event_risk: Floats, rows: Rows) -> Floats:
    return event_risk + lift(event_risk, _memory(rows))
