"""Lay trees out as the arrays that the scoring kernels read."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Floats
from worker.forest.lanes import MAX_NODES
from worker.native.jit import kernel

Reals = NDArray[np.floating[Any]]
"""float32 or float64. Kernels are compiled for each when it is first met."""
Indexes = NDArray[np.uint32]


class Plan(NamedTuple):
    """The trees' arrays for both ways of scoring: a walk (`scoring.py`) and a sweep (`sweep.py`).

    A walk needs only the first six fields.
    """

    roots: Indexes
    """(trees + 1,) where each tree's nodes begin, and then where the last one's end."""
    feature: Indexes
    threshold: Reals
    left: Indexes
    """(nodes,) the left child, counted from the first node of the first tree."""
    landing: Floats
    """(nodes,) the value of the leaf that a row reaches if it goes only left from here."""
    height: int
    first_splits: Indexes
    """(trees + 1,) where each tree's splits begin in `splits`, and then where the last end."""
    splits: Indexes
    """(splits, 3) the feature, source place and target place of each split that a sweep tests."""
    split_threshold: Reals
    sweep_from: int
    """The fewest rows for which sweeping a block is quicker than walking it."""


def make_plan(
    size: Indexes, height: int, feature: Indexes, threshold: Reals, left: Indexes, value: Floats
) -> Plan:
    """Build the plan from the fields of `Trees`."""
    roots = np.zeros(len(size) + 1, np.uint32)
    np.cumsum(size, out=roots[1:])
    walk = (roots, feature, threshold, np.empty_like(left), np.empty_like(value), height)
    most = len(left) // 2
    splits, split_threshold = np.empty((most, 3), np.uint32), np.empty(most, threshold.dtype)
    plan = Plan(*walk, np.zeros_like(roots), splits, split_threshold, sweep_from=0)
    _fill(plan, left, value, np.empty_like(left))
    count = int(plan.first_splits[-1])
    # In steps of a walk, a sweep costs about splits × (bytes per value + 1) for a whole block,
    # and walking costs trees × height for each row.
    sweep_from = 1 + count * (threshold.itemsize + 1) // max(1, len(size) * height)
    if size.max(initial=0) > MAX_NODES:
        sweep_from = np.iinfo(np.int64).max
    return plan._replace(
        splits=splits[:count], split_threshold=split_threshold[:count], sweep_from=sweep_from
    )


@kernel
def _fill(plan: Plan, left: Indexes, value: Floats, place: Indexes) -> None:
    """Fill in the plan's `left`, `landing` and splits. `place` is scratch space, one per node."""
    split = 0
    for tree in range(len(plan.roots) - 1):
        root, end = np.int64(plan.roots[tree]), np.int64(plan.roots[tree + 1])
        for node in range(end - 1, root - 1, -1):
            plan.left[node] = child = root + left[node]
            plan.landing[node] = value[node] if child == node else plan.landing[child]
        place[root] = 0
        for node in range(root, end):
            child = plan.left[node]
            if child == node:
                continue
            place[child], place[child + 1] = place[node], child + 1 - root
            plan.splits[split, 0] = plan.feature[node]
            plan.splits[split, 1] = place[node]
            plan.splits[split, 2] = place[child + 1]
            plan.split_threshold[split] = plan.threshold[node]
            # A fifth of a forest's splits are between two leaves of one value, and need no test.
            both_leaves = (plan.left[child] == child) & (plan.left[child + 1] == child + 1)
            split += not (both_leaves & (value[child] == value[child + 1]))
        plan.first_splits[tree + 1] = split
