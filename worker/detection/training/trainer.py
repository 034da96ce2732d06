"""Fit the next model. This is a pure function of the training data, so any thread can run it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worker.arrays import Floats
from worker.detection.features.amounts import usual_by_currency
from worker.detection.features.declared import Declared
from worker.detection.feed.distributions import Distributions
from worker.detection.scoring.anomaly import AnomalyModel
from worker.detection.scoring.model import Facts, Model, recipe
from worker.detection.state.reservoir import SLICES, SLICES_A_DAY, in_window
from worker.detection.training import drift
from worker.detection.training.ranker_training import ranker_due, update_ranker
from worker.detection.training.training_data import TrainingData, draw
from worker.logs import Notice
from worker.settings import Settings
from worker.times import DAY, iso_time

LEAST_ROWS = 128
_CURRENCY_ROWS = 4096
_PRIOR_CASES = 10
_THIN_EVENTS_A_DAY = 62
"""The clock ages history by a day at most for 31 events, so slices show no rate much below this."""


class Training(NamedTuple):
    model: Model | None
    """None when there is too little to fit to; a notice says so."""
    notices: list[Notice]


def train(
    training_data: Sequence[TrainingData],
    previous: Model | None,
    settings: Settings,
    *,
    ranker: bool = True,
) -> Training:
    """Fit a model. With `ranker=False`, a live ranker is recalibrated but no new one is trained."""
    training_data = [part for part in training_data if len(part.window.counts)]
    if not training_data:
        return Training(None, [_too_few(0)])
    # A model from other settings may count in slices of another length.
    alike = previous if previous is not None and previous.suits(settings) else None
    changed_at, notices = _last_change(training_data, alike)
    since = changed_at - SLICES_A_DAY
    held = drift.held_slices([part.window for part in training_data], since)
    # Until a ranker has learned from the labels, they may be wrong.
    trusts_labels = bool(previous and previous.ranker)
    sample = draw(training_data, since, held, settings, trusts_labels)
    if len(sample) < LEAST_ROWS:
        return Training(None, [_too_few(len(sample))])
    events = sum(int(part.window.counts["events"].sum()) for part in training_data)
    seed = (settings.seed * 1_000_003 + events) % 2**32
    due = ranker and ranker_due(training_data, previous, settings)
    update = update_ranker(training_data, previous, settings, due, seed)
    facts = Facts(
        recipe=recipe(settings),
        trained_through=max(part.time for part in training_data),
        sample_rows=len(sample),
        window_events=sum(part.window.events_since(since) for part in training_data),
        events_per_day=sum(_events_per_day(part, settings) for part in training_data),
        alerts_per_case=_alerts_per_case(training_data, held.tolist()),
        held_slices=len(held),
        changed_at=changed_at,
        validation=update.validation,
        declared=Declared.of(settings.input),
    )
    anomaly = AnomalyModel.fit(sample, settings.forest, seed)
    currencies = usual_by_currency(sample.head(_CURRENCY_ROWS))
    inputs = Distributions.fit(sample, anomaly.scaling.names[: anomaly.scaling.inputs])
    model = Model(
        anomaly, update.ranker, update.fraud_rates, currencies, facts, distributions=inputs
    )
    return Training(model.with_quota(settings.alerts), notices + update.notices)


def _too_few(rows: int) -> Notice:
    return Notice(
        "refit_waits_for_rows", {"rows": rows, "needed": LEAST_ROWS, "within": "forest.window"}
    )


def _last_change(
    training_data: Sequence[TrainingData], previous: Model | None
) -> tuple[int, list[Notice]]:
    """Return the slice at which drift was last detected, with a notice if that is now."""
    newest = max(training_data, key=lambda part: part.now)
    changed_at = previous.facts.changed_at if previous else drift.NEVER
    if changed_at > newest.now:
        changed_at = drift.NEVER
    if drift.has_drifted([part.window for part in training_data], changed_at):
        return newest.now, [Notice("lasting_change_learned", {"at": iso_time(newest.time)})]
    return changed_at, []


def _events_per_day(part: TrainingData, settings: Settings) -> float:
    """Estimate a partition's rate of events."""
    counts = part.window.counts
    span_s = (np.ptp(counts["slice"]) + 1) * settings.forest.window / SLICES
    events = counts["events"].sum()
    if events * DAY / span_s < _THIN_EVENTS_A_DAY and len(times := _sampled_times(part)):
        # 10 × the median span of a decile, since a leap or a wrong time stretches only one.
        tenths_s = np.diff(np.quantile(times, np.linspace(0, 1, 11)))
        span_s = max(span_s, 10 * np.median(tenths_s))
    elif len(counts) < SLICES_A_DAY / 2 and len(times := _sampled_times(part)):
        # Whole slices are too coarse a measure of a young window.
        span_s = max(np.ptp(np.quantile(times, [0.05, 0.95])) / 0.9, 1.0)
    return float(events * DAY / span_s)


def _sampled_times(part: TrainingData) -> Floats:
    """Return the event times of the sample alone, without the reservoir's spare rows."""
    meta = part.reservoir.meta
    sampled = in_window(meta["slice"], part.now) & (meta["priority"] < part.cutoff(drift.NEVER))
    times: Floats = meta["time"][sampled]
    return times


def _alerts_per_case(training_data: Sequence[TrainingData], held: list[int]) -> float:
    counts = np.concatenate([part.window.counts for part in training_data])
    calm = counts[~np.isin(counts["slice"], held)]
    return float((calm["alerts"].sum() + _PRIOR_CASES) / (calm["cases"].sum() + _PRIOR_CASES))
