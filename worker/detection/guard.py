"""What a refit may learn: not a surge, but a change that lasts.

Leaving every flagged row out would lower the threshold at each refit, so whole slices are judged.
"""

from collections.abc import Sequence

import numpy as np

from worker.arrays import Ints
from worker.detection.reservoir import SLICES, SLICES_A_DAY
from worker.detection.tally import ELEVATED_SHARE, Window

NEVER = -(2**62)

_SURGES = ((20, 0.02), (6, 0.1))
"""Rare events and their share of a slice that make it a surge: in busy traffic, and in thin."""
_RECURRENCES = np.array([day * SLICES_A_DAY + off for day in (-7, -1, 1, 7) for off in (-1, 0, 1)])
_SHIFT_STEP = SLICES_A_DAY // 4
_SHIFT_STEPS = 5
"""Quarters of a day that must all be shifted. Five make sure that a whole day was."""
_SHIFT_FACTOR = 1.5
_SHIFT_DEVIATIONS = 5.0


def surges(windows: Sequence[Window]) -> Ints:
    """The slices in which, over all partitions, far too many events were rare."""
    tally = np.concatenate([window.tally for window in windows])
    slices, which = np.unique(tally["slice"], return_inverse=True)
    rare, judged = np.bincount(which, tally["rare"]), np.bincount(which, tally["judged"])
    tests = [(rare >= rows) & (rare > share * judged) for rows, share in _SURGES]
    surging: Ints = slices[np.any(tests, axis=0)]
    return surging


def held_slices(windows: Sequence[Window], since: int) -> Ints:
    """The surges to leave out of a sample that starts at slice `since`.

    One that is also there a day or a week later is a pattern, and is learned. So is one that has
    lasted longer than the history that it differs from.
    """
    surging = surges(windows)
    recurs = np.isin(surging[:, None] + _RECURRENCES, surging).any(axis=1)
    held: Ints = surging[~recurs & (surging >= since)]
    slices = np.unique(np.concatenate([window.tally["slice"] for window in windows]))
    return held if 2 * len(held) <= np.count_nonzero(slices >= since) else held[:0]


def has_shifted(windows: Sequence[Window], changed_at: int) -> bool:
    """Whether too many events were unusual throughout the last day.

    `changed_at` is the slice at which the last such change was learned. Profiles go on settling
    after one, so for a window's length, too few unusual events count as a shift too.
    """
    elevated, expected = np.zeros(_SHIFT_STEPS), np.zeros(_SHIFT_STEPS)
    for window in windows:
        tally = window.tally[window.tally["slice"] > changed_at]
        step = (window.now - tally["slice"]) // _SHIFT_STEP
        elevated += np.bincount(step, tally["elevated"], _SHIFT_STEPS)[:_SHIFT_STEPS]
        expected += np.bincount(step, tally["judged"], _SHIFT_STEPS)[:_SHIFT_STEPS] * ELEVATED_SHARE
    busy = expected > 0
    if np.count_nonzero(busy) < 3 or not busy[-2:].any():
        return False
    if abs(elevated.sum() - expected.sum()) < _SHIFT_DEVIATIONS * np.sqrt(expected.sum()):
        return False
    ratios = elevated[busy] / expected[busy]
    settling = max(window.now for window in windows) - changed_at < SLICES
    return bool(ratios.min() > _SHIFT_FACTOR or (settling and ratios.max() < 1 / _SHIFT_FACTOR))
