"""Trees laid out for the scoring kernel."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Floats
from worker.compiled import kernel
from worker.forest.sweep import MAX_NODES

Reals = NDArray[np.floating[Any]]
"""float32 or float64. Kernels are compiled for each when it is first met."""
Indexes = NDArray[np.uint32]


class Plan(NamedTuple):
    roots: Indexes
    """(trees + 1,) where each tree's nodes begin, and then where the last one's end."""
    feature: Indexes
    threshold: Reals
    left: Indexes
    """(nodes,) the left child, counted from the first node of the first tree."""
    landing: Floats
    """(nodes,) the value of the leaf that a row reaches if it goes only left from here."""
    splits: Indexes
    """(splits, 3) the feature, source and target of each split, as `sweep` reads them."""
    split_threshold: Reals
    height: int
    sweep_from: int
    """The fewest rows for which sweeping a block is quicker than walking it."""


def make_plan(
    size: Indexes, height: int, feature: Indexes, threshold: Reals, left: Indexes, value: Floats
) -> Plan:
    roots = np.zeros(len(size) + 1, np.uint32)
    np.cumsum(size, out=roots[1:])
    count = (len(left) - len(size)) // 2
    # Sweeping one split takes about as long as one step of a walk for each byte of a value.
    sweep_from = 1 + count * (threshold.itemsize + 1) // max(1, len(size) * height)
    if size.max(initial=0) > MAX_NODES:
        sweep_from = np.iinfo(np.int64).max
    splits, split_threshold = np.empty((count, 3), np.uint32), np.empty(count, threshold.dtype)
    left = left + np.repeat(roots[:-1], size)
    plan = Plan(
        roots, feature, threshold, left, value.copy(), splits, split_threshold, height, sweep_from
    )
    _fill(plan, np.empty(len(left), np.uint32))
    return plan


@kernel
def _fill(plan: Plan, place: Indexes) -> None:
    split = 0
    for tree in range(len(plan.roots) - 1):
        root, end = np.int64(plan.roots[tree]), np.int64(plan.roots[tree + 1])
        place[root] = 0
        for node in range(root, end):
            child = plan.left[node]
            if child != node:
                place[child], place[child + 1] = place[node], child + 1 - root
                plan.splits[split, 0] = plan.feature[node]
                plan.splits[split, 1] = place[node]
                plan.splits[split, 2] = place[child + 1]
                plan.split_threshold[split] = plan.threshold[node]
                split += 1
        for node in range(end - 1, root - 1, -1):
            plan.landing[node] = plan.landing[plan.left[node]]
