"""The ranker, which learns from labels: trees boosted by LightGBM and scored by our kernel."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Self

import numpy as np

from worker.arrays import Arrays, Floats, Floats32, nest, unnest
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
_TREES = 100
_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "max_depth": 6,
    "num_leaves": 24,
    "feature_fraction": 0.5,
    "lambda_l2": 3,
    "max_bin": 63,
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
    def fit(cls, rows: Rows, seed: int) -> Self:
        """Train on all features, with `rows.meta["fraud"]` as the target."""
        import lightgbm

        names = (*_BUILT_IN, *sorted(rows.custom_names[1:]))
        values = rows.matrix(names)
        ordered = np.sort(values[:: len(values) // 1024 + 1], axis=0)
        middles = np.count_nonzero(~np.isnan(ordered), axis=0) // 2
        centres = np.nan_to_num(ordered[middles, np.arange(len(names))])
        data = lightgbm.Dataset(_inputs(values, centres), rows.meta["fraud"].astype(np.float32))
        trained = lightgbm.train({**_PARAMETERS, "seed": seed % 2**31}, data, _TREES)
        return cls(names, centres, from_lightgbm(trained.dump_model()))

    def log_odds(self, rows: Rows) -> Floats:
        return self.trees.total(_inputs(rows.matrix(self.names), self.centres))

    def contributions(self, rows: Rows) -> Floats:
        return self.trees.contributions(_inputs(rows.matrix(self.names), self.centres))


@dataclass(frozen=True)
class Ranker:
    booster: Booster
    calibration: Calibration

    @classmethod
    def calibrated(cls, booster: Booster, ordinary: Rows) -> Self:
        """Calibrate a booster on `ordinary`: presumed genuine rows that it didn't train on."""
        fitted = Calibration.fit(booster.log_odds(ordinary), _LOG_ODDS_TAIL)
        # The share of genuine events falls as exp(−log odds). A fatter tail in the sample is
        # fraud that nobody has reported.
        return cls(booster, fitted._replace(tail_scale=min(fitted.tail_scale, _LOG_ODDS_TAIL)))

    def risk(self, rows: Rows) -> Floats:
        return self.calibration.risk(self.booster.log_odds(rows))

    def to_arrays(self) -> Arrays:
        parts = nest(trees=self.booster.trees.to_arrays(), risk=self.calibration.to_arrays())
        return {"names": np.array(self.booster.names), "centres": self.booster.centres, **parts}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        trees = Trees.from_arrays(unnest(arrays, "trees"))
        booster = Booster(tuple(arrays["names"].tolist()), arrays["centres"], trees)
        return cls(booster, Calibration.from_arrays(unnest(arrays, "risk")))


@kernel
def _inputs(values: Floats, centres: Floats) -> Floats32:
    inputs = np.empty(values.shape, np.float32)
    for row in range(len(values)):
        for column, centre in enumerate(centres):
            value = values[row, column] - centre
            inputs[row, column] = (
                _MISSING if np.isnan(value) else min(max(value, _MISSING), -_MISSING)
            )
    return inputs
