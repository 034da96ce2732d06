"""Whether a ranker may serve: its precision on events later than those that it was trained on."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from worker.arrays import Bools, Floats
from worker.detection.scoring.ranker import Booster
from worker.detection.training.examples import LEAST_FRAUDS, Examples
from worker.detection.training.verdicts import separation

_LEAST_GENUINE = 200
_MARGIN_TO_ENTER = 0.4
_MARGIN_TO_STAY = -2.0
"""Both are average precision × √frauds, since its sampling noise falls with that root."""

Fit = Callable[[Examples], Booster]


class Action(Enum):
    TRAIN = auto()
    WAIT = auto()
    """Train no ranker, and keep the live one if there is one."""
    REFUSE = auto()
    """Serve no ranker."""


class Outcome(NamedTuple):
    action: Action
    reason: str


def validate(examples: Examples, fit: Fit, live_frauds: int | None) -> Outcome:
    """Decide whether to train a ranker. A live one was trained on `live_frauds` frauds."""
    if examples.frauds < LEAST_FRAUDS:
        if examples.unsound_verdicts:
            return Outcome(Action.REFUSE, "the verdicts seem to be random or reversed")
        return Outcome(Action.WAIT, "too few confirmed frauds")
    if np.count_nonzero(~examples.fraud & (examples.known > 0)) < _LEAST_GENUINE:
        return Outcome(Action.WAIT, "too few events are older than the chargebacks")
    if live_frauds is None or examples.unsound_verdicts:
        return _holdout_test(examples, fit, Action.REFUSE)
    record = _record_test(examples)
    # As when the live ranker was imported: a successor with fewer labels must beat it.
    if record.action is Action.TRAIN and 2 * examples.frauds < live_frauds:
        return _holdout_test(examples, fit, Action.WAIT)
    return record


def average_precision(examples: Examples, scores: Floats) -> float:
    """Compute average precision, counting each row as the events that it stands for."""
    _, rank = np.unique(-scores, return_inverse=True)
    weights = examples.weights
    frauds, events = np.bincount(rank, weights * examples.fraud), np.bincount(rank, weights)
    precision = np.cumsum(frauds) / np.maximum(np.cumsum(events), 1e-9)
    return float(frauds @ precision / frauds.sum())


def _holdout_test(examples: Examples, fit: Fit, failure: Action) -> Outcome:
    """Train on the earlier half of the frauds, and compete with the risks that the later had."""
    is_later = _is_later(examples)
    earlier, later = examples.take(~is_later), examples.take(is_later)
    if not 0 < earlier.fraud_share < 1:
        return Outcome(failure, "the confirmed frauds are too close in time to hold any out")
    if not examples.has_chargebacks and _may_be_reversed(examples):
        return Outcome(failure, "most of the weaker alerts are confirmed, as if in reverse")
    log_odds = fit(earlier).log_odds(later.rows)
    # Verdicts fall on alerts alone, so a ranker could win by learning only what gets flagged.
    roc_auc, error = separation(log_odds[later.reviewed], later.fraud[later.reviewed])
    if not examples.has_chargebacks and roc_auc < 0.5 + error < math.inf:
        return Outcome(failure, "it tells confirmed from cleared alerts little better than chance")
    serving = later.rows.meta["risk"]
    wins, reason = _compare(later, log_odds, serving, "the serving model", _MARGIN_TO_ENTER)
    return Outcome(Action.TRAIN if wins else failure, reason)


def _record_test(examples: Examples) -> Outcome:
    """Compare the live ranker with the forest, by the risks that each gave to the later events.

    Those were scored before their labels were known, so this is a hold-out test too.
    """
    later = examples.without_features().take(_is_later(examples))
    meta = later.rows.meta
    wins, reason = _compare(
        later, meta["risk"], meta["unaided_risk"], "the forest", _MARGIN_TO_STAY
    )
    return Outcome(Action.TRAIN if wins else Action.REFUSE, reason)


def _is_later(examples: Examples) -> Bools:
    return examples.age_s <= float(np.median(examples.age_s[examples.fraud]))


def _may_be_reversed(examples: Examples) -> bool:
    """Whether most of the weaker half of the reviewed alerts is confirmed, and some are cleared.

    Reversed verdicts can be learned as well as true ones, and a live ranker would then be confirmed
    in all that it flags. But a forest's weaker alerts are mostly genuine.
    """
    reviewed = examples.without_features().take(examples.reviewed)
    risk, confirmed = reviewed.rows.meta["risk"], reviewed.fraud
    return not confirmed.all() and bool(confirmed[risk <= np.median(risk)].mean() > 0.5)


def _compare(
    later: Examples, ranker: Floats, rival: Floats, name: str, margin: float
) -> tuple[bool, str]:
    ours, theirs = average_precision(later, ranker), average_precision(later, rival)
    reason = f"on {later.frauds} later frauds the ranker scores {ours:.2f}, {name} {theirs:.2f}"
    return ours > theirs + margin / math.sqrt(later.frauds), reason
