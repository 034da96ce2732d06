"""Drift and surge detection. A refit learns from drift, which lasts, and leaves out surges.

Leaving every flagged row out would lower the threshold at each refit, so whole slices of time are
kept or left out.
"""

from collections.abc import Sequence

import numpy as np

from worker.arrays import Ints
from worker.detection.state.reservoir import SLICES, SLICES_A_DAY
from worker.detection.state.window_counts import ELEVATED_SHARE, Window

NEVER = -(2**62)

_SURGES = ((20, 0.02), (6, 0.1))
"""(count, share) of rare events that make a slice a surge: in busy traffic, and in sparse."""
_PERIODS = np.array([SLICES_A_DAY, 7 * SLICES_A_DAY])
_RUNS = np.array([(-2, -1), (-1, 1), (1, 2)])
"""A surge is a pattern if it is one of three on consecutive days or weeks. Each pair says how many
periods away the other two are, if this one is the last, the middle or the first.
"""
_DRIFT_STEP = 3
_DRIFT_STEPS = 10
"""Drift is measured over the last 30 hours, in ten steps of three, so that it spans a whole day."""
_DRIFTED_TRAFFIC = 0.9
_DRIFT_FACTOR = 1.5
_DRIFT_Z_SCORE = 5.0


def surges(windows: Sequence[Window]) -> Ints:
    """Find the slices in which, over all partitions, far too many events were rare."""
    counts = np.concatenate([window.counts for window in windows])
    slices, which = np.unique(counts["slice"], return_inverse=True)
    rare, scored = np.bincount(which, counts["rare"]), np.bincount(which, counts["judged"])
    tests = [(rare >= rows) & (rare > share * scored) for rows, share in _SURGES]
    surging: Ints = slices[np.any(tests, axis=0)]
    return surging


def held_slices(windows: Sequence[Window], since: int) -> Ints:
    """Find the surges to leave out of a sample that starts at slice `since`.

    A surge that comes on three days or three weeks in a row is a pattern, and stays in.
    Nothing is left out if that would drop most of the slices, or most of the ordinary events.
    After wrong timestamps the clock can stand still, which puts days of traffic in one slice.
    """
    surging = surges(windows)
    others = surging[:, None, None, None] + _PERIODS[:, None, None] * _RUNS
    found = np.isin(others, surging[:, None] + [-1, 0, 1])
    recurs = np.any(np.all(found, axis=3), axis=(1, 2))
    held: Ints = surging[~recurs & (surging >= since)]
    counts = np.concatenate([window.counts for window in windows])
    counts = counts[counts["slice"] >= since]
    ordinary, is_held = counts["events"] - counts["rare"], np.isin(counts["slice"], held)
    is_brief = 2 * len(held) <= len(np.unique(counts["slice"]))
    return held if is_brief and ordinary[is_held].sum() <= ordinary[~is_held].sum() else held[:0]


def has_drifted(windows: Sequence[Window], changed_at: int) -> bool:
    """Detect drift: too many events with elevated risk throughout the last day.

    `changed_at` is the slice at which drift was last detected. Profiles go on settling after that,
    so for a window's length, too few elevated events count as drift too.
    """
    elevated, expected = np.zeros(_DRIFT_STEPS), np.zeros(_DRIFT_STEPS)
    for window in windows:
        counts = window.counts[window.counts["slice"] > changed_at]
        step = (window.now - counts["slice"]) // _DRIFT_STEP
        elevated += np.bincount(step, counts["elevated"], _DRIFT_STEPS)[:_DRIFT_STEPS]
        expected += np.bincount(step, counts["calm"], _DRIFT_STEPS)[:_DRIFT_STEPS] * ELEVATED_SHARE
    total = expected.sum()
    if np.count_nonzero(expected) < 3 or not expected[-3:].any():
        return False
    if abs(elevated.sum() - total) < _DRIFT_Z_SCORE * np.sqrt(total):
        return False
    # Steps are weighted by their traffic, since nights are unusual anyway.
    raised = expected[elevated > expected * _DRIFT_FACTOR].sum()
    lowered = expected[elevated < expected / _DRIFT_FACTOR].sum()
    settling = max(window.now for window in windows) - changed_at < SLICES
    return bool(max(raised, lowered * settling) >= _DRIFTED_TRAFFIC * total)
