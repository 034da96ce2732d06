"""Training the ranker: when one is due, whether it serves, and its calibration."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from worker.detection.scoring.fraud_rates import FraudRates
from worker.detection.scoring.model import Model, Validation
from worker.detection.scoring.ranker import NEEDS_OPENMP, Booster, Ranker, can_train
from worker.detection.state.training_sample import LabelCounts, importance
from worker.detection.training.examples import LEAST_FRAUDS, Examples, draw_examples, recency
from worker.detection.training.ranker_calibration import HELD_OUT_SHARE, calibrate, is_held_out
from worker.detection.training.ranker_validation import Action, validate
from worker.detection.training.training_data import TrainingData, all_counts, in_training_columns
from worker.logs import Notice
from worker.settings import Settings
from worker.times import DAY

NOT_TRAINED = "ranker_not_trained"
_GROWTH = 0.15
_LEAST_CLEARED = 15
_LONGEST_WAIT_S = 4 * DAY
_LEAST_TO_RECALIBRATE = 5000
_EVENTS = {
    (False, Action.TRAIN): "ranker_live",
    (False, Action.WAIT): "ranker_held_back",
    (False, Action.REFUSE): "ranker_held_back",
    (True, Action.TRAIN): "ranker_retrained",
    (True, Action.WAIT): "ranker_kept",
    (True, Action.REFUSE): "ranker_stepped_down",
}
"""The log event, by whether a ranker was live and by the outcome of validation."""


class RankerUpdate(NamedTuple):
    ranker: Ranker | None
    validation: Validation | None
    fraud_rates: FraudRates
    notices: list[Notice]


def labels_call_for_ranker(counts: LabelCounts, model: Model | None, now: float) -> bool:
    """Whether these partitions have joined enough labels since the model's last validation."""
    validation = model.facts.validation if model else None
    before = validation.label_counts if validation else {}
    frauds = labels = old_frauds = old_labels = 0
    for key, (its_frauds, its_labels) in counts.items():
        old = before.get(key, (0, 0))
        frauds, labels = frauds + its_frauds, labels + its_labels
        old_frauds, old_labels = old_frauds + old[0], old_labels + old[1]
    if model is None or validation is None:
        return frauds >= LEAST_FRAUDS
    enough_cleared = 3 * _GROWTH * old_labels
    if model.quota_risk < math.inf:
        # A week's false alerts within days mean that traffic has changed under the ranker.
        enough_cleared = min(enough_cleared, 7 * model.facts.events_per_day / 10**model.quota_risk)
    return (
        frauds - old_frauds >= max(_GROWTH * old_frauds, 1)
        or (labels - frauds) - (old_labels - old_frauds) >= max(enough_cleared, _LEAST_CLEARED)
        or (labels != old_labels and now - validation.time >= _LONGEST_WAIT_S)
    )


def ranker_due(
    training_data: Sequence[TrainingData], previous: Model | None, settings: Settings
) -> bool:
    """Whether it is time to train a new ranker."""
    counts = all_counts(part.label_counts for part in training_data)
    current = previous if previous and previous.suits(settings) else None
    return labels_call_for_ranker(counts, current, max(part.time for part in training_data))


def update_ranker(
    training_data: Sequence[TrainingData],
    previous: Model | None,
    settings: Settings,
    due: bool,
    seed: int,
) -> RankerUpdate:
    """Train a ranker if one is `due`, and calibrate whichever is to serve on the latest traffic.

    A ranker finds its features by name, so it goes on serving when the list of them changes.
    """
    update = RankerUpdate(None, None, FraudRates.none(), [])
    if previous is not None:
        update = RankerUpdate(previous.ranker, previous.facts.validation, previous.fraud_rates, [])
    if not due and update.ranker is None:
        return update
    examples = draw_examples([part.sample for part in training_data], settings.history.horizon)
    examples = replace(examples, rows=in_training_columns(examples.rows, settings))
    booster = update.ranker.booster if update.ranker else None
    if due:
        booster, update = _successor(training_data, examples, update, seed)
    if booster is None or previous is None:
        return update._replace(ranker=None)
    if update.ranker and booster is update.ranker.booster and len(examples) < _LEAST_TO_RECALIBRATE:
        return update
    update.fraud_rates.write_features(examples.rows)
    return update._replace(ranker=calibrate(booster, examples, previous.threshold(settings.alerts)))


def _successor(
    training_data: Sequence[TrainingData], examples: Examples, update: RankerUpdate, seed: int
) -> tuple[Booster | None, RankerUpdate]:
    """Validate, and if that passes, train on all the examples. Returns the booster to serve."""
    live = update.ranker.booster if update.ranker else None
    now = max(part.time for part in training_data)
    last = update.validation or Validation(now, {}, NEEDS_OPENMP)
    if not can_train():
        # With its label counts unchanged, a worker that has LightGBM still finds a ranker due.
        notice = Notice(NOT_TRAINED, {"reason": NEEDS_OPENMP})
        return live, update._replace(validation=last, notices=[notice])
    rates = FraudRates.count(examples.rows, examples.fraud, examples.weights)
    rates.renew_codes(examples.rows)
    fit = partial(_fit, seed=seed)
    outcome = validate(examples, fit, last.frauds if live else None)
    # Another worker's saved training data may be older than the last validation's.
    seen = all_counts(part.label_counts for part in training_data)
    counts = {key: max(count, last.label_counts.get(key, count)) for key, count in seen.items()}
    fields: dict[str, str | int | float] = {"reason": outcome.reason, "frauds": examples.frauds}
    notices = [Notice(_EVENTS[live is not None, outcome.action], fields)]
    if examples.unsound_verdicts:
        notices.append(Notice("verdicts_ignored", {"verdicts": examples.unsound_verdicts}))
    if live and outcome.action is Action.WAIT:
        validation = Validation(now, counts, outcome.reason, last.frauds)
        return live, update._replace(validation=validation, notices=notices)
    trains = outcome.action is Action.TRAIN
    validation = Validation(now, counts, outcome.reason, examples.frauds)
    booster = fit(_for_training(examples)) if trains else None
    return booster, RankerUpdate(update.ranker, validation, rates, notices)


def _for_training(examples: Examples) -> Examples:
    """Leave out the genuine rows that calibration takes, and let the others stand for them."""
    events = np.where(examples.fraud, examples.events, examples.events / (1 - HELD_OUT_SHARE))
    return replace(examples, events=events * ~is_held_out(examples))


def _fit(examples: Examples, seed: int) -> Booster:
    """Train with more weight on recent events, and on risky ones, which compete for the alerts."""
    riskiness = np.sqrt(importance(examples.rows.meta["risk"].astype(np.float64)))
    weights = examples.weights * recency(examples.age_s) * riskiness
    return Booster.fit(examples.rows, examples.fraud, weights, seed)
