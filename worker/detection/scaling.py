"""Centring features for the forest, and measuring how far beyond the sample they lie.

A forest scores 500,000 like the largest amount that it saw, and ignores what was constant. The
distance out of range, on an asinh scale, makes up for both.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Floats32, Ints, Records
from worker.compiled import inlined, kernel
from worker.detection.features import BY_NAME, Feature, Use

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
_INNER_SHARE = 1 / 200
_FURTHEST = 2.0
"""The range ends no further than this, on the asinh scale, past all but 1 value in 200."""
_WATCHED_QUANTILE = 0.998
_STEEP_SLOPE = 5.0
_GENTLE_SLOPE = 0.05
_MOST_GENTLE_RISK = 0.7
"""Honest spending has a long tail, so being far along it counts for only so much."""
_USERS_SLOPE = 0.3
_OUTWARDS = np.array([[-1], [1]])
_LARGEST = 1e30


@dataclass(frozen=True)
class Scaling:
    names: tuple[str, ...]
    """The forest's inputs, then the features that are only watched."""
    inputs: int
    scales: Records

    @classmethod
    def fit(cls, values: Floats, names: tuple[str, ...]) -> Self:
        """`values` is (rows, len(names)). Sparse features are left out."""
        features = [BY_NAME.get(name) or _users_feature(name) for name in names]
        watched = np.array([feature.use is Use.WATCHED for feature in features])
        ordered = values.T.copy()
        ordered.sort()
        counts = np.array([bisect_left(column, True, key=math.isnan) for column in ordered])
        sparse = counts < min(LEAST_VALUES, len(values))
        ordered[sparse, 0], counts[sparse] = 0, 1
        varies = ordered[:, 0] < ordered[np.arange(len(names)), counts - 1]
        inputs = np.flatnonzero(varies & ~watched)
        kept = np.append(inputs, np.flatnonzero(watched | ~(varies | sparse)))
        scales = _scales(features, watched, ordered, counts)[kept]
        return cls(tuple(names[at] for at in kept.tolist()), len(inputs), scales)

    @cached_property
    def centres(self) -> dict[str, float]:
        return dict(zip(self.names, self.scales["centre"].tolist(), strict=True))

    def apply(self, values: Floats) -> tuple[Floats32, Floats]:
        """The forest's (rows, inputs), and the risk that each row adds by being out of range."""
        return apply_scales(values, self.scales, self.inputs)

    def out_of_range(self, values: Floats) -> Floats:
        """(rows, len(names)): each feature's part of the added risk."""
        return _out_of_range(values, self.scales)

    def to_arrays(self) -> Arrays:
        names = np.array(self.names, str)
        return {"names": names, "inputs": np.array([self.inputs]), "scales": self.scales}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(tuple(arrays["names"].tolist()), int(arrays["inputs"][0]), arrays["scales"])


def _users_feature(name: str) -> Feature:
    """It counts in both directions, in its own units."""
    return Feature(name, Use.FOREST, "", "", spread=0, two_sided=True, tail_slope=_USERS_SLOPE)


def _scales(features: list[Feature], watched: Bools, ordered: Floats, counts: Ints) -> Records:
    """A SCALE for each feature, from its row of `ordered`, which begins with so many numbers."""

    def quantiles(*shares: float) -> Floats:
        places = np.minimum(np.outer(shares, counts).astype(np.int64), counts - 1)
        return ordered[np.arange(len(counts)), places]

    traits = [(it.spread, it.two_sided, it.tail_slope, it.calm) for it in features]
    least_spread, two_sided, tail_slope, calm = np.array(traits, float).T
    lower, centre, upper, watched_end = quantiles(0.1, 0.5, 0.9, _WATCHED_QUANTILE)
    inner, ends = quantiles(_INNER_SHARE, 1 - _INNER_SHARE), quantiles(0, 1)
    spread = np.maximum(upper - lower, least_spread)
    for otherwise in (ends[1] - ends[0], abs(centre) / 10, 0.1):
        spread = np.where(spread > 0, spread, otherwise)
    floor = np.where(two_sided, -_LARGEST, 0.0)
    ends[1, watched] = inner[1, watched] = watched_end[watched]
    inner, ends = np.arcsinh(np.clip((np.array([inner, ends]) - centre) / spread, floor, _LARGEST))
    near, far = _edges(inner, ends, tail_slope > 0)
    far[1] = np.maximum(far[1], np.where(calm > 0, (calm - centre) / spread, -np.inf))
    slope = np.where(tail_slope > 0, tail_slope, _GENTLE_SLOPE)
    return np.column_stack((centre, spread, floor, slope, *near, *far)).copy().view(SCALE)[:, 0]


def _edges(inner: Floats, ends: Floats, has_tail: Bools) -> tuple[Floats, Floats]:
    """The near and far edges, from quantiles on the asinh scale. Each is (2, features)."""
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
def apply_scales(values: Floats, scales: Records, inputs: int) -> tuple[Floats32, Floats]:
    # The forest needs a column even when nothing varies.
    scaled = np.zeros((len(values), max(inputs, 1)), np.float32)
    added = np.zeros(len(values))
    for row in range(len(values)):
        for column in range(len(scales)):
            value = _scaled(values[row, column], scales[column])
            added[row] += _added_risk(value, scales[column])
            if column < inputs:
                scaled[row, column] = value
    return scaled, added


@kernel
def _out_of_range(values: Floats, scales: Records) -> Floats:
    added = np.empty(values.shape)
    for row in range(len(values)):
        for column in range(len(scales)):
            value = _scaled(values[row, column], scales[column])
            added[row, column] = _added_risk(value, scales[column])
    return added
