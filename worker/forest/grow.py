"""Grow isolation trees as Liu, Ting and Zhou define them (ICDM 2008)."""

import numpy as np

from worker.arrays import Floats, Ints, Keys
from worker.forest.plan import Reals
from worker.forest.splitting import NODE, grow_trees
from worker.forest.threads import run_all
from worker.forest.trees import Trees

ROWS_PER_CALL = 2**17
"""Room is set aside for two nodes a sampled row, so large samples grow a few trees at a time."""


def expected_path(size: int) -> float:
    """c(n): the mean length of a failed search in a binary search tree of `size` keys."""
    return float(_expected_paths(np.array([size]))[0])


def grow(
    rows: Reals,
    *,
    trees: int,
    sample_size: int,
    seed: int,
    features: int | None = None,
    bootstrap: bool = False,
    first_tree: int = 0,
    threads: int = 1,
) -> Trees:
    """Grow `trees` trees, each on its own draw of min(sample_size, n) of the (n, inputs) rows.

    A node's value is its depth plus c(its rows), so `total` sums path lengths. Each tree may split
    on its own draw of `features` inputs. A tree depends on `seed` and on its number, counted from
    `first_tree`, and never on `threads`. Thresholds have the float type of `rows`.
    """
    if rows.ndim != 2 or min(*rows.shape, trees, sample_size) < 1:
        raise ValueError(f"Can't grow {trees} trees on {sample_size} rows of shape {rows.shape}.")
    rows = np.ascontiguousarray(rows)
    sample_size = min(sample_size, len(rows))
    features = min(features or rows.shape[1], rows.shape[1])
    source = np.random.SeedSequence(seed % 2**64)
    seeds: Keys = np.asarray(source.generate_state(first_tree + trees, np.uint64), np.uint64)
    per_call = max(1, min(ROWS_PER_CALL // sample_size, -(-trees // threads)))

    def grow_from(begin: int) -> Trees:
        return _grow(rows, seeds[begin : begin + per_call], sample_size, features, bootstrap)

    return Trees.join(run_all(grow_from, range(first_tree, len(seeds), per_call), threads))


def _grow(rows: Reals, seeds: Keys, sample_size: int, features: int, bootstrap: bool) -> Trees:
    nodes = np.empty(len(seeds) * 2 * sample_size, NODE)
    size = np.empty(len(seeds), np.uint32)
    limit = (sample_size - 1).bit_length()
    grow_trees(rows, seeds, sample_size, features, bootstrap, limit, nodes, size)
    nodes = nodes[: size.sum()]
    return Trees(
        size=size,
        height=np.maximum.reduceat(nodes["depth"], size.cumsum(dtype=np.int64) - size),
        feature=nodes["feature"].copy(),
        threshold=nodes["threshold"].copy(),
        left=nodes["left"].copy(),
        value=nodes["depth"] + _expected_paths(nodes["end"] - nodes["begin"]),
    ).for_rows_of(rows.dtype)


def _expected_paths(sizes: Ints) -> Floats:
    others = np.maximum(sizes, 2) - 1.0
    formula = 2 * (np.log(others) + np.euler_gamma) - 2 * others / (others + 1)
    return np.where(sizes > 2, formula, sizes == 2)
