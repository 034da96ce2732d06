"""scikit-learn's parameters for an isolation forest: their defaults, checks and meanings."""

import os
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

AUTO_SAMPLE_SIZE = 256
_CORES = os.cpu_count() or 1


@dataclass(eq=False)
class Parameters:
    """The constructor's arguments, stored unchanged as scikit-learn's `clone` expects.

    `fit` checks them.
    """

    n_estimators: int = 100
    _: KW_ONLY
    max_samples: int | float | str = "auto"
    contamination: float | str = "auto"
    max_features: int | float = 1.0
    bootstrap: bool = False
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | np.random.Generator | None = None
    verbose: int = 0
    warm_start: bool = False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"Unknown {sorted(unknown)}; choose from {list(self.get_params())}.")
        vars(self).update(params)
        return self

    def _check(self) -> None:
        for name, (allowed, meaning) in _RULES.items():
            if not allowed(value := getattr(self, name)):
                raise ValueError(f"{name} must be {meaning}; got {value!r}.")

    def _sample_size(self, rows: int) -> int:
        wanted = AUTO_SAMPLE_SIZE if isinstance(self.max_samples, str) else self.max_samples
        size = min(rows, _to_count(wanted, rows))
        if size < 2:
            raise ValueError(
                f"A tree needs at least 2 rows, but max_samples={self.max_samples!r} "
                f"of {rows} sample(s) leaves {size}."
            )
        return size

    def _feature_count(self, width: int) -> int:
        count = max(1, _to_count(self.max_features, width))
        if count > width:
            raise ValueError(f"max_features is {count}, but X has only {width} features.")
        return count

    def _threads(self) -> int:
        jobs = self.n_jobs or 1
        return jobs if jobs > 0 else max(1, _CORES + 1 + jobs)

    def _draw_seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            return int.from_bytes(self.random_state.bytes(8))
        # As in scikit-learn, np.random.seed() decides when no seed is given.
        return (
            int.from_bytes(np.random.bytes(8))
            if self.random_state is None
            else int(self.random_state)
        )


def _to_count(count_or_share: float, whole: int) -> int:
    return int(count_or_share if _is_whole(count_or_share) else count_or_share * whole)


def _is_whole(value: Any, least: float = -np.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _is_share(value: Any, most: float = 1.0) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= most


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


_FLAG = (lambda v: isinstance(v, bool | np.bool_), "True or False")
_RULES: dict[str, tuple[Any, str]] = {
    "n_estimators": (lambda v: _is_whole(v, 1), "a whole number from 1 up"),
    "max_samples": (
        lambda v: _is_auto(v) or _is_whole(v, 1) or _is_share(v),
        '"auto", a count of rows or a share in (0, 1]',
    ),
    "contamination": (lambda v: _is_auto(v) or _is_share(v, 0.5), '"auto" or a share in (0, 0.5]'),
    "max_features": (
        lambda v: _is_whole(v, 1) or _is_share(v),
        "a count of features or a share in (0, 1]",
    ),
    "bootstrap": _FLAG,
    "n_jobs": (lambda v: v is None or (_is_whole(v) and v != 0), "None or a whole number but 0"),
    "random_state": (
        lambda v: (
            v is None
            or _is_whole(v, 0)
            or isinstance(v, np.random.RandomState | np.random.Generator)
        ),
        "None, a whole number from 0 up, or a numpy RandomState or Generator",
    ),
    "warm_start": _FLAG,
}
