"""What the background work says about itself, for the pages to show. Any thread may read it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import structlog

log = structlog.get_logger()


@dataclass
class Health:
    counts: Counter[str] = field(default_factory=Counter)
    """What has been read and sent since the start."""
    faults: dict[str, str] = field(default_factory=dict)
    """A sentence for each job that is failing, by its name."""
    behind: dict[str, bool] = field(default_factory=dict)
    """For each topic, whether its last batch was a full one."""
    model: dict[str, Any] | None = None
    """The serving model's summary, and whether it is pinned."""
    model_fault: str | None = None
    """Why the model is unknown. Analysts can work without Redis, so only the lead is told."""

    def report(self, job: str, fault: str | None) -> None:
        """Note that a job fails, or with None that it works. Only a change is logged."""
        if fault is None and job in self.faults:
            del self.faults[job]
            log.info("review_job_recovered", job=job)
        elif fault is not None:
            if _gist(self.faults.get(job, "")) != _gist(fault):
                log.warning("review_job_failed", job=job, cause=fault)
            self.faults[job] = fault

    def distinct_faults(self) -> list[str]:
        """Each fault once, though several jobs have it."""
        return sorted({_gist(fault): fault for fault in self.faults.copy().values()}.values())


def _gist(fault: str) -> str:
    """A fault without the client's own words in brackets, which differ at each attempt."""
    return fault.partition(" (")[0]
