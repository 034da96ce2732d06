"""What a running worker says about itself. Any thread may read it."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from prometheus_client import Histogram

from worker.detection.scoring.model import Model
from worker.stream.monitoring.feed_health import FeedHealth
from worker.stream.monitoring.rule_tally import RuleTally

OUTCOMES = ("scored", "warm_up", "repeated", "skipped", "rejected")
"""Each event has exactly one. A record is one event, unless it holds a list of them."""

COUNTS = ("records", *OUTCOMES, "flagged", "suppressed", "cases", "replayed")
STAGES = ("poll", "decode", "detect", "alert", "commit", "snapshot", "wait_for_fit")
_DELAY_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 600)
_SLOW_LOOP_S = 15.0


@dataclass
class Status:
    counts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(COUNTS, 0)))
    """Committed work only. `replayed` records had been committed before, and are counted apart."""
    causes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Skipped and rejected records, by outcome and cause."""
    feedback: Counter[str] = field(default_factory=Counter)
    precision: float | None = None
    """The share of recent verdicts on flagged events that say fraud."""
    rules: RuleTally = field(default_factory=RuleTally)
    feed: FeedHealth = field(default_factory=FeedHealth)
    stage_s: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    lag: dict[int, int] = field(default_factory=dict)
    """Records past the committed offset, for each partition that is assigned or stalled."""
    stalled_s: dict[int, float] = field(default_factory=dict)
    """How long each of those has been behind without a commit."""
    stalls: dict[int, str] = field(default_factory=dict)
    """The cause, for each assigned partition that is stalled."""
    truncations: int = 0
    clocks: dict[int, float] = field(default_factory=dict)
    """Each restored partition's event time, in seconds since the epoch, once it has one."""
    late_events: dict[int, int] = field(default_factory=dict)
    alert_delay_s: Histogram = field(
        default_factory=lambda: Histogram("delay", "", buckets=_DELAY_BUCKETS_S, registry=None)
    )
    """`metrics.py` gives it its public name."""
    unsaved_since: dict[int, float | None] = field(default_factory=dict)
    """For each restored partition, when it got ahead of its snapshot, if it is ahead."""
    model: Model | None = None
    model_stored_at: float | None = None
    pinned: bool = False
    refits: int = 0
    held_back: Counter[str] = field(
        default_factory=lambda: Counter(pinned=0, redis_down=0, feed_broken=0)
    )
    """Refits that were due and not made, by cause."""
    aborts: int = 0
    amended: Counter[str] = field(default_factory=Counter)
    """Committed outputs that were changed to fit their topic, by the change."""
    kafka_up: bool = True
    redis_up: bool = True
    history_shared: bool = True
    """The last exchange of shared history succeeded."""
    entities: int = 0
    commit_fault: str | None = None
    registry_fault: str | None = None
    joined: bool = False
    ready: bool = False
    """It is in the group, and all of its partitions are restored and replayed."""
    started: bool = False
    """The loop has gone round once."""
    last_loop_at: float = field(default_factory=time.monotonic)
    """When the loop last went round, which it also does while the topic is quiet."""

    def loop_age_s(self) -> float:
        return time.monotonic() - self.last_loop_at

    def stall_causes(self) -> list[str]:
        """List what keeps all of the worker's partitions from moving, a sentence for each."""
        causes = [
            None if self.joined else "The worker is not in its consumer group.",
            self.commit_fault,
            self.registry_fault,
            "The worker's loop is held up." if self.loop_age_s() > _SLOW_LOOP_S else None,
        ]
        return list(filter(None, causes))

    def unready_reasons(self) -> list[str]:
        """List why /readyz fails now, a sentence for each reason."""
        causes = [
            None
            if self.ready
            else "It has not joined the group, or not restored all its partitions.",
            None if self.kafka_up else "Kafka doesn't answer.",
            None if self.redis_up else "Redis doesn't answer.",
            self.commit_fault,
            self.registry_fault,
            *(f"Partition {number} is stalled. {cause}" for number, cause in self.stalls.items()),
        ]
        return list(filter(None, causes))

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
