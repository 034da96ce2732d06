"""Training the ranker: when one is due, its training data, and whether it goes live."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worker.detection.features.matrix import Rows, joined
from worker.detection.scoring.model import Model, Validation
from worker.detection.scoring.ranker import NEEDS_OPENMP, Ranker, can_train
from worker.detection.training.ranker_validation import HoldoutResult, RankerData, holdout_test
from worker.detection.training.training_data import LabelCounts, TrainingData, all_counts
from worker.logs import Notice
from worker.native.splitmix import uniform_hash
from worker.settings import Settings
from worker.times import WEEK

LEAST_FRAUDS = 6
NOT_TRAINED = "ranker_not_trained"
_MOST_FRAUDS = 4000
_MOST_CLEARED = 8000
_MOST_GENUINE = 16_000
_LEAST_GENUINE = 200
_TRAINING_SHARE = 0.4
_GROWTH = 0.1


class RankerUpdate(NamedTuple):
    ranker: Ranker | None
    validation: Validation | None
    notices: list[Notice]


def validation_due(counts: LabelCounts, validation: Validation | None, now: float) -> bool:
    """Whether these partitions have joined enough labels since the last hold-out test."""
    before = validation.label_counts if validation else {}
    frauds, labels = np.sum([(0, 0), *counts.values()], axis=0)
    old_frauds, old_labels = np.sum([(0, 0), *(before.get(key, (0, 0)) for key in counts)], axis=0)
    if validation and labels != old_labels and now - validation.time >= WEEK:
        return True
    more_frauds = frauds - old_frauds >= max(_GROWTH * min(old_frauds, _MOST_FRAUDS), 1)
    more_labels = labels - old_labels >= max(3 * _GROWTH * min(old_labels, _MOST_CLEARED), 20)
    return bool(more_frauds or (validation and more_labels))


def ranker_due(
    training_data: Sequence[TrainingData], previous: Model | None, settings: Settings
) -> bool:
    """Whether it is time to train and validate a new ranker."""
    frauds = sum(np.count_nonzero(part.examples.meta["fraud"]) for part in training_data)
    if previous is not None and not previous.suits(settings) and frauds >= LEAST_FRAUDS:
        return True
    return _labels_call_for_validation(
        training_data, previous.facts.validation if previous else None
    )


def _labels_call_for_validation(
    training_data: Sequence[TrainingData], validation: Validation | None
) -> bool:
    frauds = sum(np.count_nonzero(part.examples.meta["fraud"]) for part in training_data)
    counts = all_counts(part.label_counts for part in training_data)
    # Corrections can take away the frauds that a live ranker rests on.
    corrected = validation is not None and bool(counts.keys() & validation.label_counts.keys())
    now = max(part.time for part in training_data)
    return (frauds >= LEAST_FRAUDS or corrected) and validation_due(counts, validation, now)


def update_ranker(
    training_data: Sequence[TrainingData],
    sample: Rows,
    previous: Model | None,
    due: bool,
    seed: int,
) -> RankerUpdate:
    """Train and validate a ranker if one is `due`, or else recalibrate the live one.

    A ranker finds its features by name, so it goes on serving when the list of them changes.
    """
    live, validation = (previous.ranker, previous.facts.validation) if previous else (None, None)
    if not due and live is None:
        return RankerUpdate(None, validation, [])
    data = _ranker_data(training_data, sample)
    if min(len(data.train_genuine), len(data.holdout_genuine)) < _LEAST_GENUINE:
        return RankerUpdate(live, validation, [])
    live = live and Ranker.calibrated(live.booster, data.holdout_genuine)
    if not due:
        return RankerUpdate(live, validation, [])
    if not can_train():
        # With empty label counts, a worker that has LightGBM still finds a ranker due.
        untried = Validation(max(part.time for part in training_data), {}, NEEDS_OPENMP)
        return RankerUpdate(
            live, validation or untried, [Notice(NOT_TRAINED, {"reason": NEEDS_OPENMP})]
        )
    return _try_ranker(training_data, data, live, validation, seed)


def _try_ranker(
    training_data: Sequence[TrainingData],
    data: RankerData,
    live: Ranker | None,
    validation: Validation | None,
    seed: int,
) -> RankerUpdate:
    """Run the hold-out test, and if it passes, train a ranker on all the labels."""
    frauds = int(np.count_nonzero(data.examples.meta["fraud"]))
    result, ranker = HoldoutResult(False, "too few confirmed frauds"), None
    if frauds >= LEAST_FRAUDS:
        _fill_in_later_features(data.examples, training_data, data.train_genuine)
        result = holdout_test(data, live is not None, seed)
    fields: dict[str, str | int | float] = {"reason": result.reason, "frauds": frauds}
    if result.passed:
        ranker = Ranker.calibrated(data.fit(data.examples, seed), data.holdout_genuine)
    elif live is not None and not _labels_call_for_validation(training_data, validation):
        # Only the features or settings are new, which says nothing against the live ranker.
        return RankerUpdate(live, validation, [Notice("ranker_kept", fields)])
    notice = Notice(_EVENTS[live is not None, result.passed], fields)
    return RankerUpdate(ranker, _next_validation(training_data, validation, result), [notice])


_EVENTS = {
    (False, True): "ranker_live",
    (True, True): "ranker_retrained",
    (True, False): "ranker_stepped_down",
    (False, False): "ranker_held_back",
}


def _next_validation(
    training_data: Sequence[TrainingData], last: Validation | None, result: HoldoutResult
) -> Validation:
    # Another worker's saved training data may be older than the last validation's.
    before = last.label_counts if last else {}
    seen = all_counts(part.label_counts for part in training_data)
    counts = {key: max(now, before.get(key, now)) for key, now in seen.items()}
    return Validation(
        max(part.time for part in training_data), counts, result.reason, result.random_labels
    )


def _ranker_data(training_data: Sequence[TrainingData], sample: Rows) -> RankerData:
    """Choose the latest labelled events, and split the sample into training and hold-out rows."""
    examples = joined([part.examples for part in training_data])
    latest = np.argsort(-examples.meta["time"], kind="stable")
    fraud = examples.meta["fraud"][latest]
    chosen = np.concatenate((latest[fraud][:_MOST_FRAUDS], latest[~fraud][:_MOST_CLEARED]))
    examples = examples.take(chosen).with_custom(sample.custom_names)
    # Rows younger than the usual chargeback may be frauds that nobody has reported yet.
    delays = examples.meta["label_delay_s"]
    times = sample.meta["time"]
    usable = ~np.isnan(sample.meta["unaided_risk"])
    usable &= ~np.isin(sample.meta["id"], examples.meta["id"][examples.meta["fraud"]])
    if delays.any():
        mature_by = max(part.time for part in training_data) - np.median(delays[delays > 0])
        usable &= times <= max(mature_by, np.median(times))
    # A card's events resemble each other, so all of them fall on one side.
    sides = np.where(sample.meta["card"] == 0, sample.meta["id"], sample.meta["card"])
    for_training = uniform_hash(sides, seed=-1) < _TRAINING_SHARE
    unlabelled = ~np.isin(sample.meta["id"], examples.meta["id"])
    train_genuine = np.flatnonzero(usable & for_training & unlabelled)[:_MOST_GENUINE]
    return RankerData(examples, sample.take(train_genuine), sample.take(usable & ~for_training))


def _fill_in_later_features(
    examples: Rows, training_data: Sequence[TrainingData], sample: Rows
) -> None:
    """Impute a user's feature from the sample, in labelled events from before it existed.

    Left missing, it would look like a sign of fraud, since every newer row has a value.
    """
    for column in np.flatnonzero(np.isnan(examples.custom).any(axis=0)):
        name, ordinary = examples.custom_names[column], sample.custom[:, column]
        first = min(
            _first_with(name, it) for it in (examples, *(p.reservoir for p in training_data))
        )
        before, ordinary = examples.meta["time"] < first, ordinary[~np.isnan(ordinary)]
        if len(ordinary):
            examples.custom[before, column] = np.resize(ordinary, np.count_nonzero(before))


def _first_with(feature: str, rows: Rows) -> float:
    """Return the time of the earliest row that has this feature."""
    present = ~np.isnan(rows.matrix((feature,))[:, 0])
    return float(rows.meta["time"][present].min(initial=np.inf))
