"""A grown forest's measures of a caller's table, with every value checked."""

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
"""A chunk is worth waking a thread for, and stays in the cache from its check to its scores."""


class Scorer:
    def __init__(self, trees: Trees, names: Names, width: int) -> None:
        self.trees, self.names, self.width = trees, names, width
        # c(ψ) for each tree, added in the kernel's order: rows that no tree can tell apart then
        # score exactly 0.5, and rounding makes no outliers of them.
        self._usual_total = float(trees.value[trees.size.cumsum() - trees.size].cumsum()[-1])
        # numba unpacks a plain tuple faster than a named one, and single arguments faster yet.
        self._plans: dict[np.dtype[Any], tuple[Any, ...]] = {}
        self._walks: dict[np.dtype[Any], tuple[Any, ...]] = {}

    def path_lengths(self, given: Any, threads: int) -> Floats:
        return self._measure(given, self._add_paths, threads) / len(self.trees)

    def scores(self, given: Any, threads: int) -> Floats:
        """-s. One row has a route of its own, as the calls would take longer than its walk."""
        is_row = type(given) is np.ndarray and given.shape == (1, self.width)
        if is_row and (walk := self._walks.get(given.dtype)):
            score = np.zeros(1)
            if _score_row(np.ascontiguousarray(given), score, self._usual_total, *walk):
                return score
        return self._measure(given, self._add_scores, threads)

    def _measure(self, given: Any, add: Callable[[Reals, Floats], bool], threads: int) -> Floats:
        """`add` fills a chunk's zeros with its results, and says whether its rows were finite."""
        table = to_table(given, self.names, self.width)
        results = np.zeros(len(table))

        def measure(part: slice | None, out: Floats) -> None:
            if not add(read(table, part), out):
                require_finite(table)

        if len(table) <= MIN_CHUNK_ROWS:
            measure(None, results)
            return results
        step = min(max(MIN_CHUNK_ROWS, -(-len(table) // threads)), MAX_CHUNK_ROWS)
        parts = [slice(begin, begin + step) for begin in range(0, len(table), step)]
        run_all(lambda part: measure(part, results[part]), parts, threads)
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
