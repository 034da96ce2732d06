"""An ensemble of binary trees as flat arrays: an isolation forest or a boosted model."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from worker.arrays import Arrays, Floats
from worker.forest.plan import Indexes, Plan, Reals, make_plan
from worker.forest.scoring import sum_leaves, sum_moves


@dataclass(frozen=True, eq=False)
class Trees:
    """The nodes of all trees, one tree after another, each parent before its children.

    A row goes right when `row[feature] > threshold`. A leaf is its own left child and has an
    infinite threshold, so a walk may go on past it without a test.
    """

    size: Indexes
    """(trees,) how many nodes each tree has."""
    height: Indexes
    """(trees,) edges on each tree's longest path."""
    feature: Indexes
    threshold: Reals
    left: Indexes
    """The left child, counted from its tree's root. The right child comes next."""
    value: Floats

    def __len__(self) -> int:
        return len(self.size)

    def total(self, rows: Reals) -> Floats:
        """For each of the (n, inputs) rows, sum the values of the leaves that it reaches.

        Rows must hold no NaN. The sum runs in tree order, so it does not depend on the batch.
        """
        totals = np.zeros(len(rows))
        sum_leaves(self._checked(rows), self.plan, totals)
        return totals

    def contributions(self, rows: Reals) -> Floats:
        """For each row and input, how much the splits on that input changed the row's total.

        A row's contributions add up to its total minus the values of the roots.
        """
        moves = np.zeros(rows.shape)
        sum_moves(self._checked(rows), self.plan, self.value, moves)
        return moves

    def for_rows_of(self, dtype: np.dtype[Any]) -> Self:
        """Convert the thresholds to `dtype`, rounding down so that no such row changes its path."""
        if dtype == self.threshold.dtype:
            return self
        with np.errstate(over="ignore"):
            nearest = self.threshold.astype(dtype)
            np.nextafter(nearest, -np.inf, out=nearest, where=nearest > self.threshold)
        return replace(self, threshold=nearest)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The trees of all `parts`, in order."""
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def to_arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(*(arrays[field.name] for field in fields(cls)))

    @cached_property
    def plan(self) -> Plan:
        height = int(self.height.max(initial=0))
        return make_plan(self.size, height, self.feature, self.threshold, self.left, self.value)

    @cached_property
    def _inputs(self) -> int:
        return int(self.feature.max(initial=0)) + 1

    def _checked(self, rows: Reals) -> Reals:
        """Check the rows' shape and type, since the kernels check neither."""
        if rows.ndim != 2 or rows.shape[1] < self._inputs:
            raise ValueError(f"The trees read {self._inputs} inputs; got shape {rows.shape}.")
        if rows.dtype != self.threshold.dtype:
            raise TypeError(f"The trees read {self.threshold.dtype} rows; got {rows.dtype}.")
        return np.ascontiguousarray(rows)
