"""Grow isolation trees as Liu, Ting and Zhou define them (ICDM 2008)."""

from functools import cache
from typing import Any

import numpy as np

from worker.arrays import Floats, Ints, Keys, Records
from worker.forest.plan import Indexes
from worker.forest.splitting import NODE, draw_samples, grow_trees
from worker.forest.tables import Table, needs_copy, read, require_finite
from worker.forest.threads import run_all
from worker.forest.trees import Trees

ROWS_PER_CALL = 2**17
"""Bounds memory: a call allocates two nodes per sampled row, so large samples take more calls."""


@cache
def expected_path(size: int) -> float:
    """c(n): the mean length of a failed search in a binary search tree of `size` keys."""
    return float(_expected_paths(np.array([size]))[0])


def grow(
    rows: Table,
    *,
    trees: int,
    sample_size: int,
    seed: int,
    features: int | None = None,
    bootstrap: bool = False,
    first_tree: int = 0,
    threads: int = 1,
    finite_only: bool = False,
) -> Trees:
    """Grow `trees` trees, each on its own draw of min(sample_size, n) of the (n, inputs) rows.

    A node's value is its depth plus c(its rows), so `total` sums path lengths. Each tree may split
    on its own draw of `features` inputs. A tree depends on `seed` and on its number, counted from
    `first_tree`, and never on `threads`. Thresholds have the float type that `read` gives.
    With `finite_only`, a NaN or infinity is an error if a tree reads it, and is ignored otherwise.
    """
    if len(rows.shape) != 2 or min(*rows.shape, trees, sample_size) < 1:
        raise ValueError(f"Can't grow {trees} trees on {sample_size} rows of shape {rows.shape}.")
    sample_size = min(sample_size, len(rows))
    features = min(features or rows.shape[1], rows.shape[1])
    table = read(rows) if trees * sample_size >= len(rows) else rows
    source = np.random.SeedSequence(seed % 2**64)
    states: Keys = np.asarray(source.generate_state(first_tree + trees, np.uint64), np.uint64)
    per_call = max(1, min(ROWS_PER_CALL // sample_size, -(-trees // threads)))
    paths = _expected_paths(np.arange(sample_size + 1))

    def grow_from(begin: int) -> Trees:
        own = states[begin : begin + per_call]
        samples = np.empty((len(own), sample_size), np.uint32)
        draw_samples(own, len(table), bootstrap, samples)
        nodes, size, dtype = _grow(table, own, samples, features)
        if finite_only and not nodes["finite"].all():
            require_finite(rows)
        return _to_trees(nodes, size, paths).for_rows_of(dtype)

    return Trees.join(run_all(grow_from, range(first_tree, len(states), per_call), threads))


def _grow(
    table: Table, states: Keys, samples: Indexes, features: int
) -> tuple[Records, Indexes, np.dtype[Any]]:
    if needs_copy(table):
        table = read(table, samples.ravel())
        samples = np.arange(samples.size, dtype=np.uint32).reshape(samples.shape)
    nodes, size = np.empty(2 * samples.size, NODE), np.empty(len(states), np.uint32)
    limit = (samples.shape[1] - 1).bit_length()
    grow_trees(table, states, samples, features, limit, nodes, size)
    return nodes[: size.sum()], size, table.dtype


def _to_trees(nodes: Records, size: Indexes, paths: Floats) -> Trees:
    depth = nodes["depth"].astype(np.uint32)
    return Trees(
        size=size,
        height=np.maximum.reduceat(depth, size.cumsum(dtype=np.int64) - size),
        feature=nodes["feature"].copy(),
        threshold=nodes["threshold"].copy(),
        left=nodes["left"].copy(),
        value=depth + paths.take(nodes["end"] - nodes["begin"]),
    )


def _expected_paths(sizes: Ints) -> Floats:
    """c(n) = 2 (ln(n - 1) + Euler's constant) - 2 (n - 1) / n, with c(2) = 1 and c(n < 2) = 0."""
    others = np.maximum(sizes, 2) - 1.0
    formula = 2 * (np.log(others) + np.euler_gamma) - 2 * others / (others + 1)
    return np.where(sizes > 2, formula, sizes == 2)
