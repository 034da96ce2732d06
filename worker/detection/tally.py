"""Counts of a partition's events in each slice of the window, by how unusual they were."""

from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Bools, Floats32, Records
from worker.compiled import kernel
from worker.detection.reservoir import SLICES, in_window

ELEVATED_SHARE = 0.02
RARE_SHARE = 0.002
_ELEVATED_RISK, _RARE_RISK = -np.log10([ELEVATED_SHARE, RARE_SHARE])

COUNTS = ("events", "judged", "elevated", "rare", "alerts", "cases")
TALLY = np.dtype([("slice", "i8"), *((count, "i8") for count in COUNTS)])


class Window(NamedTuple):
    """The slices of a partition's window that have events, and the slice of its clock."""

    tally: Records
    now: int

    @classmethod
    def of(cls, tally: Records, now: int) -> Self:
        return cls(
            tally.take(np.flatnonzero(in_window(tally["slice"], now) & (tally["events"] > 0))), now
        )

    def events_since(self, since: int) -> int:
        return int(self.tally["events"][self.tally["slice"] >= since].sum())


def new_tally() -> Records:
    """A ring, in which a slice takes the place of the one a window before it."""
    return np.zeros(SLICES, TALLY)


@kernel
def count(tally: Records, notes: Records, event_risk: Floats32, opens_case: Bools) -> None:
    """Elevated events are counted without card memory, which makes them come in clumps."""
    for i in range(len(notes)):
        risk = notes[i]["unaided_risk"]
        counts = tally[notes[i]["slice"] % SLICES]
        if counts["slice"] != notes[i]["slice"]:
            counts["slice"] = notes[i]["slice"]
            counts["events"] = counts["judged"] = counts["elevated"] = 0
            counts["rare"] = counts["alerts"] = counts["cases"] = 0
        counts["events"] += 1
        counts["judged"] += not np.isnan(risk)
        counts["elevated"] += event_risk[i] >= _ELEVATED_RISK
        counts["rare"] += risk >= _RARE_RISK
        counts["alerts"] += notes[i]["flagged"]
        counts["cases"] += opens_case[i]


def resliced(tally: Records, stretch: float) -> Records:
    """The same counts for a window in which each old slice is `stretch` new ones."""
    fresh = new_tally()
    for counts in np.sort(tally[tally["events"] > 0], order="slice"):
        at = int(counts["slice"] * stretch)
        if fresh[at % SLICES]["slice"] != at:
            fresh[at % SLICES] = (at, *(0 for _ in COUNTS))
        for name in COUNTS:
            fresh[at % SLICES][name] += counts[name]
    return fresh
