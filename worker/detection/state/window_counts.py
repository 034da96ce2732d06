"""Counts of a partition's events in each slice of the window, by how unusual they were."""

from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Bools, Floats, Floats32, Ints, Records
from worker.detection.features.catalog import F
from worker.detection.state.reservoir import SLICES, in_window
from worker.native.jit import short_kernel

ELEVATED_SHARE = 0.02
RARE_SHARE = 0.002
_ELEVATED_RISK, _RARE_RISK = -np.log10([ELEVATED_SHARE, RARE_SHARE])
_CALM_MEMORY = 1.0

COUNTS = ("events", "judged", "calm", "elevated", "rare", "alerts", "cases")
SLICE_COUNTS = np.dtype([("slice", "i8"), *((count, "i8") for count in COUNTS)])


class Window(NamedTuple):
    """The slices of a partition's window that have events, and the slice of its clock."""

    counts: Records
    now: int

    @classmethod
    def of(cls, tally: Records, now: int) -> Self:
        return cls(
            tally.take(np.flatnonzero(in_window(tally["slice"], now) & (tally["events"] > 0))), now
        )

    def events_since(self, since: int) -> int:
        return int(self.counts["events"][self.counts["slice"] >= since].sum())


def new_tally() -> Records:
    """A ring, in which a slice takes the place of the one a window before it."""
    return np.zeros(SLICES, SLICE_COUNTS)


@short_kernel
def slices_at(now: Floats, slice_s: float) -> Ints:
    slices = np.empty(len(now), np.int64)
    for i, time in enumerate(now):  # Division is slow, and the clock seldom moves.
        slices[i] = slices[i - 1] if i and time == now[i - 1] else time // slice_s
    return slices


@short_kernel
def count(tally: Records, meta: Records, built_in: Floats32, opens_case: Bools) -> None:
    """Elevated events tell of a lasting change, so they are counted only on `calm` cards: those
    that an attack has hit look unusual for a day afterwards.
    """
    for i in range(len(meta)):
        if meta[i]["over_limit"]:
            continue
        counts = tally[meta[i]["slice"] % SLICES]
        if counts["slice"] != meta[i]["slice"]:
            counts["slice"] = meta[i]["slice"]
            counts["events"] = counts["judged"] = counts["calm"] = counts["elevated"] = 0
            counts["rare"] = counts["alerts"] = counts["cases"] = 0
        judged = not np.isnan(meta[i]["unaided_risk"])
        calm = judged and not built_in[i, F.card_memory] > _CALM_MEMORY
        counts["events"] += 1
        counts["judged"] += judged
        counts["calm"] += calm
        counts["elevated"] += calm and built_in[i, F.event_risk] >= _ELEVATED_RISK
        counts["rare"] += meta[i]["unaided_risk"] >= _RARE_RISK
        counts["alerts"] += meta[i]["flagged"]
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
