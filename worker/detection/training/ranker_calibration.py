"""Calibrating a ranker, so that it flags the promised share of genuine events from the start."""

import math

import numpy as np

from worker.arrays import Bools, Floats
from worker.detection.scoring.ranker import Booster, Ranker
from worker.detection.training.examples import Examples, recency
from worker.native.splitmix import uniform_hash
from worker.times import WEEK

HELD_OUT_SHARE = 0.25
_LEAST_EVENTS = 100_000
_LEAST_WEEK = 2000
_PRIOR_ALERTS = 5
_MOST_SHIFT = math.log10(3)


def is_held_out(examples: Examples) -> Bools:
    """Mark the genuine rows that are kept for calibration, and that no ranker trains on."""
    return (uniform_hash(examples.rows.meta["id"], seed=-1) < HELD_OUT_SHARE) & ~examples.fraud


def calibrate(booster: Booster, examples: Examples, threshold: float) -> Ranker:
    """Calibrate on the genuine events of the last week, or of longer if those are few."""
    is_young = (examples.known == 0) & ~examples.fraud
    events = examples.events * np.where(is_young, 1.0, is_held_out(examples) / HELD_OUT_SHARE)
    by_age = np.argsort(examples.age_s)
    enough = np.searchsorted(np.cumsum(events[by_age])[:-1], _LEAST_EVENTS)
    chosen = (events > 0) & (examples.age_s <= np.maximum(examples.age_s[by_age[enough]], WEEK))
    recent, events = examples.take(chosen), events[chosen]
    log_odds = booster.log_odds(recent.rows)
    unreported = _unreported(recent, log_odds, events, examples.fraud_share)
    genuine = uniform_hash(recent.rows.meta["id"], seed=-2) >= unreported
    # An attack that the forest sees too must not raise the threshold while it waits for labels.
    genuine &= (recent.known == 1) | (recent.rows.meta["unaided_risk"] < threshold + 1)
    # The last week weighs at least half, so that a change in traffic counts at once.
    if (is_old := recent.age_s > WEEK).any():
        events[is_old] *= min(1, max(events[~is_old].sum(), _LEAST_WEEK) / events[is_old].sum())
    ranker = Ranker.calibrated(booster, log_odds[genuine], events[genuine])
    return ranker.shifted(_past_error(examples, threshold), threshold)


def _unreported(recent: Examples, log_odds: Floats, events: Floats, fraud_share: float) -> Floats:
    """Return the probability that each event is a fraud that nobody has reported yet.

    Such frauds would raise the threshold. A new ranker may be overconfident, so an event that
    raised no alert gets even odds at most, and all together get the usual share of fraud at most.
    """
    unknown = 1 - recent.known
    odds = np.exp(np.minimum(log_odds, 50)) * unknown
    odds = np.where(recent.rows.meta["flagged"], odds, np.minimum(odds, 1))
    chances: Floats = odds / (1 + odds)
    return chances * min(
        1.0, fraud_share * float(events @ unknown) / max(float(events @ chances), 1e-9)
    )


def _past_error(examples: Examples, threshold: float) -> float:
    """Return log10 of the false alerts that rankers have raised, as a multiple of those that their
    calibrations, before any shift, gave reason to expect. Only alerts of known outcome count.
    """
    meta = examples.rows.meta
    counted = ~examples.fraud & (meta["risk"] != meta["unaided_risk"])
    events = examples.events * recency(examples.age_s) * counted
    found = (events * examples.known)[meta["risk"] >= threshold]
    reviewed = examples.reviewed[meta["flagged"]].sum() / max(meta["flagged"].sum(), 1)
    known_if_flagged = examples.reported + (1 - examples.reported) * reviewed
    expected = (events * known_if_flagged) @ 10.0 ** -(threshold + meta["risk_shift"])
    prior = _PRIOR_ALERTS * max(found.sum() / max(np.count_nonzero(found), 1), 1)
    error = math.log10((found.sum() + prior) / (expected + prior))
    return min(max(error, -_MOST_SHIFT), _MOST_SHIFT)
