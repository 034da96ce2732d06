"""How each of a model's inputs was distributed in its sample, and how far other rows differ."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from worker.arrays import Arrays, Floats
from worker.detection.features.matrix import Rows

_ROWS = 2048
_CUTS = np.linspace(0.1, 0.9, 9)
_BINS = len(_CUTS) + 2
_LEAST_SHARE = 0.005
"""Keeps the logarithm finite for a bin that is empty on one side."""
_CYCLIC = ("hour",)
"""Any short stretch of events differs from the sample in these."""


@dataclass(frozen=True)
class Distributions:
    """A histogram of each input: ten bins between its deciles, and one for missing values."""

    names: tuple[str, ...] = ()
    edges: Floats = field(default_factory=lambda: np.zeros((0, len(_CUTS))))
    shares: Floats = field(default_factory=lambda: np.zeros((0, _BINS)))

    @classmethod
    def fit(cls, sample: Rows, names: tuple[str, ...]) -> Self:
        """`sample` is in random order."""
        names = tuple(name for name in names if name not in _CYCLIC)
        values = sample.head(_ROWS).matrix(names)
        ordered, known = np.sort(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0)
        places = np.outer(_CUTS, known - 1).astype(np.int64)
        edges = np.nan_to_num(np.take_along_axis(ordered, places, 0)).T.copy()
        # A value that most rows share gets a bin of its own, apart from any below it.
        edges[:, 0] = np.nextafter(edges[:, 0], -np.inf)
        return cls(names, edges, _shares(values, edges))

    def stability_index(self, values: Floats) -> Floats:
        """Return each input's PSI: Σ (p - q) ln(p / q) over its bins. `values` is (rows, names)."""
        now, then = (
            np.maximum(it, _LEAST_SHARE) for it in (_shares(values, self.edges), self.shares)
        )
        return np.asarray(((now - then) * np.log(now / then)).sum(axis=1))

    def to_arrays(self) -> Arrays:
        arrays = {"names": np.array(self.names, str), "edges": self.edges, "shares": self.shares}
        return arrays if self.names else {}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """A model in stored format 1 has none."""
        if not arrays:
            return cls()
        return cls(tuple(arrays["names"].tolist()), arrays["edges"], arrays["shares"])


def _shares(values: Floats, edges: Floats) -> Floats:
    bins = np.zeros(values.shape, np.int8)
    for edge in edges.T:
        bins += values > edge
    bins[np.isnan(values)] = _BINS - 1
    cells = bins + _BINS * np.arange(len(edges))
    counts = np.bincount(cells.ravel(), minlength=_BINS * len(edges))
    return counts.reshape(-1, _BINS) / len(values)
