"""Decides which events are flagged: by the threshold, and by the rules."""

import math
from typing import NamedTuple

from worker.arrays import Bools
from worker.detection.alerting.rules import RuleSet
from worker.detection.features.matrix import Rows
from worker.detection.scoring.model import Scores
from worker.events.batch import EventBatch
from worker.settings import Settings


class Decision(NamedTuple):
    """For each event: whether it is flagged or suppressed, and which rules it matches."""

    flagged: Bools
    suppressed: Bools
    rules: Bools


class Policy:
    def __init__(self, settings: Settings) -> None:
        self.rules = RuleSet(settings.alerts.rules, settings.input, {})
        """Those of the settings, until the driver puts in a set with the lists and live rules."""
        self.rules.require_sound()
        self._anomaly_score = settings.alerts.anomaly_score
        self._start = settings.alerts.start.timestamp() if settings.alerts.start else -math.inf

    def decide(self, batch: EventBatch, rows: Rows, scores: Scores, threshold: float) -> Decision:
        """Apply the threshold and the rules. A rule that flags wins over one that suppresses."""
        if self._anomaly_score is None:
            raised = scores.risk >= threshold
        else:
            raised = scores.anomaly_score >= self._anomaly_score
        silent = batch.quiet | (batch.time < self._start)
        matches = self.rules.matches(batch, rows)
        if self.rules:
            forced = self.rules.any_with("flag", matches)
            raised |= forced
            silent |= self.rules.any_with("suppress", matches) & ~forced
        return Decision(raised & ~silent, raised & silent, matches)
