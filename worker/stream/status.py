"""What a running worker says about itself. Any thread may read it."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from worker.detection.model import Model

OUTCOMES = ("scored", "warm_up", "repeated", "skipped", "rejected")
"""Each event has exactly one. A record is one event, unless it holds a list of them."""

COUNTS = ("records", *OUTCOMES, "flagged", "suppressed", "cases", "replayed")
STAGES = ("poll", "decode", "detect", "alert", "commit", "snapshot", "wait_for_fit")


@dataclass
class Status:
    counts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(COUNTS, 0)))
    """Committed work only. `replayed` records had been committed before, and are counted apart."""
    causes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Skipped and rejected records, by outcome and cause."""
    feedback: Counter[str] = field(default_factory=Counter)
    precision: float | None = None
    """The share of recent verdicts on flagged events that say fraud."""
    stage_s: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    lag: dict[int, int] = field(default_factory=dict)
    """Records not yet read, for each partition being consumed."""
    saved_at: dict[int, float] = field(default_factory=dict)
    """When each of our partitions was last saved, in seconds since the epoch."""
    model: Model | None = None
    pinned: bool = False
    refits: int = 0
    aborts: int = 0
    redis_up: bool = True
    ready: bool = False
    """It is in the group, and all of its partitions are restored and replayed."""
    last_turn: float = field(default_factory=time.monotonic)
    """When the loop last went round, which it also does while the topic is quiet."""

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.stage_s[stage] += time.perf_counter() - start

    def summary(self) -> dict[str, object]:
        """The fields of a progress line."""
        return {
            **self.counts,
            "causes": {":".join(key): count for key, count in self.causes.items()},
            "feedback": dict(self.feedback),
            "lag": sum(self.lag.values()),
            "model": self.model.name if self.model else None,
            "refits": self.refits,
            "stage_s": {stage: round(spent_s, 2) for stage, spent_s in self.stage_s.items()},
        }
