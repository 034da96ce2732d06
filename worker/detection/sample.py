"""Merging partitions' reservoirs into the sample that a model is fitted to."""

from collections.abc import Sequence

import numpy as np

from worker.arrays import Bools, Ints
from worker.detection.evidence import Evidence
from worker.detection.features import BY_NAME, FEATURES, Use
from worker.detection.reservoir import SLICES, in_window
from worker.detection.rows import Rows, given_names, joined
from worker.detection.scaling import LEAST_VALUES
from worker.settings import Settings

CALIBRATION_ROWS = 25_600
"""Risk is calibrated on this many rows, however few the trees need."""

_WATCHED = tuple(feature.name for feature in FEATURES if feature.use is Use.WATCHED)
_CALM = np.array([BY_NAME[name].calm for name in _WATCHED])
_LEAST_BURST_ROWS = 3
_RARE_SLICES = 0.1


def sample_size(settings: Settings) -> int:
    return max(settings.forest.pool, CALIBRATION_ROWS)


def draw(
    evidence: Sequence[Evidence], since: int, held: Ints, settings: Settings, trusts_labels: bool
) -> Rows:
    """A uniform sample from slice `since` on, less held slices and known fraud, in random order."""
    cutoff = min(part.cutoff(since) for part in evidence)
    rows = joined([_chosen(part, cutoff, since, held, trusts_labels) for part in evidence])
    if len(evidence) > 1:
        rows = rows.take(np.argsort(rows.notes["priority"])[: sample_size(settings)])
    if (attacks := _in_rare_bursts(rows)).any():
        rows = rows.take(~attacks)
    if settings.input.features is not None:
        rows = rows.with_given(given_names(settings.input.features))
    _fill_in_new_features(rows)
    return rows


def _chosen(part: Evidence, cutoff: float, since: int, held: Ints, trusts_labels: bool) -> Rows:
    notes = part.reservoir.notes
    rows = np.flatnonzero((notes["priority"] < cutoff) & ~(part.fraud & trusts_labels))
    slices = notes["slice"][rows]
    rows = rows[in_window(slices, part.now) & (slices >= since) & ~np.isin(slices, held)]
    return part.reservoir.take(rows[np.argsort(notes["priority"][rows])])


def _in_rare_bursts(rows: Rows) -> Bools:
    """Rows of attacks that came before there was a model to flag them, or that it missed.

    Where bursts are a part of ordinary traffic they turn up in many slices, and are kept.
    """
    bursting = (rows.matrix(_WATCHED) > _CALM).any(axis=1)
    slices, sizes = np.unique(rows.notes["slice"][bursting], return_counts=True)
    attacked = slices[sizes >= _LEAST_BURST_ROWS]
    if not len(attacked) or len(attacked) > _RARE_SLICES * np.count_nonzero(
        np.bincount(rows.notes["slice"] % SLICES)
    ):
        return np.zeros(len(rows), bool)
    left_out: Bools = bursting & np.isin(rows.notes["slice"], attacked)
    return left_out


def _fill_in_new_features(rows: Rows) -> None:
    """Give rows from before a feature existed the values of later rows.

    Left empty they would make every event that has the feature look rare.
    """
    for column in np.flatnonzero(np.isnan(rows.given).any(axis=0)):
        values = rows.given[:, column]
        present = ~np.isnan(values)
        if np.count_nonzero(present) >= LEAST_VALUES:
            before = rows.notes["time"] < rows.notes["time"][present].min()
            values[before & ~present] = np.resize(values[present], np.count_nonzero(before))
