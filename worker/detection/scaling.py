"""Centring features for the forest, and measuring how far beyond the sample they lie.

A forest scores 500,000 like the largest amount that it saw, and ignores what was constant. The
distance out of range, on an asinh scale, makes up for both.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from worker.arrays import Arrays, Floats, Floats32, Records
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
_QUANTILE_ROWS = 4096
_MARGINS = 0.15, 0.7
_MARGIN_PER_TAIL = 0.6
_INNER_SHARE = 200
_FURTHEST = 2.0
"""The range ends no further than this, on the asinh scale, past all but 1 value in 200."""
_WATCHED_QUANTILE = 0.998
_STEEP_SLOPE = 5.0
_GENTLE_SLOPE = 0.05
_MOST_GENTLE_RISK = 0.7
"""Honest spending has a long tail, so being far along it counts for only so much."""
_USERS_SLOPE = 0.3
_OUTWARDS = np.array([-1, 1])
_LARGEST = 1e30


@dataclass(frozen=True)
class Scaling:
    names: tuple[str, ...]
    """The forest's inputs, then the features that are only watched."""
    inputs: int
    scales: Records

    @classmethod
    def fit(cls, values: Floats, names: tuple[str, ...]) -> Self:
        """`values` is (rows, len(names)), in random order. Sparse features are left out."""
        fitted, inputs = {}, []
        for name, column in zip(names, np.ascontiguousarray(values.T), strict=True):
            present = column[~np.isnan(column)]
            is_watched = name in BY_NAME and BY_NAME[name].use is Use.WATCHED
            if len(present) >= min(LEAST_VALUES, len(column)):
                fitted[name] = _scale(name, present)
                inputs += [name] if not is_watched and np.ptp(present) > 0 else []
            elif is_watched:
                fitted[name] = _scale(name, np.zeros(1))
        ordered = (*inputs, *(name for name in fitted if name not in inputs))
        return cls(ordered, len(inputs), np.array([fitted[name] for name in ordered], SCALE))

    @cached_property
    def centres(self) -> dict[str, float]:
        return dict(zip(self.names, self.scales["centre"].tolist(), strict=True))

    def apply(self, values: Floats) -> tuple[Floats32, Floats]:
        """The forest's (rows, inputs), and the risk that each row adds by being out of range."""
        return _apply(values, self.scales, self.inputs)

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


def _scale(name: str, values: Floats) -> tuple[float, ...]:
    """The fields of a SCALE."""
    ordered = np.sort(values[:_QUANTILE_ROWS])
    lower, centre, upper = (ordered[int(share * len(ordered))] for share in (0.1, 0.5, 0.9))
    inner = ordered[[len(ordered) // _INNER_SHARE, -1 - len(ordered) // _INNER_SHARE]]
    ends = np.array([values.min(), values.max()])
    feature = BY_NAME.get(name) or _users_feature(name)
    spread = max(upper - lower, feature.spread) or np.ptp(ends) or abs(centre) / 10 or 0.1
    floor = -_LARGEST if feature.two_sided else 0.0
    if feature.use is Use.WATCHED:
        ends[1] = inner[1] = np.quantile(values, _WATCHED_QUANTILE)
    inner, ends = np.arcsinh(np.clip((np.array([inner, ends]) - centre) / spread, floor, _LARGEST))
    # One absurd value in the sample mustn't make the next one look in range.
    ends = np.clip(ends, *(inner + _OUTWARDS * _FURTHEST))
    # The lighter a tail, the sooner a value beyond it is out of the ordinary.
    margins = np.clip(np.abs(ends - inner) * _MARGIN_PER_TAIL, *_MARGINS)
    far_low, far_high = np.sinh(ends + _OUTWARDS * margins)
    near_low, near_high = np.sinh(inner if feature.tail_slope else ends)
    far_high = max(far_high, (feature.calm - centre) / spread) if feature.calm else far_high
    slope = feature.tail_slope or _GENTLE_SLOPE
    return centre, spread, floor, slope, near_low, near_high, far_low, far_high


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
def _apply(values: Floats, scales: Records, inputs: int) -> tuple[Floats32, Floats]:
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
