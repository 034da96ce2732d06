"""Whether a ranker deserves to be live, judged on labels later than those it learned from."""

from typing import NamedTuple

import numpy as np

from worker.arrays import Floats
from worker.detection.ranker import Booster
from worker.detection.rows import Rows, joined

_NOISE = 1.0
"""A live ranker may trail by this much over the root of the frauds, which is mere chance."""
_LEAST_CLEARED = 10
_DEVIATIONS_TO_ENTER = 2.5
_DEVIATIONS_TO_STAY = 0.0


class Verdict(NamedTuple):
    passed: bool
    reason: str


class Lessons(NamedTuple):
    """What a ranker learns from, and is judged on."""

    examples: Rows
    background: Rows
    """Presumed ordinary, for training."""
    ordinary: Rows
    """Presumed ordinary, never trained on."""

    def teach(self, examples: Rows, seed: int) -> Booster:
        # Cleared events are the top of ordinary traffic, so training on these would hide that top.
        unseen = ~np.isin(examples.notes["id"], self.ordinary.notes["id"])
        return Booster.fit(joined([examples.take(unseen), self.background]), seed)


def examine(lessons: Lessons, is_live: bool, seed: int) -> Verdict:
    """Train on the earlier half of the frauds, and compare with the forest on the later half."""
    examples = lessons.examples
    is_later = examples.notes["time"] > np.median(examples.notes["time"][examples.notes["fraud"]])
    later = examples.take(is_later)
    fraud = later.notes["fraud"]
    if not fraud.any():
        return Verdict(False, "the confirmed frauds all have one time, so none can be held out")
    booster = lessons.teach(examples.take(~is_later), seed)
    log_odds = booster.log_odds(later)
    ranker = _catch(log_odds[fraud], booster.log_odds(lessons.ordinary))
    forest = _catch(unaided(later)[fraud], unaided(lessons.ordinary))
    scores = (
        f"on {fraud.sum()} later frauds the ranker scores {ranker:.2f}, the forest {forest:.2f}"
    )
    if ranker + is_live * _NOISE / np.sqrt(fraud.sum()) <= forest:
        return Verdict(False, scores)
    # Verdicts fall on flagged events alone, so a ranker can win by learning what gets flagged.
    if np.count_nonzero(~fraud) >= _LEAST_CLEARED:
        needed = _DEVIATIONS_TO_STAY if is_live else _DEVIATIONS_TO_ENTER
        if _separation(log_odds[fraud], log_odds[~fraud]) < needed:
            return Verdict(False, "it tells confirmed from cleared events no better than chance")
    return Verdict(True, scores)


def unaided(rows: Rows) -> Floats:
    return np.nan_to_num(rows.notes["unaided_risk"].astype(np.float64))


def _above(scores: Floats, others: Floats) -> Floats:
    """How many of `others` are above each score, ties counting half."""
    ordered = np.sort(others)
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    above: Floats = len(others) - below / 2
    return above


def _catch(frauds: Floats, ordinary: Floats) -> float:
    """Average precision, if fraud were one event in 500."""
    caught = np.arange(1, len(frauds) + 1) / len(frauds) / 500
    false_alerts = np.sort(_above(frauds, ordinary)) / len(ordinary)
    return float(np.mean(caught / (caught + false_alerts)))


def _separation(frauds: Floats, cleared: Floats) -> float:
    """Standard deviations by which frauds rank above cleared events: the Mann-Whitney test."""
    pairs = len(frauds) * len(cleared)
    deviation = np.sqrt(pairs * (len(frauds) + len(cleared) + 1) / 12)
    return float((pairs / 2 - _above(frauds, cleared).sum()) / deviation)
