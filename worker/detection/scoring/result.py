"""The result of scoring a batch: its features, scores, flags and cases."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from worker.arrays import Bools, Floats, Ints, Keys
from worker.detection.alerting.rules import RuleSet
from worker.detection.features.matrix import Rows
from worker.detection.scoring.model import Model
from worker.events.batch import EventBatch


@dataclass(frozen=True, slots=True)
class BatchResult:
    """Each array has a value for each of `events`, which is the batch without repeated ids."""

    events: EventBatch
    kept: Bools
    """Over the whole batch: which of its events are in `events`."""
    feature_rows: Rows
    model: Model | None
    threshold: float
    rule_set: RuleSet
    risk: Floats
    """NaN during warm-up, like the two after it."""
    anomaly_score: Floats
    unaided_risk: Floats
    flagged: Bools
    suppressed: Bools
    """Would have been flagged, but for a rule or because the event is only to be learned from."""
    rules: Bools
    """(events, rules): which rules of `rule_set` each event matched."""
    case: Keys
    """0 unless flagged."""
    opens_case: Bools

    @property
    def repeats(self) -> int:
        return len(self.kept) - len(self.events)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.feature_rows.names

    @property
    def rows(self) -> Floats:
        """(events, columns): a new copy of every feature."""
        return self.feature_rows.matrix(self.columns)

    @classmethod
    def merged(cls, batch: EventBatch, parts: Sequence[tuple[Ints, Self]]) -> Self:
        """Merge the results of parts of a batch, each with its indexes there, in batch order."""
        kept = np.zeros(len(batch), bool)
        for where, part in parts:
            kept[where] = part.kept
        events = batch if kept.all() else batch.take(kept)
        numbers, first = kept.cumsum(), parts[0][1]
        rows = Rows.blank(len(events), first.feature_rows.custom_names)
        columns = [np.empty_like(it, shape=(len(events), *it.shape[1:])) for it in first._per_event]
        for where, part in parts:
            places = numbers[where[part.kept]] - 1
            rows = rows.written(places, part.feature_rows)
            for column, values in zip(columns, part._per_event, strict=True):
                column[places] = values
        return cls(events, kept, rows, first.model, first.threshold, first.rule_set, *columns)

    @property
    def _per_event(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)[6:]]
