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
_LONG_RUN_MEMORY = 10.0
"""Four extreme events pass this, which is too few for one card to make a surge."""

COUNTS = ("events", "judged", "calm", "elevated", "rare", "alerts", "cases")
"""Stored names. "judged" counts the events that a model scored."""
SLICE_COUNTS = np.dtype([("slice", "i8"), *((count, "i8") for count in COUNTS)])


class Window(NamedTuple):
    """The slices of a partition's window that have events, and the slice of its clock."""

    counts: Records
    now: int

    @classmethod
    def of(cls, counts: Records, now: int) -> Self:
        is_used = in_window(counts["slice"], now) & (counts["events"] > 0)
        return cls(counts.take(np.flatnonzero(is_used)), now)

    def events_since(self, since: int) -> int:
        return int(self.counts["events"][self.counts["slice"] >= since].sum())


def empty_counts() -> Records:
    """Make a ring of counts, in which a slice replaces the one a window before it."""
    return np.zeros(SLICES, SLICE_COUNTS)


@short_kernel
def slices_at(now: Floats, slice_s: float) -> Ints:
    slices = np.empty(len(now), np.int64)
    for i, time in enumerate(now):  # Division is slow, and the clock seldom moves.
        slices[i] = slices[i - 1] if i and time == now[i - 1] else time // slice_s
    return slices


@short_kernel
def count(
    counts: Records, meta: Records, built_in: Floats32, opens_case: Bools, places: Ints
) -> Ints:
    """Add the scored events at `places` to the counts of their slices.

    Returns the places of the flagged ones. Those marked `over_limit` are not counted.

    Elevated events are the sign of drift. They are counted only on calm cards, those with little
    card memory, since a card that an attack has hit looks unusual for a day afterwards.
    """
    flagged, alerts = np.empty(len(places), np.int64), 0
    for i in places:
        flagged[alerts] = i
        alerts += meta[i]["flagged"]
        if meta[i]["over_limit"]:
            continue
        entry = counts[meta[i]["slice"] % SLICES]
        if entry["slice"] != meta[i]["slice"]:
            entry["slice"] = meta[i]["slice"]
            entry["events"] = entry["judged"] = entry["calm"] = entry["elevated"] = 0
            entry["rare"] = entry["alerts"] = entry["cases"] = 0
        scored = not np.isnan(meta[i]["unaided_risk"])
        calm = scored and not built_in[i, F.card_memory] > _CALM_MEMORY
        is_long_run = built_in[i, F.card_memory] > _LONG_RUN_MEMORY
        entry["events"] += 1
        entry["judged"] += scored
        entry["calm"] += calm
        entry["elevated"] += calm and built_in[i, F.event_risk] >= _ELEVATED_RISK
        entry["rare"] += not is_long_run and meta[i]["unaided_risk"] >= _RARE_RISK
        entry["alerts"] += meta[i]["flagged"]
        entry["cases"] += opens_case[i]
    return flagged[:alerts]


def resliced(counts: Records, stretch: float) -> Records:
    """Convert the counts to a window in which each old slice is `stretch` new ones."""
    fresh = empty_counts()
    for entry in np.sort(counts[counts["events"] > 0], order="slice"):
        at = int(entry["slice"] * stretch)
        if fresh[at % SLICES]["slice"] != at:
            fresh[at % SLICES] = (at, *(0 for _ in COUNTS))
        for name in COUNTS:
            fresh[at % SLICES][name] += entry[name]
    return fresh
