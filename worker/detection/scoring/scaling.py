"""Scaling of features for the forest, and the risk added by values outside the sample's range.

A forest scores 500,000 like the largest amount that it saw, and ignores a feature that was
constant. The distance out of range, on an asinh scale, makes up for both.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Floats32, Ints, Records
from worker.detection.features.catalog import BY_NAME, F
from worker.detection.features.declared import Declared
from worker.detection.features.feature import Feature, Use
from worker.detection.features.matrix import Rows, gather
from worker.native.jit import inlined, kernel, short_kernel

SCALE = np.dtype(
    [
        *((field, "f8") for field in ("centre", "spread", "floor", "slope")),
        *((f"{edge}_{side}", "f8") for edge in ("near", "far") for side in ("low", "high")),
    ]
)
"""`floor` and the edges are in spreads from the centre. Risk rises by `slope` from the near edges,
and steeply from the far ones.
"""

LEAST_VALUES = 100
_MARGINS = 0.15, 0.7
_MARGIN_PER_TAIL = 0.6
_SHARES = 0, 0.005, 0.1, 0.5, 0.9, 0.995, 0.998, 1
_SORTED_AT_ONCE = 8
"""Columns that fit the processor's cache together."""
_FURTHEST = 2.0
"""The range ends at most this far past the 0.5% and 99.5% quantiles, on the asinh scale."""
_STEEP_SLOPE = 5.0
_GENTLE_SLOPE = 0.05
_MOST_GENTLE_RISK = 0.7
"""Honest spending has a long tail, so the risk between the near and far edges is capped."""
_USERS_SLOPE = 0.3
_OUTWARDS = np.array([[-1], [1]])
_LARGEST = 1e30
_NEW_CARD_SPENDS = 1.5
_BLOCK = 512
"""Rows that stay in the processor's cache from being read to being scaled."""


class Scaler(NamedTuple):
    """A `Scaling` as kernels take it, for rows with certain columns."""

    positions: Ints
    scales: Records
    inputs: int


@dataclass(frozen=True)
class Scaling:
    names: tuple[str, ...]
    """The forest's inputs, then the features that are only watched."""
    inputs: int
    scales: Records

    @classmethod
    def fit(cls, sample: Rows, names: tuple[str, ...]) -> Self:
        """Fit a scale to each of these features, leaving out those that few rows have."""
        known_features = BY_NAME | Declared.among(sample.custom_names).features
        features = [known_features.get(name) or _users_feature(name) for name in names]
        watched = np.array([feature.use is Use.WATCHED for feature in features])
        groups = (names[at : at + _SORTED_AT_ONCE] for at in range(0, len(names), _SORTED_AT_ONCE))
        quantiles = np.hstack([_quantiles(sample.matrix(group)) for group in groups])
        known, varies = ~np.isnan(quantiles[0]), quantiles[0] < quantiles[-1]
        inputs = np.flatnonzero(varies & ~watched)
        kept = np.append(inputs, np.flatnonzero(watched | (known & ~varies)))
        scales = _scales(features, watched, np.nan_to_num(quantiles))[kept]
        return cls(tuple(names[at] for at in kept.tolist()), len(inputs), scales)

    @cached_property
    def centres(self) -> dict[str, float]:
        return dict(zip(self.names, self.scales["centre"].tolist(), strict=True))

    def apply(self, rows: Rows) -> tuple[Floats32, Floats]:
        """Return the forest's (rows, inputs), and each row's risk for being out of range."""
        return scaled(self.scaler(rows), rows.built_in, rows.custom)

    def out_of_range(self, rows: Rows) -> Floats:
        """Return each feature's part of the added risk, as (rows, len(names))."""
        return _out_of_range(self.scaler(rows), rows.built_in, rows.custom)

    def scaler(self, rows: Rows) -> Scaler:
        return Scaler(rows.positions(self.names), self.scales, self.inputs)

    def to_arrays(self) -> Arrays:
        names = np.array(self.names, str)
        return {"names": names, "inputs": np.array([self.inputs]), "scales": self.scales}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(tuple(arrays["names"].tolist()), int(arrays["inputs"][0]), arrays["scales"])


def _users_feature(name: str) -> Feature:
    """Declare a user's feature: unusual in both directions, with no least spread."""
    return Feature(name, Use.FOREST, "", spread=0, two_sided=True, tail_slope=_USERS_SLOPE)


def _quantiles(values: Floats) -> Floats:
    """Return each column's quantiles at _SHARES, or NaN where it has too few values."""
    ordered = values.T.copy()
    ordered.sort()
    counts = np.array([bisect_left(column, True, key=math.isnan) for column in ordered])
    places = np.minimum(np.outer(_SHARES, counts).astype(np.int64), counts - 1)
    enough = counts >= min(LEAST_VALUES, len(values))
    return np.where(enough, ordered[np.arange(len(counts)), places], np.nan)


def _scales(features: list[Feature], watched: Bools, quantiles: Floats) -> Records:
    """Compute a SCALE record for each feature."""
    traits = [(it.spread, it.two_sided, it.tail_slope, it.calm) for it in features]
    least_spread, two_sided, tail_slope, calm = np.array(traits, float).T
    least, low, lower, centre, upper, high, watched_end, most = quantiles
    inner, ends = np.array([low, high]), np.array([least, most])
    spread = np.maximum(upper - lower, least_spread)
    for otherwise in (most - least, abs(centre) / 10, 0.1):
        spread = np.where(spread > 0, spread, otherwise)
    floor = np.where(two_sided, -_LARGEST, 0.0)
    ends[1, watched] = inner[1, watched] = watched_end[watched]
    inner, ends = np.arcsinh(np.clip((np.array([inner, ends]) - centre) / spread, floor, _LARGEST))
    near, far = _edges(inner, ends, tail_slope > 0)
    far[1] = np.maximum(far[1], np.where(calm > 0, (calm - centre) / spread, -np.inf))
    slope = np.where(tail_slope > 0, tail_slope, _GENTLE_SLOPE)
    return np.column_stack((centre, spread, floor, slope, *near, *far)).copy().view(SCALE)[:, 0]


def _edges(inner: Floats, ends: Floats, has_tail: Bools) -> tuple[Floats, Floats]:
    """Compute the near and far edges, each (2, features), from quantiles on the asinh scale."""
    # One absurd value in the sample mustn't make the next one look in range.
    ends = np.clip(ends, *(inner + _OUTWARDS * _FURTHEST))
    # The lighter a tail, the sooner a value beyond it is out of the ordinary.
    margins = np.clip(np.abs(ends - inner) * _MARGIN_PER_TAIL, *_MARGINS)
    return np.sinh(np.where(has_tail, inner, ends)), np.sinh(ends + _OUTWARDS * margins)


@inlined
def _scaled(value: float, scale: Any) -> float:
    spreads = (value - scale["centre"]) / scale["spread"]
    return 0.0 if np.isnan(spreads) else float(min(max(spreads, scale["floor"]), _LARGEST))


@inlined
def _added_risk(scaled: float, scale: Any) -> float:
    if scale["near_low"] <= scaled <= scale["near_high"]:
        return 0.0
    near = scale["near_high"] if scaled > 0 else scale["near_low"]
    far = scale["far_high"] if scaled > 0 else scale["far_low"]
    distance = math.asinh(abs(scaled))
    gentle = min(scale["slope"] * (distance - math.asinh(abs(near))), _MOST_GENTLE_RISK)
    return float(gentle + _STEEP_SLOPE * max(distance - math.asinh(abs(far)), 0.0))


@kernel
def _read(built_in: Floats32, custom: Floats, positions: Ints) -> Floats:
    """Gather the features, and impute the two amount features of cards without history.

    Such a card is assumed to spend 1.5 times the overall usual amount.
    """
    values, multiples, deviations = gather(built_in, custom, positions), -1, -1
    for column, position in enumerate(positions):
        multiples = column if position == F.amount_vs_card else multiples
        deviations = column if position == F.card_deviation else deviations
    for row in range(len(values) if min(multiples, deviations) >= 0 else 0):
        if np.isnan(values[row, multiples]):
            multiple = np.maximum(built_in[row, F.amount_vs_all], 1e-3) / _NEW_CARD_SPENDS
            values[row, multiples], values[row, deviations] = multiple, np.log(multiple)
    return values


@kernel
def scaled(scaler: Scaler, built_in: Floats32, custom: Floats) -> tuple[Floats32, Floats]:
    # The forest needs a column even when nothing varies.
    inputs = np.zeros((len(custom), max(scaler.inputs, 1)), np.float32)
    scales, added = scaler.scales, np.zeros(len(custom))
    for start in range(0, len(custom), _BLOCK):
        block = slice(start, start + _BLOCK)
        values = _read(built_in[block], custom[block], scaler.positions)
        for row in range(len(values)):
            total = 0.0
            for column in range(len(scales)):
                value = _scaled(values[row, column], scales[column])
                total += _added_risk(value, scales[column])
                if column < scaler.inputs:
                    inputs[start + row, column] = value
            added[start + row] = total
    return inputs, added


@short_kernel
def _out_of_range(scaler: Scaler, built_in: Floats32, custom: Floats) -> Floats:
    values = _read(built_in, custom, scaler.positions)
    for row in range(len(values)):
        for column, scale in enumerate(scaler.scales):
            values[row, column] = _added_risk(_scaled(values[row, column], scale), scale)
    return values
