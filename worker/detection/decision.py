"""From risk to flags: the threshold, the rules, and the events that are only learned from."""

import math
from typing import NamedTuple

from worker.arrays import Bools
from worker.detection.model import Judgement
from worker.detection.rows import Rows
from worker.detection.rules import Rules
from worker.events.batch import EventBatch
from worker.settings import Settings


class Decision(NamedTuple):
    flagged: Bools
    suppressed: Bools
    rules: Bools


class Policy:
    def __init__(self, settings: Settings) -> None:
        self._rules = Rules(settings)
        self._anomaly_score = settings.alerts.anomaly_score
        self._start = settings.alerts.start.timestamp() if settings.alerts.start else -math.inf

    def decide(
        self, batch: EventBatch, rows: Rows, judgement: Judgement, threshold: float
    ) -> Decision:
        """A rule that flags wins over one that suppresses."""
        if self._anomaly_score is None:
            raised = judgement.risk >= threshold
        else:
            raised = judgement.anomaly_score >= self._anomaly_score
        silent = batch.quiet | (batch.time < self._start)
        matches, flags = self._rules.matches(batch, rows), self._rules.flags
        if len(flags):
            forced = matches[:, flags].any(axis=1)
            raised |= forced
            silent |= matches[:, ~flags].any(axis=1) & ~forced
        return Decision(raised & ~silent, raised & silent, matches)
