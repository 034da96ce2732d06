"""The kernels that score and explain rows.

A walk takes one row from a tree's root to a leaf. Many walks advance in step and without a branch,
so the processor overlaps their loads and has nothing to mispredict. Indexes are unsigned, which
spares numba's test for negative ones.
"""

from typing import Any

import numpy as np

from worker.arrays import Floats
from worker.forest.lanes import LANES
from worker.forest.plan import Indexes, Plan, Reals
from worker.forest.sweep import sweep_block
from worker.native.jit import inlined, kernel

FEW_ROWS = 20
"""Fewer rows than this give too few walks to overlap in one tree."""


@kernel
def sum_leaves(rows: Reals, plan: Plan, totals: Floats) -> None:
    """Add each row's leaf values to `totals`, by the quickest method for each block's size.

    All three methods add in tree order, so their results are identical.
    """
    places = np.empty(max(LANES, len(plan.roots)), np.uint32)
    for begin in range(0, len(rows), LANES):
        block, out = rows[begin : begin + LANES], totals[begin : begin + LANES]
        if len(block) >= plan.sweep_from:
            sweep_block(block, plan, places, out)
        elif len(block) >= FEW_ROWS:
            _walk_block(block, plan, places, out)
        else:
            walk_rows(block, plan[:6], places, out)


@kernel
def sum_moves(rows: Reals, plan: Plan, value: Floats, moves: Floats) -> None:
    """Add to `moves[row, input]` the change in node value at each split on that input.

    A walk that reaches a leaf drops out, as the rows worth explaining have short paths.
    """
    roots, feature, threshold, left = plan[:4]
    places = np.empty(len(roots) - 1, np.uint32)
    for row in range(len(rows)):
        for tree in range(len(places)):
            places[tree] = roots[tree]
        walking = np.uint64(len(places))
        while walking:
            walks, walking = walking, np.uint64(0)
            for walk in range(walks):
                node = places[walk]
                places[walking] = child = _child(rows, row, node, feature, threshold, left)
                moves[row, feature[node]] += value[child] - value[node]
                walking += np.uint64(left[child] != child)


@inlined
def _child(
    rows: Reals, row: int, node: Any, feature: Indexes, threshold: Reals, left: Indexes
) -> Any:
    return left[node] + np.uint32(rows[row, feature[node]] > threshold[node])


@inlined
def walk_rows(block: Reals, walk: tuple[Any, ...], places: Indexes, out: Floats) -> None:
    """Score one row at a time, down all trees together. `walk` is a plan's first six fields."""
    roots, feature, threshold, left, landing, height = walk
    for row in range(len(block)):
        for tree in range(len(roots) - 1):
            places[tree] = roots[tree]
        for _ in range(height):
            for tree in range(len(roots) - 1):
                places[tree] = _child(block, row, places[tree], feature, threshold, left)
        total = out[row]
        for tree in range(len(roots) - 1):
            total += landing[places[tree]]
        out[row] = total


@inlined
def _walk_block(block: Reals, plan: Plan, places: Indexes, out: Floats) -> None:
    """Score all rows together, one tree at a time, so that the tree stays in the CPU's cache."""
    roots, feature, threshold, left, landing = plan[:5]
    for tree in range(len(roots) - 1):
        for row in range(len(block)):
            places[row] = roots[tree]
        for _ in range(plan.height):
            for row in range(len(block)):
                places[row] = _child(block, row, places[row], feature, threshold, left)
        for row in range(len(block)):
            out[row] += landing[places[row]]
