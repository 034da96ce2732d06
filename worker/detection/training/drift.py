"""Drift and surge detection. A refit learns from drift, which lasts, and leaves out surges.

Leaving every flagged row out would lower the threshold at each refit, so whole slices of time are
kept or left out.
"""

from collections.abc import Sequence

import numpy as np

from worker.arrays import Floats, Ints
from worker.detection.state.reservoir import SLICES_A_DAY
from worker.detection.state.window_counts import ELEVATED_SHARE, Window

NEVER = -(2**62)

_SURGES = ((20, 0.02), (6, 0.1))
"""(count, share) of rare events that make a slice a surge: in busy traffic, and in sparse."""
_WEEK = 7 * SLICES_A_DAY
_PERIODS = np.array([SLICES_A_DAY, _WEEK])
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

    A surge that comes on three days or three weeks in a row is a pattern, and stays in. So does
    the first day of a sample that drift has restarted, since that day was the change.
    Nothing is left out if that would drop most of the slices, or most of the ordinary events.
    After wrong timestamps the clock can stand still, which puts days of traffic in one slice.
    """
    surging = surges(windows)
    others = surging[:, None, None, None] + _PERIODS[:, None, None] * _RUNS
    found = np.isin(others, surging[:, None] + [-1, 0, 1])
    recurs = np.any(np.all(found, axis=3), axis=(1, 2))
    held: Ints = surging[~recurs & (surging > since + SLICES_A_DAY)]
    counts = np.concatenate([window.counts for window in windows])
    counts = counts[counts["slice"] >= since]
    ordinary, is_held = counts["events"] - counts["rare"], np.isin(counts["slice"], held)
    is_brief = 2 * len(held) <= len(np.unique(counts["slice"]))
    return held if is_brief and ordinary[is_held].sum() <= ordinary[~is_held].sum() else held[:0]


def has_drifted(windows: Sequence[Window], changed_at: int) -> bool:
    """Detect drift: too many events with elevated risk throughout the last day.

    Only slices after `changed_at`, when drift was last detected, count. If the same hours had too
    many a week earlier, as weekends may, they set what is expected.
    """
    elevated, expected = _elevated(windows, 0, changed_at)
    total = expected.sum()
    if np.count_nonzero(expected) < 3 or not expected[-3:].any():
        return False
    if elevated.sum() - total < _DRIFT_Z_SCORE * np.sqrt(total):
        return False
    earlier, expected_earlier = map(np.sum, _elevated(windows, _WEEK, NEVER))
    rhythm = earlier / expected_earlier if earlier > expected_earlier else 1.0
    # Steps are weighted by their traffic, since nights are unusual anyway.
    raised = expected[elevated > expected * rhythm * _DRIFT_FACTOR].sum()
    return bool(raised >= _DRIFTED_TRAFFIC * total)


def _elevated(windows: Sequence[Window], ago: int, after: int) -> tuple[Floats, Floats]:
    """Count the elevated events, and those expected, in each step back from `ago` slices ago."""
    elevated, calm = np.zeros(_DRIFT_STEPS), np.zeros(_DRIFT_STEPS)
    for window in windows:
        slices, end = window.counts["slice"], window.now - ago
        counts = window.counts[(slices > after) & (slices <= end)]
        step = (end - counts["slice"]) // _DRIFT_STEP
        elevated += np.bincount(step, counts["elevated"], _DRIFT_STEPS)[:_DRIFT_STEPS]
        calm += np.bincount(step, counts["calm"], _DRIFT_STEPS)[:_DRIFT_STEPS]
    return elevated, calm * ELEVATED_SHARE
