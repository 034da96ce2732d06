"""Whether a ranker deserves to be live, judged on labels later than those it learned from."""

from typing import NamedTuple

import numpy as np

from worker.arrays import Floats
from worker.detection.calibration import above
from worker.detection.ranker import Booster
from worker.detection.rows import Rows, joined

_NOISE = 1.0
"""A live ranker may trail by this much over the root of the frauds, which is mere chance."""
_LEAST_CLEARED = 10
_DEVIATIONS_TO_ENTER = 2.5
_LEAST_AREA = 0.75
"""Under the ROC curve of confirmed against cleared events."""

NO_BETTER_THAN_CHANCE = "it tells confirmed from cleared events little better than chance"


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
    # Verdicts fall on flagged events alone, so a ranker can win by learning what gets flagged.
    has_cleared = np.count_nonzero(~fraud) >= _LEAST_CLEARED
    if has_cleared and not _separates(log_odds[fraud], log_odds[~fraud], is_live):
        return Verdict(False, NO_BETTER_THAN_CHANCE)
    ranker = _catch(log_odds[fraud], booster.log_odds(lessons.ordinary))
    forest = _catch(unaided(later)[fraud], unaided(lessons.ordinary))
    reason = (
        f"on {fraud.sum()} later frauds the ranker scores {ranker:.2f}, the forest {forest:.2f}"
    )
    return Verdict(bool(ranker + is_live * _NOISE / np.sqrt(fraud.sum()) > forest), reason)


def unaided(rows: Rows) -> Floats:
    return np.nan_to_num(rows.notes["unaided_risk"].astype(np.float64))


def _catch(frauds: Floats, ordinary: Floats) -> float:
    """Average precision, if fraud were one event in 500."""
    caught = np.arange(1, len(frauds) + 1) / len(frauds) / 500
    false_alerts = np.sort(above(frauds, np.sort(ordinary))) / len(ordinary)
    return float(np.mean(caught / (caught + false_alerts)))


def _separates(frauds: Floats, cleared: Floats, is_live: bool) -> bool:
    """Whether frauds rank above cleared events. A live ranker has the benefit of the doubt."""
    pairs = len(frauds) * len(cleared)
    area = 1 - above(frauds, np.sort(cleared)).sum() / pairs
    chance = np.sqrt((len(frauds) + len(cleared) + 1) / (12 * pairs))  # As Mann and Whitney give.
    if area + 2 * chance < _LEAST_AREA:
        return False
    return bool(area >= 0.5 + (0 if is_live else _DEVIATIONS_TO_ENTER) * chance)
