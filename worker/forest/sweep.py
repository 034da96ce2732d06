"""Send a block of rows through every split of every tree with vector instructions.

A tree on 256 rows has about 60 splits and a path has 8, but one instruction tests a split on 4 to
16 rows and needs no lookup by row. A row's "place" is the last right child that it entered, or
the root: going left doesn't change it. So a split only has to move the rows that are at its source
place and exceed its threshold. `Plan.landing` turns a final place into the value of the row's leaf.
"""

import numpy as np

from worker.arrays import Floats
from worker.forest.lanes import LANES, at_root, moved, unpack
from worker.forest.plan import Indexes, Plan, Reals
from worker.native.jit import kernel

_LEAVES_PER_SPLIT = np.uint64(4)


@kernel
def sweep_block(block: Reals, plan: Plan, places: Indexes, out: Floats) -> None:
    """Add the leaf values of at most LANES rows to `out`.

    A tree's leaves are added between the next tree's splits, which leave the scalar units idle.
    """
    columns, splits, landing = _columns(block), plan.splits, plan.landing
    root = waiting = np.uint64(0)
    for tree in range(len(plan.roots) - 1):
        held, added = at_root(), np.uint64(0)
        for split in range(plan.first_splits[tree], plan.first_splits[tree + 1]):
            if added + _LEAVES_PER_SPLIT <= waiting:
                for step in range(_LEAVES_PER_SPLIT):
                    out[added + step] += landing[root + places[added + step]]
                added += _LEAVES_PER_SPLIT
            limit = plan.split_threshold[split]
            held = moved(held, columns, splits[split, 0], limit, splits[split, 1], splits[split, 2])
        for row in range(added, waiting):
            out[row] += landing[root + places[row]]
        unpack(held, places)
        root, waiting = np.uint64(plan.roots[tree]), np.uint64(len(block))
    for row in range(waiting):
        out[row] += landing[root + places[row]]


@kernel
def _columns(block: Reals) -> Reals:
    """Transpose a block to LANES values per input, aligned to a cache line."""
    buffer = np.empty((block.shape[1] + 1) * LANES, block.dtype)
    # A vector load that straddles two cache lines costs double.
    columns = buffer[-np.int64(buffer.ctypes.data) % 64 // block.itemsize :]
    for column in range(block.shape[1]):
        for row in range(len(block)):
            columns[np.uint64(column * LANES + row)] = block[row, column]
    return columns
