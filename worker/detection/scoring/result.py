"""The result of scoring a batch: its features, scores, flags and cases."""

from dataclasses import dataclass

from worker.arrays import Bools, Floats, Keys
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
        return self.feature_rows.shown_names

    @property
    def rows(self) -> Floats:
        """(events, columns): a new copy of every feature."""
        return self.feature_rows.matrix(self.columns)
