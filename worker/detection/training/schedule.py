"""When to refit. It depends on counts of events and on event time alone, never on batch sizes."""

from collections.abc import Collection

import numpy as np

from worker.detection.partition import PartitionState
from worker.detection.scoring.model import Model
from worker.detection.scoring.ranker import can_train
from worker.detection.state.reservoir import SLICES_A_DAY
from worker.detection.state.window_counts import Window
from worker.detection.training import drift
from worker.detection.training.ranker_training import labels_call_for_ranker
from worker.detection.training.training_data import all_counts

WARM_UP_EVENTS = 1000
_SLOW_WARM_UP_EVENTS = 256
"""This many events are enough for a first model once they span a day."""
_LEAST_NEW_EVENTS = 512
_NEW_SHARE = 0.2
"""A refit is due when this share of the window is new since the last one."""
_REVIEWS_A_REFIT = 4
_LONGEST_REVIEW = 32_768
_OVERDUE = 3, 8
"""A refit is overdue after half a day's events, clipped to between 3 and 8 refit intervals.

A young model that served for days would flag profiles merely for maturing.
"""
_STALE_SLICES = 3 * SLICES_A_DAY
_HURRIED_REFITS = 4
_LEAST_EACH_A_REVIEW = 4
"""New events for each partition. A review reads them all."""


class Schedule:
    def __init__(self, slice_s: float) -> None:
        self.due = False
        self.until_review = 1
        self._slice_s = slice_s
        self._new_events = 0
        self.interval = _LEAST_NEW_EVENTS
        self._overdue_at = _OVERDUE[0] * _LEAST_NEW_EVENTS
        self._hurried = 0

    @property
    def overdue(self) -> bool:
        return self.due and self._new_events >= self._overdue_at

    @property
    def _review_gap(self) -> int:
        return min(self.interval // _REVIEWS_A_REFIT, _LONGEST_REVIEW)

    def count(self, events: int) -> bool:
        """Count scored events. True when it is time to call `review`."""
        self._new_events += events
        self.until_review -= events
        return self.until_review <= 0

    def hurry(self) -> None:
        """Refit at each of the next few reviews, until a new feature is well sampled."""
        self._hurried, self.until_review = _HURRIED_REFITS, 1

    def restart(self) -> None:
        self.due, self._new_events, self.until_review = False, 0, self._review_gap
        self._hurried = max(self._hurried - 1, 0)

    def review(
        self,
        states: Collection[PartitionState],
        windows: list[Window],
        model: Model | None,
        share: float,
    ) -> None:
        """Decide whether a refit is due: by new events, by the model's age, or by drift.

        `windows` belong to `states`, which are this `share` of all partitions.
        """
        if model is None:
            self._review_warm_up(states, windows)
            return
        facts = model.facts
        own = sum(window.events_since(facts.changed_at - SLICES_A_DAY) for window in windows)
        # A model from a backtest isn't replaced by one fitted to the first few live events.
        events = max(own - self._new_events, facts.window_events * share)
        self.interval = max(int(_NEW_SHARE * events), _LEAST_NEW_EVENTS)
        least, most = (intervals * self.interval for intervals in _OVERDUE)
        self._overdue_at = min(max(int(facts.events_per_day * share / 2), least), most)
        self.until_review = max(self._review_gap, _LEAST_EACH_A_REVIEW * len(states))
        age_s = max(state.time for state in states) - facts.trained_through
        self.due |= (
            self._new_events >= self.interval - self.until_review // 2
            or (self._hurried > 0 and self._new_events >= self.until_review)
            or (age_s >= _STALE_SLICES * self._slice_s and own >= min(facts.sample_rows, events))
            or drift.has_drifted(windows, facts.changed_at)
        )
        if self.due:
            # A live worker fits in the background, and needs no review until that is overdue.
            self.until_review = max(self.until_review, self._overdue_at - self._new_events)
            self.until_review = min(self.until_review, _LONGEST_REVIEW)

    def review_labels(self, states: Collection[PartitionState], model: Model | None) -> None:
        """Make a refit due if enough labels have come for a new ranker."""
        counts = all_counts(state.label_counts for state in states)
        if model is not None and counts:
            now = max(state.time for state in states)
            # Without LightGBM a refit would stay due for ever, and keep delaying other workers'.
            self.due |= labels_call_for_ranker(counts, model, now) and can_train()

    def _review_warm_up(self, states: Collection[PartitionState], windows: list[Window]) -> None:
        events = sum(state.events for state in states)
        spans = [np.ptp(window.counts["slice"]) for window in windows if len(window.counts)]
        is_slow = events >= _SLOW_WARM_UP_EVENTS and max(spans, default=0) >= SLICES_A_DAY
        self.due |= bool(is_slow) or events >= WARM_UP_EVENTS
        self.until_review = min(WARM_UP_EVENTS - events, 64) if events < WARM_UP_EVENTS else 64
