"""Streaming card-fraud detection: Kafka in, Isolation Forest, alerts out."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from worker.forest.estimator import IsolationForest

__all__ = ["IsolationForest"]


def __getattr__(name: str) -> object:
    # Importing numba takes longer than `fraud-worker --help` may.
    if name == "IsolationForest":
        from worker.forest.estimator import IsolationForest

        return IsolationForest
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
