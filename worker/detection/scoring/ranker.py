"""The ranker, which learns from labels: trees boosted by LightGBM and scored by our kernel."""

import math
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Self

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Floats32, Ints, nest, unnest
from worker.detection.features.catalog import FEATURES
from worker.detection.features.feature import Use
from worker.detection.features.matrix import Rows
from worker.detection.scoring.calibration import Calibration
from worker.forest.boosted import from_lightgbm
from worker.forest.trees import Trees
from worker.native.jit import kernel

_BUILT_IN = tuple(feature.name for feature in FEATURES if feature.use is not Use.SHOWN)
_MISSING = -1e30
_LOG_ODDS_TAIL = 1.0
_FEW_FRAUDS = 300
"""With fewer, the best split is mostly chance, so splits are drawn at random."""
_GENUINE_WEIGHT = 3.0
_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "max_depth": 12,
    "feature_fraction": 0.4,
    "lambda_l2": 2,
    "min_data_in_leaf": 10,
    "max_bin": 63,
    "bin_construct_sample_cnt": 10_000,
    "max_delta_step": 2,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


NEEDS_OPENMP = "Learning from labels needs OpenMP for LightGBM: install libgomp1 or libomp."


@cache
def can_train() -> bool:
    """Whether LightGBM loads here. Scoring with a ranker doesn't need it."""
    try:
        import_module("lightgbm")
    except OSError:
        return False
    return True


@dataclass(frozen=True)
class Booster:
    names: tuple[str, ...]
    centres: Floats
    """Subtracted before rounding to float32, which would merge large values that are close."""
    trees: Trees

    @classmethod
    def fit(cls, rows: Rows, fraud: Bools, weights: Floats, seed: int) -> Self:
        """Train on all features. `weights` say how many events each row stands for, if any."""
        import lightgbm

        names = (*_BUILT_IN, *rows.custom_features)
        chosen = np.flatnonzero(weights > 0)
        fraud, weights = fraud[chosen], weights[chosen]
        ordered = np.sort(rows.take(chosen[:: len(chosen) // 1024 + 1]).matrix(names), axis=0)
        middles = np.count_nonzero(~np.isnan(ordered), axis=0) // 2
        centres = np.nan_to_num(ordered[middles, np.arange(len(names))])
        # The classes are brought nearer to balance, and the odds are put right afterwards.
        per_fraud, per_genuine = weights[fraud].mean(), weights[~fraud].mean() / _GENUINE_WEIGHT
        weights = weights / np.where(fraud, per_fraud, per_genuine)
        inputs = _inputs(rows.built_in, rows.custom, chosen, rows.positions(names), centres)
        data = lightgbm.Dataset(inputs, fraud.astype(np.float32), weight=weights)
        size = _size(int(np.count_nonzero(fraud)))
        trained = lightgbm.train({**_PARAMETERS, **size, "seed": seed % 2**31}, data)
        trees = from_lightgbm(trained.model_to_string())
        trees.value[: trees.size[0]] += math.log(per_fraud / per_genuine)
        return cls(names, centres, trees)

    def inputs(self, rows: Rows) -> Floats32:
        every, positions = np.arange(len(rows)), rows.positions(self.names)
        return _inputs(rows.built_in, rows.custom, every, positions, self.centres)

    def log_odds(self, rows: Rows) -> Floats:
        return self.trees.total(self.inputs(rows))

    def contributions(self, rows: Rows) -> Floats:
        return self.trees.contributions(self.inputs(rows))


def _size(frauds: int) -> dict[str, int]:
    """Choose the size of the trees and their number, which both grow with the frauds."""
    root = math.isqrt(frauds)
    return {
        "num_leaves": min(max(root, 4), 127),
        "num_iterations": min(max(4 * root, 100), 150),
        "extra_trees": frauds < _FEW_FRAUDS,
    }


@dataclass(frozen=True)
class Ranker:
    booster: Booster
    calibration: Calibration
    shift: float = 0.0
    """The risk that the calibration has had taken off, for its predecessors' errors."""

    @classmethod
    def calibrated(cls, booster: Booster, log_odds: Floats, weights: Floats) -> Self:
        """Calibrate a booster on its log odds for genuine rows that it didn't train on."""
        fitted = Calibration.fit(log_odds, _LOG_ODDS_TAIL, weights)
        # The share of genuine events falls as exp(−log odds). A fatter tail in the sample is
        # fraud that nobody has reported.
        return cls(booster, fitted._replace(tail_scale=min(fitted.tail_scale, _LOG_ODDS_TAIL)))

    def shifted(self, shift: float, threshold: float) -> Self:
        """Lower risks from the threshold on by `shift`, and lower ones in proportion."""
        risks = self.calibration.risks
        risks = risks - shift * np.minimum(risks / max(threshold, 1), 1)
        return type(self)(self.booster, self.calibration._replace(risks=risks), shift)

    def risk(self, rows: Rows) -> Floats:
        return self.calibration.risk(self.booster.log_odds(rows))

    def to_arrays(self) -> Arrays:
        parts = nest(trees=self.booster.trees.to_arrays(), risk=self.calibration.to_arrays())
        parts["shift"] = np.array([self.shift])
        return {"names": np.array(self.booster.names), "centres": self.booster.centres, **parts}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        trees = Trees.from_arrays(unnest(arrays, "trees"))
        booster = Booster(tuple(arrays["names"].tolist()), arrays["centres"], trees)
        return cls(
            booster, Calibration.from_arrays(unnest(arrays, "risk")), float(arrays["shift"][0])
        )


@kernel
def _inputs(
    built_in: Floats32, custom: Floats, chosen: Ints, positions: Ints, centres: Floats
) -> Floats32:
    """Return the chosen rows' columns at `positions`, as in `gather`, less their centres."""
    inputs, width = np.empty((len(chosen), len(positions)), np.float32), built_in.shape[1]
    # A row is laid out whole, with a NaN last, so that picking its columns takes no branch.
    values = np.full(width + custom.shape[1] + 1, np.nan)
    places = np.where(positions < 0, len(values) - 1, positions).astype(np.uint64)
    for at, row in enumerate(chosen):
        for column in range(width):
            values[column] = built_in[np.uint64(row), column]
        for column in range(custom.shape[1]):
            values[np.uint64(width + column)] = custom[np.uint64(row), column]
        for column in range(len(places)):
            value = values[places[column]] - centres[column]
            inputs[at, column] = min(value, -_MISSING) if value > _MISSING else _MISSING
    return inputs
