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
from worker.detection.features import BY_NAME, Use

SCALE = np.dtype(
    [(field, "f8") for field in ("centre", "spread", "floor", "low", "high", "far_low", "far_high")]
)
"""`centre` and `spread` are in the feature's units. The rest are in spreads from the centre."""

LEAST_VALUES = 100
_QUANTILE_ROWS = 4096
_MARGINS = 0.15, 0.7
_MARGIN_PER_TAIL = 0.6
_INNER_SHARE = 200
_FURTHEST = 2.0
"""The range ends no further than this, on the asinh scale, past all but 1 value in 200."""
_WATCHED_QUANTILE = 0.998
_RISK_PER_UNIT = 5.0
_RISK_PER_UNIT_IN_MARGIN = 0.05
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
        fitted = {}
        for name, column in zip(names, np.ascontiguousarray(values.T), strict=True):
            present = column[~np.isnan(column)]
            if len(present) >= min(LEAST_VALUES, len(column)):
                fitted[name] = _scale(name, present)
            elif _use(name) is Use.WATCHED:
                fitted[name] = _scale(name, np.zeros(1))
        varied = [name for name in fitted if fitted[name][3] < fitted[name][4]]
        inputs = [name for name in varied if _use(name) is Use.FOREST]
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


def _use(name: str) -> Use:
    return BY_NAME[name].use if name in BY_NAME else Use.FOREST


def _scale(name: str, values: Floats) -> tuple[float, ...]:
    ordered = np.sort(values[:_QUANTILE_ROWS])
    lower, centre, upper = (ordered[int(share * len(ordered))] for share in (0.1, 0.5, 0.9))
    least, most, (least_margin, most_margin) = values.min(), values.max(), _MARGINS
    inner = ordered[[len(ordered) // _INNER_SHARE, -1 - len(ordered) // _INNER_SHARE]]
    floor, calm = -_LARGEST, 0.0
    if feature := BY_NAME.get(name):
        spread = max(upper - lower, feature.spread)
        calm = (feature.calm - centre) / spread
        floor = 0.0 if name != "amount_vs_all" else floor
        if feature.use is Use.WATCHED:
            most, least_margin, most_margin = np.quantile(values, _WATCHED_QUANTILE), 0.3, 0.3
    else:
        spread = (upper - lower) or (most - least) or abs(centre) / 10 or 0.1
    low, high = np.clip((np.array([least, most]) - centre) / spread, floor, _LARGEST)
    # One absurd value in the sample mustn't make the next one look in range.
    outwards, inner = np.array([-1, 1]), np.arcsinh((inner - centre) / spread)
    ends = np.clip(np.arcsinh([low, high]), *(inner + outwards * _FURTHEST))
    # The lighter a tail, the sooner a value beyond it is out of the ordinary.
    margins = np.clip(np.abs(ends - inner) * _MARGIN_PER_TAIL, least_margin, most_margin)
    (low, high), (far_low, far_high) = np.sinh([ends, ends + outwards * margins])
    return centre, spread, floor, low, high, far_low, max(far_high, calm)


@inlined
def _scaled(value: float, scale: Any) -> float:
    spreads = (value - scale["centre"]) / scale["spread"]
    return 0.0 if np.isnan(spreads) else float(min(max(spreads, scale["floor"]), _LARGEST))


@inlined
def _added_risk(scaled: float, scale: Any) -> float:
    if scale["low"] <= scaled <= scale["high"]:
        return 0.0
    near, far = (
        (scale["high"], scale["far_high"]) if scaled > 0 else (scale["low"], scale["far_low"])
    )
    distance = math.asinh(abs(scaled))
    risk = _RISK_PER_UNIT_IN_MARGIN * (distance - math.asinh(abs(near)))
    return risk + _RISK_PER_UNIT * max(distance - math.asinh(abs(far)), 0.0)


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
