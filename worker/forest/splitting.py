"""The kernels that sample rows and split them at random."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Bools, Keys, Records
from worker.native.jit import inlined, kernel
from worker.native.splitmix import next_uniform

Array = NDArray[Any]

NODE = np.dtype(
    [
        ("threshold", np.float64),
        ("feature", np.uint32),
        ("left", np.uint32),
        ("begin", np.uint32),  # The node's rows are sample[begin:end].
        ("end", np.uint32),
        ("candidates", np.uint32),  # Only inputs[:candidates] can vary among them.
        ("depth", np.uint16),
        ("finite", np.bool_),  # No value that was read to split the node is NaN or infinite.
    ],
    align=True,
)


@kernel
def draw_samples(states: Keys, population: int, bootstrap: bool, samples: Array) -> None:
    """Fill the (trees, ψ) `samples` from range(population), advancing each tree's random state."""
    taken = np.zeros(population, np.bool_)
    for tree in range(len(states)):
        _draw(states[tree:], bootstrap, taken, samples[tree])


@kernel
def grow_trees(
    rows: Array,
    states: Keys,
    samples: Array,
    features: int,
    limit: int,
    nodes: Records,
    size: Array,
) -> None:
    """Write a tree for each sample to `nodes`, one after another, and its node count to `size`."""
    inputs, taken = np.empty(features, np.uint32), np.zeros(rows.shape[1], np.bool_)
    values = np.empty(samples.shape[1], rows.dtype)
    root = 0
    for tree in range(len(states)):
        state = states[tree:]
        _draw(state, np.bool_(False), taken, inputs)
        size[tree] = _grow_tree(rows, state, samples[tree], inputs, values, limit, nodes[root:])
        root += size[tree]


@kernel
def _draw(state: Keys, repeats: Any, taken: Bools, out: Array) -> None:
    """Fill `out` with a sample of range(len(taken)), by Floyd's method in O(len(out))."""
    for place in range(len(out)):
        last = len(taken) - 1 if repeats else len(taken) - len(out) + place
        pick = int(next_uniform(state) * (last + 1))
        out[place] = last if taken[pick] else pick
        taken[out[place]] = not repeats
    for place in range(len(out)):
        taken[out[place]] = False


@kernel
def _grow_tree(
    rows: Array,
    state: Keys,
    sample: Array,
    inputs: Array,
    values: Array,
    limit: int,
    nodes: Records,
) -> int:
    # Depth first: a subtree reorders only the inputs that its ancestors left as candidates.
    pending = np.zeros(limit + 2, np.uint32)
    _start_leaf(nodes[0], 0, 0, 0, len(sample), len(inputs))
    count = waiting = 1
    while waiting:
        waiting -= 1
        node = nodes[pending[waiting]]
        if node.depth == limit or node.end - node.begin < 2:
            continue
        if not _choose_split(rows, state, sample, inputs, values, node):
            continue
        middle = _partition(sample, values, node)
        _start_leaf(nodes[count], count, node.depth + 1, node.begin, middle, node.candidates)
        _start_leaf(nodes[count + 1], count + 1, node.depth + 1, middle, node.end, node.candidates)
        node.left, pending[waiting], pending[waiting + 1] = count, count + 1, count
        count += 2
        waiting += 2
    return count


@inlined
def _start_leaf(node: Any, index: int, depth: int, begin: int, end: int, candidates: int) -> None:
    node.threshold, node.feature, node.left, node.depth = np.inf, 0, index, depth
    node.begin, node.end, node.candidates, node.finite = begin, end, candidates, True


@inlined
def _choose_split(
    rows: Array, state: Keys, sample: Array, inputs: Array, values: Array, node: Any
) -> bool:
    """Choose a random split on an input that varies in the node. False if none does.

    It leaves that input's values in `values`, for `_partition`.
    """
    while node.candidates:
        pick = int(next_uniform(state) * node.candidates)
        feature = inputs[pick]
        # In a loop of their own, more of these loads from a large table are under way at once.
        for place in range(np.uint64(node.begin), np.uint64(node.end)):
            values[place] = rows[sample[place], feature]
        low, high = _extremes(values, node)
        if low < high:
            share = next_uniform(state)
            # high - low could overflow, and rounding could leave one side empty.
            threshold = low * (1 - share) + high * share
            node.feature, node.threshold = feature, threshold if low < threshold < high else low
            return True
        node.candidates -= 1
        inputs[pick], inputs[node.candidates] = inputs[node.candidates], feature
    return False


@inlined
def _extremes(values: Array, node: Any) -> tuple[Any, Any]:
    """Return the node's least and greatest value, and record whether all are finite."""
    low = high = values[node.begin]
    finite = node.finite
    for place in range(np.uint64(node.begin), np.uint64(node.end)):
        low, high = min(low, values[place]), max(high, values[place])
        finite &= abs(values[place]) < np.inf
    node.finite = finite
    return low, high


@inlined
def _partition(sample: Array, values: Array, node: Any) -> Any:
    """Move the rows that go left to the front, without a branch, and return where they end."""
    middle, threshold = np.uint64(node.begin), node.threshold
    for place in range(np.uint64(node.begin), np.uint64(node.end)):
        sample[place], sample[middle] = sample[middle], sample[place]
        middle += np.uint64(values[place] <= threshold)
    return middle
