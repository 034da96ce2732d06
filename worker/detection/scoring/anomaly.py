"""The label-free model: an isolation forest, out-of-range risk, and the card's context."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Floats32, Ints, nest, unnest
from worker.detection.features.catalog import BY_NAME, FEATURES, F
from worker.detection.features.declared import Declared
from worker.detection.features.feature import Feature, Use
from worker.detection.features.matrix import Rows
from worker.detection.scoring import card_context
from worker.detection.scoring.calibration import Calibration, risk_of
from worker.detection.scoring.card_context import CardContext
from worker.detection.scoring.scaling import Scaler, Scaling, scaled
from worker.detection.state.reservoir import SLICES_A_DAY
from worker.forest.grow import expected_path, grow
from worker.forest.plan import Plan
from worker.forest.scoring import sum_leaves
from worker.forest.trees import Trees
from worker.native.jit import kernel, short_kernel
from worker.settings.detection import ForestSettings

_SCORE_TAIL = 0.02
_RISK_TAIL = 1 / math.log(10)
_RELATED_Z_SCORE = 5.0


class Scorer(NamedTuple):
    """An `AnomalyModel` as kernels take it, for rows with certain columns."""

    scaler: Scaler
    plan: Plan
    usual_path: float
    """The expected path length c(ψ), summed over the trees."""
    forest_risk: Calibration


@dataclass(frozen=True)
class AnomalyModel:
    scaling: Scaling
    trees: Trees
    sample_size: int
    forest_risk: Calibration
    """Maps the anomaly score to risk."""
    context: CardContext
    whole_risk: Calibration
    """Maps the event's risk, in its card's context, to the label-free risk."""

    @classmethod
    def fit(cls, sample: Rows, settings: ForestSettings, seed: int) -> Self:
        """Grow trees on the first rows of a sample in random order, and calibrate on all of it."""
        declared = Declared.among(sample.custom_names).features
        names = (
            *_built_in(sample),
            *(it for it in sample.custom_features if _is_for_forest(declared.get(it))),
        )
        scaling = Scaling.fit(sample, names)
        inputs, added = scaling.apply(sample)
        pool = inputs[: settings.pool]
        size = min(settings.sample_size, len(pool))
        is_users = [
            it not in BY_NAME and it not in declared for it in scaling.names[: scaling.inputs]
        ]
        trees = _grow(pool, np.array(is_users, bool), settings.trees, size, seed)
        scores = _anomaly_scores(trees.total(inputs), len(trees) * expected_path(size))
        forest_risk = Calibration.fit(scores, _SCORE_TAIL)
        context, chosen = CardContext.fit(sample, settings.window)
        whole = context.risk(sample, forest_risk.risk(scores) + added)[chosen]
        latest = _latest_days(sample.meta["slice"][chosen])
        whole_risk = Calibration.fit(whole, _RISK_TAIL).following(whole[latest])
        return cls(scaling, trees, size, forest_risk, context, whole_risk)

    def score(self, rows: Rows) -> tuple[Floats, Floats]:
        """Return the isolation forest's anomaly score, and each event's risk before card memory."""
        return score(self.scorer(rows), rows.built_in, rows.custom)

    def scorer(self, rows: Rows) -> Scorer:
        return Scorer(
            self.scaling.scaler(rows), self.trees.plan, self._usual_path, self.forest_risk
        )

    @cached_property
    def _usual_path(self) -> float:
        return len(self.trees) * expected_path(self.sample_size)

    def risk(self, rows: Rows, event_risk: Floats) -> Floats:
        """Return the label-free risk: `event_risk` in its card's context, calibrated."""
        # Honest traffic goes far out of range more often than an exponential tail would have it.
        return self.whole_risk.risk(self.context.risk(rows, event_risk), heavy_tail=True)

    def attribute(self, rows: Rows, scores: Floats) -> tuple[tuple[str, ...], Floats]:
        """Attribute each row's risk to features. Returns their names and (rows, features).

        The forest's part is shared out by how much the splits on each input shortened the paths.
        """
        inputs, added = self.scaling.apply(rows)
        forest_risk = self.forest_risk.risk(scores)
        shortened = np.maximum(-self.trees.contributions(inputs), 0)[:, : self.scaling.inputs]
        shares = shortened / np.maximum(shortened.sum(axis=1, keepdims=True), 1e-9)
        owed = self.scaling.out_of_range(rows)
        owed[:, : self.scaling.inputs] += shares * forest_risk[:, None]
        by_card = self.context.parts(rows, forest_risk + added)
        return (*self.scaling.names, *card_context.NAMES), np.hstack((owed, by_card))

    def to_arrays(self) -> Arrays:
        return {"sample_size": np.array([self.sample_size])} | nest(
            scaling=self.scaling.to_arrays(),
            trees=self.trees.to_arrays(),
            forest_risk=self.forest_risk.to_arrays(),
            context=self.context.to_arrays(),
            whole_risk=self.whole_risk.to_arrays(),
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(
            Scaling.from_arrays(unnest(arrays, "scaling")),
            Trees.from_arrays(unnest(arrays, "trees")),
            int(arrays["sample_size"][0]),
            Calibration.from_arrays(unnest(arrays, "forest_risk")),
            CardContext.from_arrays(unnest(arrays, "context")),
            Calibration.from_arrays(unnest(arrays, "whole_risk")),
        )


@kernel
def score(scorer: Scorer, built_in: Floats32, custom: Floats) -> tuple[Floats, Floats]:
    inputs, added = scaled(scorer.scaler, built_in, custom)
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


def _is_for_forest(feature: Feature | None) -> bool:
    """Whether this model takes a feature. None stands for one of the user's."""
    return feature is None or feature.use in (Use.FOREST, Use.WATCHED)


def _built_in(sample: Rows) -> list[str]:
    """List the built-in features that the model uses.

    Where most events have a merchant history, `category_deviation` would count amounts twice.
    """
    knows_merchants = np.isnan(sample.built_in[:, F.merchant_deviation]).mean() < 0.5
    names = (feature.name for feature in FEATURES if _is_for_forest(feature))
    return [name for name in names if not (knows_merchants and name == "category_deviation")]


def _grow(pool: Floats32, is_users: Bools, count: int, size: int, seed: int) -> Trees:
    """Grow the forest. The user's unrelated features get trees of their own: one input's share."""
    # Splits are uniform on an asinh scale, where one huge value doesn't use them all up.
    pool = np.arcsinh(pool)
    apart = _unrelated(pool, is_users)
    others = np.flatnonzero(~apart)
    few = max(round(count / (len(others) + 1)), 1) if apart.sum() > 1 and len(others) else 0
    if not 0 < few < count:
        trees = grow(pool, trees=count, sample_size=size, seed=seed)
        return replace(trees, threshold=np.sinh(trees.threshold))
    parts = []
    for columns, first, stop in ((np.flatnonzero(apart), 0, few), (others, few, count)):
        own = pool.take(columns, axis=1)
        trees = grow(own, trees=stop - first, sample_size=size, seed=seed, first_tree=first)
        feature = columns[trees.feature].astype(trees.feature.dtype)
        parts.append(replace(trees, feature=feature, threshold=np.sinh(trees.threshold)))
    return Trees.join(parts)


def _unrelated(pool: Floats32, is_users: Bools) -> Bools:
    """Mark the user's features whose distance from the median correlates with no other input's.

    What drives fraud shows in several features at once, so such a feature is probably noise.
    """
    if is_users.sum() < 2:
        return np.zeros(pool.shape[1], bool)
    with np.errstate(all="ignore"):  # A column may be constant in the pool.
        correlations = np.nan_to_num(np.corrcoef(np.abs(pool), rowvar=False, dtype=np.float32))
    np.fill_diagonal(correlations, 0)
    z_scores = np.abs(correlations).max(axis=1) * math.sqrt(len(pool))
    unrelated: Bools = is_users & (z_scores < _RELATED_Z_SCORE)
    return unrelated


def _latest_days(slices: Ints) -> Bools:
    """Select the last week, or the last day of a shorter sample, so that no hour is favoured."""
    days = 7 if np.ptp(slices) > 7 * SLICES_A_DAY else 1
    latest: Bools = slices >= slices.max() - days * SLICES_A_DAY
    return latest
