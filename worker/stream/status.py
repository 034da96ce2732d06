"""What a running worker says about itself. Any thread may read it."""

import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from worker.detection.model import Model

OUTCOMES = ("scored", "warm_up", "repeated", "skipped", "rejected")
"""Each event has exactly one. A record is one event, unless it holds a list of them."""

COUNTS = ("records", *OUTCOMES, "flagged", "suppressed", "cases", "replayed")
STAGES = ("poll", "decode", "detect", "alert", "commit", "snapshot", "wait_for_fit")
DELAY_BOUNDS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 600, math.inf)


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
    delay_counts: list[int] = field(default_factory=lambda: [0] * len(DELAY_BOUNDS_S))
    """Alerts by their delay, each under the first of `DELAY_BOUNDS_S` that holds it."""
    delay_sum_s: float = 0.0
    unsaved_since: dict[int, float | None] = field(default_factory=dict)
    """For each restored partition, when it got ahead of its snapshot, if it is ahead."""
    model: Model | None = None
    model_stored_at: float | None = None
    pinned: bool = False
    refits: int = 0
    held_back: Counter[str] = field(default_factory=lambda: Counter(pinned=0, redis_down=0))
    """Refits that were due and not made, by cause."""
    aborts: int = 0
    kafka_up: bool = True
    redis_up: bool = True
    ready: bool = False
    """It is in the group, and all of its partitions are restored and replayed."""
    started: bool = False
    """The loop has gone round once."""
    last_turn: float = field(default_factory=time.monotonic)
    """When the loop last went round, which it also does while the topic is quiet."""

    def turn_age_s(self) -> float:
        return time.monotonic() - self.last_turn

    def hindrances(self) -> list[str]:
        """Why the worker should not be counted on now, a sentence for each cause."""
        checks = {
            "It has not joined the group, or not restored all its partitions.": self.ready,
            "Kafka doesn't answer.": self.kafka_up,
            "Redis doesn't answer.": self.redis_up,
        }
        return [fault for fault, passed in checks.items() if not passed]

    def note_delays(self, delays_s: Iterable[float]) -> None:
        for delay_s in delays_s:
            self.delay_counts[bisect_left(DELAY_BOUNDS_S, delay_s)] += 1
            self.delay_sum_s += delay_s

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
