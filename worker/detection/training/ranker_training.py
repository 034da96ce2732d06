"""Learning from labels: when to try a ranker, what it learns from, and what becomes of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worker.detection.features.matrix import Rows, joined
from worker.detection.scoring.model import Model, Trial
from worker.detection.scoring.ranker import NEEDS_OPENMP, Ranker, can_train
from worker.detection.training.ranker_validation import Lessons, Verdict, examine
from worker.detection.training.training_data import LabelCounts, TrainingData, all_counts
from worker.logs import Notice
from worker.native.splitmix import uniform_hash
from worker.settings import Settings
from worker.times import WEEK

LEAST_FRAUDS = 6
NOT_TRAINED = "ranker_not_trained"
_MOST_FRAUDS = 4000
_MOST_CLEARED = 8000
_MOST_BACKGROUND = 16_000
_LEAST_BACKGROUND = 200
_TRAINING_SHARE = 0.4
_GROWTH = 0.1


class Learned(NamedTuple):
    ranker: Ranker | None
    trial: Trial | None
    notices: list[Notice]


def trial_due(counts: LabelCounts, trial: Trial | None, now: float) -> bool:
    """Whether these partitions have joined enough labels since the last trial."""
    before = trial.label_counts if trial else {}
    frauds, labels = np.sum([(0, 0), *counts.values()], axis=0)
    old_frauds, old_labels = np.sum([(0, 0), *(before.get(key, (0, 0)) for key in counts)], axis=0)
    if trial and labels != old_labels and now - trial.time >= WEEK:
        return True
    more_frauds = frauds - old_frauds >= max(_GROWTH * min(old_frauds, _MOST_FRAUDS), 1)
    more_labels = labels - old_labels >= max(3 * _GROWTH * min(old_labels, _MOST_CLEARED), 20)
    return bool(more_frauds or (trial and more_labels))


def ranker_due(
    training_data: Sequence[TrainingData], previous: Model | None, settings: Settings
) -> bool:
    """Whether it is time to try a new ranker."""
    frauds = sum(np.count_nonzero(part.examples.meta["fraud"]) for part in training_data)
    if previous is not None and not previous.suits(settings) and frauds >= LEAST_FRAUDS:
        return True
    return _labels_call_for_trial(training_data, previous.facts.trial if previous else None)


def _labels_call_for_trial(training_data: Sequence[TrainingData], trial: Trial | None) -> bool:
    frauds = sum(np.count_nonzero(part.examples.meta["fraud"]) for part in training_data)
    counts = all_counts(part.label_counts for part in training_data)
    # Corrections can take away the frauds that a live ranker rests on.
    corrected = trial is not None and bool(counts.keys() & trial.label_counts.keys())
    now = max(part.time for part in training_data)
    return (frauds >= LEAST_FRAUDS or corrected) and trial_due(counts, trial, now)


def learn(
    training_data: Sequence[TrainingData],
    sample: Rows,
    previous: Model | None,
    due: bool,
    seed: int,
) -> Learned:
    """Try a new ranker if one is `due`. Otherwise calibrate the live one on the new sample.

    A ranker finds its features by name, so it goes on serving when the list of them changes.
    """
    live, trial = (previous.ranker, previous.facts.trial) if previous else (None, None)
    if not due and live is None:
        return Learned(None, trial, [])
    lessons = _lessons(training_data, sample)
    if min(len(lessons.background), len(lessons.ordinary)) < _LEAST_BACKGROUND:
        return Learned(live, trial, [])
    live = live and Ranker.calibrated(live.booster, lessons.ordinary)
    if not due:
        return Learned(live, trial, [])
    if not can_train():
        # No labels count as tried, so a worker that can train still finds the trial due.
        untried = Trial(max(part.time for part in training_data), {}, NEEDS_OPENMP)
        return Learned(live, trial or untried, [Notice(NOT_TRAINED, {"reason": NEEDS_OPENMP})])
    return _try_ranker(training_data, lessons, live, trial, seed)


def _try_ranker(
    training_data: Sequence[TrainingData],
    lessons: Lessons,
    live: Ranker | None,
    trial: Trial | None,
    seed: int,
) -> Learned:
    frauds = int(np.count_nonzero(lessons.examples.meta["fraud"]))
    verdict, ranker = Verdict(False, "too few confirmed frauds"), None
    if frauds >= LEAST_FRAUDS:
        _fill_in_later_features(lessons.examples, training_data, lessons.background)
        verdict = examine(lessons, live is not None, seed)
    fields: dict[str, str | int | float] = {"reason": verdict.reason, "frauds": frauds}
    if verdict.passed:
        ranker = Ranker.calibrated(lessons.teach(lessons.examples, seed), lessons.ordinary)
    elif live is not None and not _labels_call_for_trial(training_data, trial):
        # Only the features or settings are new, which says nothing against the live ranker.
        return Learned(live, trial, [Notice("ranker_kept", fields)])
    notice = Notice(_EVENTS[live is not None, verdict.passed], fields)
    return Learned(ranker, _next_trial(training_data, trial, verdict), [notice])


_EVENTS = {
    (False, True): "ranker_live",
    (True, True): "ranker_retrained",
    (True, False): "ranker_stepped_down",
    (False, False): "ranker_held_back",
}


def _next_trial(
    training_data: Sequence[TrainingData], last: Trial | None, verdict: Verdict
) -> Trial:
    # Another worker's saved evidence may be older than what the last trial saw of it.
    before = last.label_counts if last else {}
    seen = all_counts(part.label_counts for part in training_data)
    counts = {key: max(now, before.get(key, now)) for key, now in seen.items()}
    return Trial(
        max(part.time for part in training_data), counts, verdict.reason, verdict.random_labels
    )


def _lessons(training_data: Sequence[TrainingData], sample: Rows) -> Lessons:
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
    background = np.flatnonzero(usable & for_training & unlabelled)[:_MOST_BACKGROUND]
    return Lessons(examples, sample.take(background), sample.take(usable & ~for_training))


def _fill_in_later_features(
    examples: Rows, training_data: Sequence[TrainingData], sample: Rows
) -> None:
    """Give examples from before a user's feature existed ordinary values of it, as the sample has.

    Left empty, they would teach that fraud lacks the feature, which every new event has.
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
    """The time of the earliest row that has this feature."""
    present = ~np.isnan(rows.matrix((feature,))[:, 0])
    return float(rows.meta["time"][present].min(initial=np.inf))
