"""Learning from labels: when to try a ranker, what it learns from, and what becomes of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worker.detection.evidence import Evidence, LabelCounts, all_counts
from worker.detection.gate import Lessons, Verdict, examine
from worker.detection.model import Model, Trial
from worker.detection.notice import Notice
from worker.detection.ranker import Ranker
from worker.detection.reservoir import priorities
from worker.detection.rows import Rows, joined
from worker.detection.units import WEEK
from worker.errors import SetupError

LEAST_FRAUDS = 6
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


def ranker_due(evidence: Sequence[Evidence], previous: Model | None) -> bool:
    """Whether `train` would try a new ranker."""
    frauds = sum(np.count_nonzero(part.examples.notes["fraud"]) for part in evidence)
    counts = all_counts(part.label_counts for part in evidence)
    trial = previous.facts.trial if previous else None
    # Corrections can take away the frauds that a live ranker rests on.
    corrected = trial is not None and bool(counts.keys() & trial.label_counts.keys())
    now = max(part.time for part in evidence)
    return (frauds >= LEAST_FRAUDS or corrected) and trial_due(counts, trial, now)


def learn(
    evidence: Sequence[Evidence], sample: Rows, previous: Model | None, may_train: bool, seed: int
) -> Learned:
    """Try a new ranker if one is due. Otherwise calibrate the live one on the new sample."""
    live, trial = (previous.ranker, previous.facts.trial) if previous else (None, None)
    due = may_train and ranker_due(evidence, previous)
    if not due and live is None:
        return Learned(None, trial, [])
    lessons = _lessons(evidence, sample)
    if min(len(lessons.background), len(lessons.ordinary)) < _LEAST_BACKGROUND:
        return Learned(live, trial, [])
    if live is not None and not due:
        return Learned(Ranker.calibrated(live.booster, lessons.ordinary), trial, [])
    verdict, ranker = _try_ranker(lessons, live is not None, seed), None
    if verdict.passed:
        ranker = Ranker.calibrated(lessons.teach(lessons.examples, seed), lessons.ordinary)
    frauds = int(np.count_nonzero(lessons.examples.notes["fraud"]))
    event = _EVENTS[live is not None, verdict.passed]
    notice = Notice(event, {"reason": verdict.reason, "frauds": frauds})
    return Learned(ranker, _next_trial(evidence, trial, verdict), [notice])


def _try_ranker(lessons: Lessons, is_live: bool, seed: int) -> Verdict:
    if np.count_nonzero(lessons.examples.notes["fraud"]) < LEAST_FRAUDS:
        return Verdict(False, "too few confirmed frauds")
    try:
        return examine(lessons, is_live, seed)
    except SetupError as missing_library:  # The forest can go on without it.
        return Verdict(False, str(missing_library))


_EVENTS = {
    (False, True): "ranker_live",
    (True, True): "ranker_retrained",
    (True, False): "ranker_stepped_down",
    (False, False): "ranker_held_back",
}


def _next_trial(evidence: Sequence[Evidence], last: Trial | None, verdict: Verdict) -> Trial:
    # Another worker's saved evidence may be older than what the last trial saw of it.
    before = last.label_counts if last else {}
    seen = all_counts(part.label_counts for part in evidence)
    counts = {key: max(now, before.get(key, now)) for key, now in seen.items()}
    return Trial(max(part.time for part in evidence), counts, verdict.reason, verdict.random_labels)


def _lessons(evidence: Sequence[Evidence], sample: Rows) -> Lessons:
    examples = joined([part.examples for part in evidence])
    latest = np.argsort(-examples.notes["time"], kind="stable")
    fraud = examples.notes["fraud"][latest]
    chosen = np.concatenate((latest[fraud][:_MOST_FRAUDS], latest[~fraud][:_MOST_CLEARED]))
    examples = examples.take(chosen).with_given(sample.given_names)
    # Rows younger than the usual chargeback may be frauds that nobody has reported yet.
    delays = examples.notes["label_delay_s"]
    times = sample.notes["time"]
    usable = ~np.isnan(sample.notes["unaided_risk"])
    usable &= ~np.isin(sample.notes["id"], examples.notes["id"][examples.notes["fraud"]])
    if delays.any():
        mature_by = max(part.time for part in evidence) - np.median(delays[delays > 0])
        usable &= times <= max(mature_by, np.median(times))
    # A card's events resemble each other, so all of them fall on one side.
    sides = np.where(sample.notes["card"] == 0, sample.notes["id"], sample.notes["card"])
    for_training = priorities(sides, seed=-1) < _TRAINING_SHARE
    unlabelled = ~np.isin(sample.notes["id"], examples.notes["id"])
    background = np.flatnonzero(usable & for_training & unlabelled)[:_MOST_BACKGROUND]
    return Lessons(examples, sample.take(background), sample.take(usable & ~for_training))
