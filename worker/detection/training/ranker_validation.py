"""The hold-out test that a ranker must pass to go live, on labels later than it trained on."""

import math
from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Bools, Floats
from worker.detection.features.matrix import Rows, joined
from worker.detection.scoring.calibration import above
from worker.detection.scoring.ranker import Booster

_NOISE = 1.0
"""A live ranker may trail the forest by this × 1/√frauds, which is sampling noise."""
_LEAST_CLEARED = 10
_DEVIATIONS_TO_ENTER = 2.5
_DEVIATIONS_TO_STAY = -1.0
_LEAST_ROC_AUC = 0.7


class HoldoutResult(NamedTuple):
    passed: bool
    reason: str
    random_labels: bool = False


class RankerData(NamedTuple):
    """The rows that a ranker is trained and validated on."""

    examples: Rows
    """Labelled events."""
    train_genuine: Rows
    """Sampled events that are presumed genuine, for training."""
    holdout_genuine: Rows
    """Sampled events that are presumed genuine, for validation and calibration only."""

    def fit(self, examples: Rows, seed: int) -> Booster:
        """Train a booster on these labelled events and the presumed genuine rows."""
        # Cleared events are the hold-out's highest scores, and training on them would lower those.
        unseen = ~np.isin(examples.meta["id"], self.holdout_genuine.meta["id"])
        return Booster.fit(joined([examples.take(unseen), self.train_genuine]), seed)


def holdout_test(data: RankerData, is_live: bool, seed: int) -> HoldoutResult:
    """Train on the earlier half of the frauds, and compare with the forest on the later half."""
    examples = data.examples
    is_later = examples.meta["time"] > np.median(examples.meta["time"][examples.meta["fraud"]])
    later = examples.take(is_later)
    fraud = later.meta["fraud"]
    if not fraud.any():
        return HoldoutResult(
            False, "the confirmed frauds all have one time, so none can be held out"
        )
    booster = data.fit(examples.take(~is_later), seed)
    ranker = _Metrics.of(booster.log_odds(later), fraud, booster.log_odds(data.holdout_genuine))
    forest = _Metrics.of(_unaided(later), fraud, _unaided(data.holdout_genuine))
    return _compare(ranker, forest, int(fraud.sum()), int((~fraud).sum()), is_live)


class _Metrics(NamedTuple):
    average_precision: float
    """Of frauds among genuine traffic, if one event in 500 were fraud."""
    roc_auc: float
    """Of frauds against cleared events."""

    @classmethod
    def of(cls, labelled: Floats, fraud: Bools, holdout_genuine: Floats) -> Self:
        frauds, cleared = labelled[fraud], np.sort(labelled[~fraud])
        caught = np.arange(1, len(frauds) + 1) / len(frauds) / 500
        false_alerts = np.sort(above(frauds, np.sort(holdout_genuine))) / len(holdout_genuine)
        roc_auc = 1 - above(frauds, cleared).mean() / max(len(cleared), 1)
        return cls(float(np.mean(caught / (caught + false_alerts))), float(roc_auc))


def _compare(
    ranker: _Metrics, forest: _Metrics, frauds: int, cleared: int, is_live: bool
) -> HoldoutResult:
    """Decide whether the ranker passes. The bar is lower for one that is already live."""
    reason = f"on {frauds} later frauds the ranker scores {ranker.average_precision:.2f}"
    reason += f", the forest {forest.average_precision:.2f}"
    allowance = is_live * _NOISE / math.sqrt(frauds)
    wins = ranker.average_precision + allowance > forest.average_precision
    if cleared < _LEAST_CLEARED:
        return HoldoutResult(wins, reason)
    # Verdicts fall on flagged events alone, so a ranker can win by learning what gets flagged.
    # `chance` is the standard error of a random ROC AUC, as in the Mann-Whitney test.
    chance = math.sqrt((frauds + cleared + 1) / (12 * frauds * cleared))
    needed = 0.5 + chance * (_DEVIATIONS_TO_STAY if is_live else _DEVIATIONS_TO_ENTER)
    if ranker.roc_auc < max(needed, _LEAST_ROC_AUC - 2 * chance):
        reason = "it tells confirmed from cleared events little better than chance"
        return HoldoutResult(False, reason, random_labels=True)
    # The forest's precision is inflated by frauds that are known only because it flagged them.
    sorts_better = (
        ranker.roc_auc > forest.roc_auc + chance
        and ranker.average_precision > forest.average_precision / 2
    )
    reason += f"; against {cleared} cleared events, {ranker.roc_auc:.2f} and {forest.roc_auc:.2f}"
    return HoldoutResult(wins or sorts_better, reason)


def _unaided(rows: Rows) -> Floats:
    return np.nan_to_num(rows.meta["unaided_risk"].astype(np.float64))
