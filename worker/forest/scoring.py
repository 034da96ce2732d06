"""The kernels that score and explain rows.

Many walks take each step together and without a branch, so the processor overlaps their loads and
has nothing to mispredict. Indexes are unsigned, which spares numba's test for negative ones.
"""

from typing import Any

import numpy as np

from worker.arrays import Floats
from worker.compiled import inlined, kernel
from worker.forest.plan import Indexes, Plan, Reals
from worker.forest.sweep import LANES, sweep

FEW_ROWS = 20
"""Fewer rows than this give too few walks to overlap in one tree."""


@kernel
def sum_leaves(rows: Reals, plan: Plan, totals: Floats) -> None:
    """Add each row's leaf values to `totals`. Every route adds them in tree order."""
    places = np.empty(max(LANES, len(plan.roots)), np.uint32)
    for begin in range(0, len(rows), LANES):
        block, out = rows[begin : begin + LANES], totals[begin : begin + LANES]
        if len(block) >= plan.sweep_from:
            _sweep_block(block, plan, places, out)
        elif len(block) >= FEW_ROWS:
            _walk_block(block, plan, places, out)
        else:
            _walk_rows(block, plan, places, out)


@kernel
def sum_moves(rows: Reals, plan: Plan, value: Floats, moves: Floats) -> None:
    """Add each step's change of `value` to `moves`, under the input that the step tested."""
    roots, feature, threshold, left = plan[:4]
    places = np.empty(len(roots) - 1, np.uint32)
    for row in range(len(rows)):
        for tree in range(len(places)):
            places[tree] = roots[tree]
        for _ in range(plan.height):
            for tree in range(len(places)):
                node = places[tree]
                places[tree] = child = _child(rows, row, node, feature, threshold, left)
                moves[row, feature[node]] += value[child] - value[node]


@inlined
def _child(
    rows: Reals, row: int, node: Any, feature: Indexes, threshold: Reals, left: Indexes
) -> Any:
    return left[node] + np.uint32(rows[row, feature[node]] > threshold[node])


@inlined
def _walk_rows(block: Reals, plan: Plan, places: Indexes, out: Floats) -> None:
    """One row at a time, down all trees together."""
    roots, feature, threshold, left, landing = plan[:5]
    for row in range(len(block)):
        for tree in range(len(roots) - 1):
            places[tree] = roots[tree]
        for _ in range(plan.height):
            for tree in range(len(roots) - 1):
                places[tree] = _child(block, row, places[tree], feature, threshold, left)
        total = out[row]
        for tree in range(len(roots) - 1):
            total += landing[places[tree]]
        out[row] = total


@inlined
def _walk_block(block: Reals, plan: Plan, places: Indexes, out: Floats) -> None:
    """One tree at a time, which stays in the cache, with all rows together."""
    roots, feature, threshold, left, landing = plan[:5]
    for tree in range(len(roots) - 1):
        for row in range(len(block)):
            places[row] = roots[tree]
        for _ in range(plan.height):
            for row in range(len(block)):
                places[row] = _child(block, row, places[row], feature, threshold, left)
        for row in range(len(block)):
            out[row] += landing[places[row]]


@inlined
def _sweep_block(block: Reals, plan: Plan, places: Indexes, out: Floats) -> None:
    room = np.empty((block.shape[1] + 1) * LANES, block.dtype)
    # A vector load that straddles two cache lines costs double.
    columns = room[-np.int64(room.ctypes.data) % 64 // block.itemsize :]
    for column in range(block.shape[1]):
        for row in range(len(block)):
            columns[np.uint64(column * LANES + row)] = block[row, column]
    begin = np.int64(0)
    for tree in range(len(plan.roots) - 1):
        root = plan.roots[tree]
        end = begin + np.int64(plan.roots[tree + 1] - root) // 2
        sweep(columns, plan.splits, plan.split_threshold, begin, end, places)
        for row in range(len(block)):
            out[row] += plan.landing[root + places[row]]
        begin = end
