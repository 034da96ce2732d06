"""Leaving out the features that no partition would store.

A backtest holds and sorts many more events at once than a worker does, and each name in any of
them is a column in all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from worker.backtest.sources.chunk import Chunk
from worker.detection.state.kept_features import KeptFeatures
from worker.settings import Settings


def without_rare_features(chunks: Iterable[Chunk], settings: Settings) -> Iterator[Chunk]:
    """Features that the settings list, or that a rule tests, always stay."""
    tested = (name for rule in settings.alerts.rules for name in rule.when)
    always = {*(settings.input.features or ()), *(it.removeprefix("features.") for it in tested)}
    kept = KeptFeatures()
    for chunk in chunks:
        events, given = chunk.events, chunk.events.feature_names
        if not always.issuperset(given):
            kept.observe(given, events.features)
        wanted = always.union(kept.names)
        if (names := tuple(name for name in given if name in wanted)) != given:
            features = events.features.compress([name in wanted for name in given], axis=1)
            chunk = replace(chunk, events=replace(events, features=features, feature_names=names))
        yield chunk
