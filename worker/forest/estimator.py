"""`IsolationForest`: scikit-learn's interface on the worker's own kernels."""
# ruff: noqa: N803 (callers pass scikit-learn's X by name)

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from worker.arrays import Floats, Ints
from worker.compiled import kernel
from worker.forest.grow import grow
from worker.forest.parameters import Parameters
from worker.forest.plan import Plan, Reals
from worker.forest.scoring import sum_leaves
from worker.forest.tables import Names, all_finite, column_names, require_finite, to_rows
from worker.forest.threads import run_all
from worker.forest.trees import Trees

MIN_CHUNK_ROWS, MAX_CHUNK_ROWS = 256, 4096
"""A chunk is worth waking a thread for, and stays in the cache from its check to its scores."""


class NotFitted(ValueError, AttributeError):
    """Call `fit` first. It has the bases of scikit-learn's NotFittedError."""


class IsolationForest(Parameters):
    """The isolation forest of Liu, Ting and Zhou, with scikit-learn's parameters and signs.

    X is (rows, features): an array, nested lists, or a pandas or polars frame, of finite numbers.
    """

    _trees: Trees | None = None
    _one_row: tuple[int, int] | None = None
    """The shape that skips the checks for tables, which take a fifth of a one-row call."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow the trees, or with `warm_start` only those still missing. `y` is ignored."""
        self._check()
        kept = self._trees if self.warm_start else None
        names = column_names(X) if kept is None else self._names
        rows = np.ascontiguousarray(
            to_rows(X, names, None if kept is None else self.n_features_in_)
        )
        require_finite(rows, names)
        sample_size = self._sample_size(len(rows))
        seed = self._draw_seed() if kept is None else self._seed
        self._keep(self._grow(rows, sample_size, seed, kept), names)
        self._seed: int = seed
        self.max_samples_ = sample_size
        self.n_features_in_: int = rows.shape[1]
        self._one_row = (1, rows.shape[1])
        self.offset_ = -0.5
        if not isinstance(self.contamination, str):
            self.offset_ = _offset(self.score_samples(rows), float(self.contamination))
        return self

    def path_length(self, X: Any) -> Floats:
        """The paper's E[h(x)]. Shorter is more anomalous."""
        return self._each_chunk(X, self._mean_paths)

    def anomaly_score(self, X: Any) -> Floats:
        """The paper's s(x, ψ), from 0 to 1. Higher is more anomalous."""
        return -self.score_samples(X)

    def score_samples(self, X: Any) -> Floats:
        """The opposite of `anomaly_score`. Lower is more anomalous."""
        if type(X) is np.ndarray and X.shape == self._one_row and X.dtype in self._plans:
            return self._scores(np.ascontiguousarray(X), 0)
        return self._each_chunk(X, self._scores)

    def decision_function(self, X: Any) -> Floats:
        """`score_samples` less `offset_`. Negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Ints:
        """-1 for an outlier and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None) -> Ints:
        return self.fit(X).predict(X)

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this, so it is installed.
        from sklearn.utils import Tags, TargetTags  # type: ignore[import-untyped]

        return Tags(estimator_type="outlier_detector", target_tags=TargetTags(required=False))

    def _grow(self, rows: Reals, sample_size: int, seed: int, kept: Trees | None) -> Trees:
        have = 0 if kept is None else len(kept)
        if self.n_estimators < have:
            raise ValueError(f"With warm_start, n_estimators must be at least the {have} grown.")
        if kept is not None and self.n_estimators == have:
            warnings.warn("warm_start grows no trees until n_estimators rises.", stacklevel=3)
            return kept
        trees = grow(
            rows,
            trees=int(self.n_estimators) - have,
            sample_size=sample_size,
            seed=seed,
            features=self._feature_count(rows.shape[1]),
            bootstrap=bool(self.bootstrap),
            first_tree=have,
            threads=self._threads(),
        )
        return trees if kept is None else Trees.join([kept, trees])

    def _keep(self, trees: Trees, names: Names) -> None:
        self._trees = trees
        self._names: Names = names
        self._plans: dict[Any, tuple[Any, ...]] = {}
        # c(ψ) for each tree, added in the kernel's order: rows that no tree can tell apart then
        # score exactly 0.5, and rounding makes no outliers of them.
        self._usual_total = float(trees.value[trees.size.cumsum() - trees.size].cumsum()[-1])
        vars(self).pop("feature_names_in_", None)
        if names:
            self.feature_names_in_ = np.array(names, dtype=object)

    def _fitted(self) -> Trees:
        if self._trees is None:
            raise NotFitted("This IsolationForest is not fitted yet. Call fit first.")
        return self._trees

    def _plan(self, dtype: np.dtype[Any]) -> tuple[Any, ...]:
        if dtype not in self._plans:
            # numba unpacks a plain tuple faster than a named one, by half a microsecond.
            self._plans[dtype] = tuple(self._fitted().for_rows_of(dtype).plan)
        return self._plans[dtype]

    def _each_chunk(self, table: Any, measure: Callable[[Reals, int], Floats]) -> Floats:
        self._fitted()
        rows = to_rows(table, self._names, self.n_features_in_)
        if len(rows) <= MIN_CHUNK_ROWS:
            return measure(np.ascontiguousarray(rows), 0)
        threads = self._threads()
        step = min(max(MIN_CHUNK_ROWS, -(-len(rows) // threads)), MAX_CHUNK_ROWS)

        def measure_from(begin: int) -> Floats:
            return measure(np.ascontiguousarray(rows[begin : begin + step]), begin)

        return np.concatenate(run_all(measure_from, range(0, len(rows), step), threads))

    def _mean_paths(self, rows: Reals, first_row: int) -> Floats:
        require_finite(rows, self._names, first_row)
        totals = np.zeros(len(rows))
        sum_leaves(rows, Plan(*self._plan(rows.dtype)), totals)
        return totals / len(self._fitted())

    def _scores(self, rows: Reals, first_row: int) -> Floats:
        scores, plan = np.zeros(len(rows)), self._plans.get(rows.dtype) or self._plan(rows.dtype)
        if not _score(rows, self._usual_total, scores, plan):
            require_finite(rows, self._names, first_row)
        return scores


@kernel
def _score(rows: Reals, usual_total: float, scores: Floats, plan: tuple[Any, ...]) -> bool:
    """Write -s and say whether the rows were finite. One call, because a row is quick."""
    finite = all_finite(rows)
    sum_leaves(rows, Plan(*plan), scores)
    for row in range(len(scores)):
        scores[row] = -(2.0 ** (-scores[row] / usual_total))
    return finite


def _offset(scores: Floats, share: float) -> float:
    """The score that `share` of the rows fall below.

    Rows that tie there are all outliers or none is, whichever comes nearer to the share.
    """
    offset, wanted = float(np.percentile(scores, 100 * share)), share * len(scores)
    below, through = np.count_nonzero(scores < offset), np.count_nonzero(scores <= offset)
    take_ties = through > below + 1 and through - wanted < wanted - below
    return float(np.nextafter(offset, 0)) if take_ties else offset
