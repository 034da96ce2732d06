"""What a backtest is asked to do."""

from dataclasses import dataclass, field

from worker.backtest.label_delay import Feedback
from worker.backtest.sources.events import Source
from worker.backtest.sources.labels import Truth
from worker.backtest.sources.span import RunIn
from worker.detection.scoring.model import Model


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
