"""Whether a ranker deserves to be live, judged on labels later than those it learned from."""

import math
from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Bools, Floats
from worker.detection.features.matrix import Rows, joined
from worker.detection.scoring.calibration import above
from worker.detection.scoring.ranker import Booster

_NOISE = 1.0
"""A live ranker may trail by this much over the root of the frauds, which is mere chance."""
_LEAST_CLEARED = 10
_DEVIATIONS_TO_ENTER = 2.5
_DEVIATIONS_TO_STAY = -1.0
_LEAST_AREA = 0.7


class Verdict(NamedTuple):
    passed: bool
    reason: str
    random_labels: bool = False


class Lessons(NamedTuple):
    """What a ranker learns from, and is judged on."""

    examples: Rows
    background: Rows
    """Presumed ordinary, for training."""
    ordinary: Rows
    """Presumed ordinary, never trained on."""

    def teach(self, examples: Rows, seed: int) -> Booster:
        # Cleared events are the top of ordinary traffic, so training on these would hide that top.
        unseen = ~np.isin(examples.meta["id"], self.ordinary.meta["id"])
        return Booster.fit(joined([examples.take(unseen), self.background]), seed)


def examine(lessons: Lessons, is_live: bool, seed: int) -> Verdict:
    """Train on the earlier half of the frauds, and compare with the forest on the later half."""
    examples = lessons.examples
    is_later = examples.meta["time"] > np.median(examples.meta["time"][examples.meta["fraud"]])
    later = examples.take(is_later)
    fraud = later.meta["fraud"]
    if not fraud.any():
        return Verdict(False, "the confirmed frauds all have one time, so none can be held out")
    booster = lessons.teach(examples.take(~is_later), seed)
    ranker = _Marks.of(booster.log_odds(later), fraud, booster.log_odds(lessons.ordinary))
    forest = _Marks.of(_unaided(later), fraud, _unaided(lessons.ordinary))
    return _compare(ranker, forest, int(fraud.sum()), int((~fraud).sum()), is_live)


class _Marks(NamedTuple):
    catch: float
    """Average precision of frauds among ordinary traffic, if one event in 500 were fraud."""
    area: float
    """Under the ROC curve of frauds against cleared events."""

    @classmethod
    def of(cls, labelled: Floats, fraud: Bools, ordinary: Floats) -> Self:
        frauds, cleared = labelled[fraud], np.sort(labelled[~fraud])
        caught = np.arange(1, len(frauds) + 1) / len(frauds) / 500
        false_alerts = np.sort(above(frauds, np.sort(ordinary))) / len(ordinary)
        area = 1 - above(frauds, cleared).mean() / max(len(cleared), 1)
        return cls(float(np.mean(caught / (caught + false_alerts))), float(area))


def _compare(ranker: _Marks, forest: _Marks, frauds: int, cleared: int, is_live: bool) -> Verdict:
    """A live ranker has the benefit of the doubt."""
    reason = f"on {frauds} later frauds the ranker scores {ranker.catch:.2f}"
    reason += f", the forest {forest.catch:.2f}"
    wins = ranker.catch + is_live * _NOISE / math.sqrt(frauds) > forest.catch
    if cleared < _LEAST_CLEARED:
        return Verdict(wins, reason)
    # Verdicts fall on flagged events alone, so a ranker can win by learning what gets flagged.
    chance = math.sqrt((frauds + cleared + 1) / (12 * frauds * cleared))  # By Mann and Whitney.
    needed = 0.5 + chance * (_DEVIATIONS_TO_STAY if is_live else _DEVIATIONS_TO_ENTER)
    if ranker.area < max(needed, _LEAST_AREA - 2 * chance):
        reason = "it tells confirmed from cleared events little better than chance"
        return Verdict(False, reason, random_labels=True)
    # And the forest is flattered by frauds that are known only because it flagged them.
    sorts_better = ranker.area > forest.area + chance and ranker.catch > forest.catch / 2
    reason += f"; against {cleared} cleared events, {ranker.area:.2f} and {forest.area:.2f}"
    return Verdict(wins or sorts_better, reason)


def _unaided(rows: Rows) -> Floats:
    return np.nan_to_num(rows.meta["unaided_risk"].astype(np.float64))
