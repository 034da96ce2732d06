"""What a refit may learn: not a surge, but a change that lasts.

Leaving every flagged row out would lower the threshold at each refit, so whole slices are judged.
"""

from collections.abc import Sequence

import numpy as np

from worker.arrays import Ints
from worker.detection.state.reservoir import SLICES, SLICES_A_DAY
from worker.detection.state.window_counts import ELEVATED_SHARE, Window

NEVER = -(2**62)

_SURGES = ((20, 0.02), (6, 0.1))
"""Rare events and their share of a slice that make it a surge: in busy traffic, and in thin."""
_PERIODS = np.array([SLICES_A_DAY, 7 * SLICES_A_DAY])
_RUNS = np.array([(-2, -1), (-1, 1), (1, 2)])
"""Where the two others are, in periods, for the last, middle and first of three in a row."""
_SHIFT_STEP = 3
_SHIFT_STEPS = 10
"""Steps of three hours. Ten make sure that a whole day has shifted."""
_SHIFTED_TRAFFIC = 0.9
_SHIFT_FACTOR = 1.5
_SHIFT_DEVIATIONS = 5.0


def surges(windows: Sequence[Window]) -> Ints:
    """The slices in which, over all partitions, far too many events were rare."""
    tally = np.concatenate([window.counts for window in windows])
    slices, which = np.unique(tally["slice"], return_inverse=True)
    rare, judged = np.bincount(which, tally["rare"]), np.bincount(which, tally["judged"])
    tests = [(rare >= rows) & (rare > share * judged) for rows, share in _SURGES]
    surging: Ints = slices[np.any(tests, axis=0)]
    return surging


def held_slices(windows: Sequence[Window], since: int) -> Ints:
    """The surges to leave out of a sample that starts at slice `since`.

    One that comes on three days or three weeks in a row is a pattern, and is learned. So is one
    that has lasted longer than the history that it differs from, or has more ordinary events than
    it: while history stands still after wrong times, days of traffic fall in one slice.
    """
    surging = surges(windows)
    others = surging[:, None, None, None] + _PERIODS[:, None, None] * _RUNS
    found = np.isin(others, surging[:, None] + [-1, 0, 1])
    recurs = np.any(np.all(found, axis=3), axis=(1, 2))
    held: Ints = surging[~recurs & (surging >= since)]
    tally = np.concatenate([window.counts for window in windows])
    tally = tally[tally["slice"] >= since]
    ordinary, is_held = tally["events"] - tally["rare"], np.isin(tally["slice"], held)
    is_brief = 2 * len(held) <= len(np.unique(tally["slice"]))
    return held if is_brief and ordinary[is_held].sum() <= ordinary[~is_held].sum() else held[:0]


def has_shifted(windows: Sequence[Window], changed_at: int) -> bool:
    """Whether too many events were unusual throughout the last day.

    `changed_at` is the slice at which the last such change was learned. Profiles go on settling
    after one, so for a window's length, too few unusual events count as a shift too.
    """
    elevated, expected = np.zeros(_SHIFT_STEPS), np.zeros(_SHIFT_STEPS)
    for window in windows:
        tally = window.counts[window.counts["slice"] > changed_at]
        step = (window.now - tally["slice"]) // _SHIFT_STEP
        elevated += np.bincount(step, tally["elevated"], _SHIFT_STEPS)[:_SHIFT_STEPS]
        expected += np.bincount(step, tally["calm"], _SHIFT_STEPS)[:_SHIFT_STEPS] * ELEVATED_SHARE
    total = expected.sum()
    if np.count_nonzero(expected) < 3 or not expected[-3:].any():
        return False
    if abs(elevated.sum() - total) < _SHIFT_DEVIATIONS * np.sqrt(total):
        return False
    # By traffic, not by hours: nights are unusual anyway.
    raised = expected[elevated > expected * _SHIFT_FACTOR].sum()
    lowered = expected[elevated < expected / _SHIFT_FACTOR].sum()
    settling = max(window.now for window in windows) - changed_at < SLICES
    return bool(max(raised, lowered * settling) >= _SHIFTED_TRAFFIC * total)
