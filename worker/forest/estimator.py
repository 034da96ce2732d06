"""`IsolationForest`: scikit-learn's interface on the worker's own kernels."""
# ruff: noqa: N803 (callers pass scikit-learn's X by name)

import warnings
from typing import Any, Self

import numpy as np

from worker.arrays import Floats, Ints
from worker.forest.grow import grow
from worker.forest.parameters import Parameters
from worker.forest.scorer import Scorer
from worker.forest.tables import SMALL_TABLE_VALUES, Table, column_names, require_finite, to_table
from worker.forest.trees import Trees


class NotFitted(ValueError, AttributeError):
    """`fit` has not been called. The bases are those of scikit-learn's NotFittedError."""


class IsolationForest(Parameters):
    """The isolation forest of Liu, Ting and Zhou, with scikit-learn's parameters and signs.

    X is (rows, features): an array, nested lists, or a pandas or polars frame, of finite numbers.
    """

    _scorer: Scorer | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow the trees, or with `warm_start` only those still missing. `y` is ignored."""
        self._check()
        kept = self._scorer if self.warm_start else None
        names = kept.names if kept else column_names(X)
        table = to_table(X, names, kept.width if kept else None)
        count, width = table.shape
        sets_offset = not isinstance(self.contamination, str)
        if sets_offset or count * width <= SMALL_TABLE_VALUES:
            require_finite(table)
        sample_size = self._sample_size(count)
        seed = self._seed if kept else self._draw_seed()
        trees = self._grow(table, sample_size, seed, kept.trees if kept else None)
        self._scorer = Scorer(trees, names, width)
        self._seed: int = seed
        self.max_samples_, self.n_features_in_, self.offset_ = sample_size, width, -0.5
        vars(self).pop("feature_names_in_", None)
        if names:
            self.feature_names_in_ = np.array(names, dtype=object)
        if sets_offset:
            self.offset_ = _offset(self.score_samples(table), float(self.contamination))
        return self

    def path_length(self, X: Any) -> Floats:
        """Each row's mean path length, the paper's E[h(x)]. Shorter is more anomalous."""
        return self._fitted().path_lengths(X, self._threads())

    def anomaly_score(self, X: Any) -> Floats:
        """Each row's anomaly score, the paper's s(x, ψ), from 0 to 1. Higher is more anomalous."""
        return -self.score_samples(X)

    def score_samples(self, X: Any) -> Floats:
        """The opposite of `anomaly_score`. Lower is more anomalous."""
        return self._fitted().scores(X, self._threads())

    def decision_function(self, X: Any) -> Floats:
        """`score_samples` - `offset_`. Negative for an outlier."""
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

    def _grow(self, table: Table, sample_size: int, seed: int, kept: Trees | None) -> Trees:
        have = 0 if kept is None else len(kept)
        if self.n_estimators < have:
            raise ValueError(f"With warm_start, n_estimators must be at least the {have} grown.")
        if kept is not None and self.n_estimators == have:
            warnings.warn("warm_start grows no trees until n_estimators rises.", stacklevel=3)
            return kept
        trees = grow(
            table,
            trees=int(self.n_estimators) - have,
            sample_size=sample_size,
            seed=seed,
            features=self._feature_count(table.shape[1]),
            bootstrap=bool(self.bootstrap),
            first_tree=have,
            threads=self._threads(),
            finite_only=True,
        )
        return trees if kept is None else Trees.join([kept, trees])

    def _fitted(self) -> Scorer:
        if self._scorer is None:
            raise NotFitted("This IsolationForest is not fitted yet. Call fit first.")
        return self._scorer


def _offset(scores: Floats, share: float) -> float:
    """The score that `share` of the rows fall below.

    Rows that tie there are all outliers or none is, whichever comes nearer to the share.
    """
    offset, wanted = float(np.percentile(scores, 100 * share)), share * len(scores)
    below, through = np.count_nonzero(scores < offset), np.count_nonzero(scores <= offset)
    take_ties = through > below + 1 and through - wanted < wanted - below
    return float(np.nextafter(offset, 0)) if take_ties else offset
