"""Score a user's table for `IsolationForest`: in chunks, on threads, refusing NaN and inf."""

from collections.abc import Callable
from typing import Any

import numpy as np

from worker.arrays import Floats
from worker.forest.plan import Indexes, Plan, Reals
from worker.forest.scoring import sum_leaves, walk_rows
from worker.forest.tables import Names, all_finite, read, require_finite, to_table
from worker.forest.threads import run_all
from worker.forest.trees import Trees
from worker.native.jit import inlined, kernel

MIN_CHUNK_ROWS, MAX_CHUNK_ROWS = 256, 4096
"""A smaller chunk isn't worth waking a thread for, and a larger one leaves the CPU's cache."""


class Scorer:
    """A fitted forest with the columns that it expects. Users' pickles hold its attributes."""

    def __init__(self, trees: Trees, names: Names, width: int) -> None:
        self.trees, self.names, self.width = trees, names, width
        # c(ψ) for each tree, added in the kernel's order: rows that no tree can tell apart then
        # score exactly 0.5, and rounding makes no outliers of them.
        self._usual_total = float(trees.value[trees.size.cumsum() - trees.size].cumsum()[-1])
        # numba unpacks a plain tuple faster than a named one, and single arguments faster yet.
        self._plans: dict[np.dtype[Any], tuple[Any, ...]] = {}
        self._walks: dict[np.dtype[Any], tuple[Any, ...]] = {}

    def path_lengths(self, data: Any, threads: int) -> Floats:
        return self._in_chunks(data, self._add_paths, threads) / len(self.trees)

    def scores(self, data: Any, threads: int) -> Floats:
        """Each row's negated anomaly score, -2^(-E[h(x)] / c(ψ)).

        A single row skips the chunking, whose Python calls would take longer than scoring it.
        """
        is_row = type(data) is np.ndarray and data.shape == (1, self.width)
        if is_row and (walk := self._walks.get(data.dtype)):
            score = np.zeros(1)
            if _score_row(np.ascontiguousarray(data), score, self._usual_total, *walk):
                return score
        return self._in_chunks(data, self._add_scores, threads)

    def _in_chunks(self, data: Any, add: Callable[[Reals, Floats], bool], threads: int) -> Floats:
        """Run `add` on each chunk of the table, and return one result per row.

        `add` writes a chunk's results into zeros, and returns whether its rows were finite.
        """
        table = to_table(data, self.names, self.width)
        results = np.zeros(len(table))

        def run_chunk(part: slice | None, out: Floats) -> None:
            if not add(read(table, part), out):
                require_finite(table)

        if len(table) <= MIN_CHUNK_ROWS:
            run_chunk(None, results)
            return results
        step = min(max(MIN_CHUNK_ROWS, -(-len(table) // threads)), MAX_CHUNK_ROWS)
        parts = [slice(begin, begin + step) for begin in range(0, len(table), step)]
        run_all(lambda part: run_chunk(part, results[part]), parts, threads)
        return results

    def _add_paths(self, rows: Reals, out: Floats) -> bool:
        sum_leaves(rows, Plan(*self._plan(rows.dtype)), out)
        return all_finite(rows)

    def _add_scores(self, rows: Reals, out: Floats) -> bool:
        return _scores(rows, out, self._usual_total, self._plan(rows.dtype))

    def _plan(self, dtype: np.dtype[Any]) -> tuple[Any, ...]:
        if dtype not in self._plans:
            plan = self.trees.for_rows_of(dtype).plan
            self._plans[dtype], self._walks[dtype] = tuple(plan), plan[:6]
        return self._plans[dtype]


@kernel
def _scores(rows: Reals, scores: Floats, usual_total: float, plan: tuple[Any, ...]) -> bool:
    finite = all_finite(rows)
    sum_leaves(rows, Plan(*plan), scores)
    _to_scores(scores, usual_total)
    return finite


@kernel
def _score_row(
    row: Reals,
    score: Floats,
    usual_total: float,
    roots: Indexes,
    feature: Indexes,
    threshold: Reals,
    left: Indexes,
    landing: Floats,
    height: int,
) -> bool:
    walk_rows(row, (roots, feature, threshold, left, landing, height), np.empty_like(roots), score)
    _to_scores(score, usual_total)
    return all_finite(row)


@inlined
def _to_scores(totals: Floats, usual_total: float) -> None:
    for row in range(len(totals)):
        totals[row] = -(2.0 ** (-totals[row] / usual_total))
