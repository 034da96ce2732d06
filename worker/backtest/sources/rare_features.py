"""Drop the custom features that are too rare for a partition to store.

A backtest holds and sorts many more events at once than a worker does, and a feature that one event
has takes a column for all of them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from worker.backtest.sources.chunk import Chunk
from worker.detection.state.kept_features import KeptFeatures
from worker.settings import Settings


def without_rare_features(chunks: Iterable[Chunk], settings: Settings) -> Iterator[Chunk]:
    """Drop rare features from each chunk, except those in the settings or in a rule."""
    tested = (name for rule in settings.alerts.rules for name in rule.when)
    always = {*(settings.input.features or ()), *(it.removeprefix("features.") for it in tested)}
    kept = KeptFeatures()
    for chunk in chunks:
        events, custom = chunk.events, chunk.events.feature_names
        if not always.issuperset(custom):
            kept.observe(custom, events.features)
        wanted = always.union(kept.names)
        if (names := tuple(name for name in custom if name in wanted)) != custom:
            features = events.features.compress([name in wanted for name in custom], axis=1)
            chunk = replace(chunk, events=replace(events, features=features, feature_names=names))
        yield chunk
