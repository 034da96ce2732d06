"""How many events were measured, and over how long."""

from dataclasses import dataclass

import numpy as np

from worker.arrays import Arrays
from worker.detection.units import DAY

_LONGEST_PAUSE_S = 7 * DAY


@dataclass
class Totals:
    events: int = 0
    labelled: int = 0
    suppressed: int = 0
    has_amounts: bool = False
    first: float | None = None
    last: float | None = None
    idle_s: float = 0.0

    def add(self, part: Arrays) -> None:
        """Count the journal's next rows."""
        clock = part["clock"]
        self.events += len(clock)
        self.labelled += int(np.count_nonzero(~np.isnan(part["label"])))
        self.suppressed += int(np.count_nonzero(part["suppressed"]))
        self.has_amounts = self.has_amounts or not np.isnan(part["amount"]).all()
        # One event dated decades off must not dilute the figures per day.
        pauses_s = np.diff(clock, prepend=clock[0] if self.last is None else self.last)
        self.idle_s += float((pauses_s[pauses_s > _LONGEST_PAUSE_S] - _LONGEST_PAUSE_S).sum())
        self.first = float(clock[0]) if self.first is None else self.first
        self.last = float(clock[-1])

    @property
    def days(self) -> float:
        return ((self.last or 0) - (self.first or 0) - self.idle_s) / DAY
