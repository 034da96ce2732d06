"""The kernel that samples rows and splits them at random."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Bools, Keys, Records
from worker.compiled import inlined, kernel

Array = NDArray[Any]

NODE = np.dtype(
    [
        ("threshold", np.float64),
        ("feature", np.uint32),
        ("left", np.uint32),
        ("depth", np.uint32),
        ("begin", np.uint32),  # The node's rows are sample[begin:end].
        ("end", np.uint32),
        ("candidates", np.uint32),  # Only inputs[:candidates] can vary among them.
    ]
)


@kernel
def grow_trees(
    rows: Array,
    seeds: Keys,
    sample_size: int,
    features: int,
    bootstrap: bool,
    limit: int,
    nodes: Records,
    size: Array,
) -> None:
    """Write a tree for each seed to `nodes`, one after another, and its node count to `size`."""
    sample, inputs = np.empty(sample_size, np.uint32), np.empty(features, np.uint32)
    taken = np.zeros(max(rows.shape), np.bool_)
    values = np.empty(sample_size, rows.dtype)
    state = np.empty(1, np.uint64)
    root = 0
    for tree in range(len(seeds)):
        state[0] = seeds[tree]
        _draw(state, rows.shape[0], bootstrap, taken, sample)
        _draw(state, rows.shape[1], np.bool_(False), taken, inputs)
        size[tree] = _grow_tree(rows, state, sample, inputs, values, limit, nodes[root:])
        root += size[tree]


@inlined
def _uniform(state: Keys) -> float:
    """The next number in [0, 1) from SplitMix64 (Steele, Lea and Flood, 2014)."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@kernel
def _draw(state: Keys, population: int, repeats: Any, taken: Bools, out: Array) -> None:
    """Fill `out` from range(population). Floyd's method takes time by the sample alone."""
    for place in range(len(out)):
        last = population - 1 if repeats else population - len(out) + place
        pick = int(_uniform(state) * (last + 1))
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
    node.begin, node.end, node.candidates = begin, end, candidates


@inlined
def _choose_split(
    rows: Array, state: Keys, sample: Array, inputs: Array, values: Array, node: Any
) -> bool:
    """Split on an input that varies in the node, whose `values` stay. False if none does."""
    while node.candidates:
        pick = int(_uniform(state) * node.candidates)
        feature = inputs[pick]
        low = high = rows[sample[node.begin], feature]
        for place in range(np.uint64(node.begin), np.uint64(node.end)):
            values[place] = value = rows[sample[place], feature]
            low, high = min(low, value), max(high, value)
        if low < high:
            share = _uniform(state)
            # high - low could overflow, and rounding could leave one side empty.
            threshold = low * (1 - share) + high * share
            node.feature, node.threshold = feature, threshold if low < threshold < high else low
            return True
        node.candidates -= 1
        inputs[pick], inputs[node.candidates] = inputs[node.candidates], feature
    return False


@inlined
def _partition(sample: Array, values: Array, node: Any) -> Any:
    """Move the rows that go left to the front, without a branch, and return where they end."""
    middle, threshold = np.uint64(node.begin), node.threshold
    for place in range(np.uint64(node.begin), np.uint64(node.end)):
        sample[place], sample[middle] = sample[middle], sample[place]
        middle += np.uint64(values[place] <= threshold)
    return middle
