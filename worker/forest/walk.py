"""Kernels that follow rows down trees.

A block of rows takes each step together and without a branch, so the processor overlaps their
loads and has nothing to mispredict. Indexes are unsigned, which spares numba's test for negatives.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Floats
from worker.compiled import kernel

Array = NDArray[Any]
Nodes = tuple[Array, Array, Array, Array, Array, Array]
BLOCK = 64


@kernel
def add_leaves(
    rows: Array,
    size: Array,
    height: Array,
    feature: Array,
    threshold: Array,
    left: Array,
    value: Floats,
    totals: Floats,
) -> None:
    at = np.empty(BLOCK, np.uint32)
    for begin in range(0, len(rows), BLOCK):
        block, out = rows[begin : begin + BLOCK], totals[begin : begin + BLOCK]
        root = np.uint64(0)
        for tree in range(len(size)):
            at[:] = 0
            for _ in range(height[tree]):
                for row in range(len(block)):
                    node = root + at[row]
                    at[row] = left[node] + (block[row, feature[node]] > threshold[node])
            for row in range(len(block)):
                out[row] += value[root + at[row]]
            root += size[tree]


@kernel
def add_moves(
    rows: Array,
    size: Array,
    height: Array,
    feature: Array,
    threshold: Array,
    left: Array,
    value: Floats,
    moves: Floats,
) -> None:
    at = np.empty(BLOCK, np.uint32)
    for begin in range(0, len(rows), BLOCK):
        block, out = rows[begin : begin + BLOCK], moves[begin : begin + BLOCK]
        root = np.uint64(0)
        for tree in range(len(size)):
            at[:] = 0
            for _ in range(height[tree]):
                for row in range(len(block)):
                    node = root + at[row]
                    at[row] = left[node] + (block[row, feature[node]] > threshold[node])
                    out[row, feature[node]] += value[root + at[row]] - value[node]
            root += size[tree]
