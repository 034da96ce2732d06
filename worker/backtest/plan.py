"""What a backtest is asked to do."""

from dataclasses import dataclass, field

from worker.backtest.bounds import RunIn
from worker.backtest.feedback import Feedback
from worker.backtest.sources import Source
from worker.backtest.truth import Truth
from worker.detection.model import Model


@dataclass(frozen=True)
class Plan:
    source: Source
    truth: Truth | None = None
    """Labels from elsewhere, which replace any that the events carry."""
    feedback: Feedback = field(default_factory=Feedback)
    run_in: RunIn = field(default_factory=RunIn)
    pinned: Model | None = None
    k: int = 100
    csv: bool = False
