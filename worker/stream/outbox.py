"""Work that is done but not committed."""

import time
from collections import Counter
from dataclasses import dataclass, field

from worker.stream.transactions import Output


@dataclass
class Outbox:
    outputs: list[Output] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    causes: Counter[tuple[str, str]] = field(default_factory=Counter)
    arrivals_s: list[float] = field(default_factory=list)
    """The timestamps of the records that raised the alerts."""
    opened: float = field(default_factory=time.monotonic)

    def is_due(self, *, caught_up: bool, commit_s: float) -> bool:
        """Outputs go at once unless there is a backlog. Then commits take a small share of time."""
        age_s = time.monotonic() - self.opened
        if not self.outputs:
            return age_s >= 0.5
        return caught_up or age_s >= min(max(0.1, 50 * commit_s), 0.5)
