"""Simulate feedback in a replay: which labels the detector gets, and after what delay."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from worker.arrays import Bools, Floats
from worker.backtest.sources.chunk import Chunk
from worker.detection.state.labels import Label
from worker.times import DAY, HOUR


@dataclass(frozen=True)
class Feedback:
    """Which labels a replay reveals, and when. A delay of None turns that kind of label off."""

    verdict_delay_s: float | None = None
    """Analysts reveal the labels of flagged events."""
    chargeback_delay_s: float | None = None
    """Chargebacks reveal frauds, flagged or not."""
    analyst: Callable[[bool], bool] = bool
    """Maps the true label to the verdict, to simulate mistakes. Called once each, in order."""
    blank_is_genuine: bool = False
    """Whether a flagged event without a label gets the verdict "genuine"."""
    own_verdict_times: bool = False
    """Whether a label's own `known_at`, if it has a usable one, takes the delay's place."""
    own_chargeback_times: bool = False

    @property
    def own_times(self) -> bool:
        return self.own_verdict_times or self.own_chargeback_times

    @property
    def mode(self) -> str:
        if self.verdict_delay_s is None:
            return "none" if self.chargeback_delay_s is None else "chargebacks"
        return "verdicts" if self.chargeback_delay_s is None else "all"


class PendingLabels:
    """A queue of labels, ordered by the time at which each becomes known."""

    def __init__(self, feedback: Feedback) -> None:
        self.timings: Counter[str] = Counter(own=0, missing=0, unusable=0)
        """How many labels had a usable, missing or unusable `known_at`, where one was wanted."""
        self._feedback = feedback
        self._queue: list[tuple[float, int, Label]] = []
        self._lone: list[tuple[float, int, Label]] = []
        self._order = itertools.count()
        self._span_s = (feedback.chargeback_delay_s or 0) // DAY * HOUR

    def earliest_due(self, chunk: Chunk) -> Floats:
        """For each event, the earliest time at which a label on it or a later one can be known."""
        verdicts, chargebacks = self._due(chunk, chunk.clock, self._can_have_verdict(chunk.labels))
        earliest = np.minimum(np.minimum(*verdicts), np.minimum(*chargebacks))
        return np.minimum.accumulate(earliest[::-1])[::-1]

    @property
    def next_due(self) -> float:
        return self._queue[0][0] if self._queue else math.inf

    def take_due(self, now: float) -> list[Label]:
        due = []
        while self.next_due <= now:
            due.append(heapq.heappop(self._queue)[2])
        return due

    def span_end(self, now: float) -> float:
        """When the span of lone chargebacks ends. It is an hour long for each day of delay."""
        return (now // self._span_s + 1) * self._span_s if self._span_s else math.inf

    def take_lone(self, before: float) -> list[Label]:
        """Take the chargebacks that can't change an earlier label's meaning, or any case."""
        due = []
        while self._lone and self._lone[0][0] < before:
            due.append(heapq.heappop(self._lone)[2])
        return due

    def expect(self, chunk: Chunk, flagged: Bools) -> None:
        """Queue the verdicts and chargebacks for events that have just been scored."""
        if self._feedback.mode == "none":
            return
        events, reviewed = chunk.events, flagged & self._can_have_verdict(chunk.labels)
        verdicts, chargebacks = self._due(chunk, np.maximum(events.time, chunk.clock), reviewed)
        for row in np.flatnonzero(np.minimum(verdicts[1], chargebacks[1]) < math.inf):
            key, fraud = int(events.id[row]), bool(chunk.labels[row] == 1)
            parties = int(events.card[row]), int(events.merchant[row])
            labels = []
            for version, says_fraud in enumerate((not fraud, fraud)):
                if (due := float(verdicts[version, row])) < math.inf:
                    labels.append(Label(key, self._feedback.analyst(says_fraud), False, due))
                if (due := float(chargebacks[version, row])) < math.inf:
                    labels.append(Label(key, says_fraud, True, due, *parties))
            self._add(labels, float(chunk.clock[row]))
        self._count_timings(chunk, verdicts[1] < math.inf, chargebacks[1] < math.inf)

    def _due(self, chunk: Chunk, seen_at: Floats, reviewed: Bools) -> tuple[Floats, Floats]:
        """When verdicts and chargebacks are due, each as `_due_times` returns it."""
        feedback, fraud = self._feedback, chunk.labels == 1
        verdicts = _due_times(chunk, seen_at, feedback.verdict_delay_s, feedback.own_verdict_times)
        verdicts[:, ~reviewed] = math.inf
        own = feedback.own_chargeback_times
        chargebacks = _due_times(chunk, seen_at, feedback.chargeback_delay_s, own)
        # No chargeback calls an event genuine, unless it takes back one that called it fraud.
        chargebacks[0, fraud] = math.inf
        chargebacks[1, ~fraud & (chargebacks[0] == math.inf)] = math.inf
        return verdicts, chargebacks

    def _count_timings(self, chunk: Chunk, verdicts: Bools, chargebacks: Bools) -> None:
        if chunk.known_at is None:
            return
        feedback = self._feedback
        rows = verdicts & feedback.own_verdict_times | chargebacks & feedback.own_chargeback_times
        rows &= ~np.isnan(chunk.labels)
        known_at, time = chunk.known_at[rows, 1], chunk.events.time[rows]
        kinds = {
            "own": known_at >= time,
            "missing": np.isnan(known_at),
            "unusable": known_at < time,
        }
        self.timings.update({kind: int(np.count_nonzero(it)) for kind, it in kinds.items()})

    def _can_have_verdict(self, labels: Floats) -> Bools:
        return ~np.isnan(labels) | self._feedback.blank_is_genuine

    def _add(self, labels: list[Label], now: float) -> None:
        """Queue one event's labels. The last is lone if its span begins after all the others."""
        *earlier, last = labels
        others_end = self.span_end(max((it.known_at for it in earlier), default=now))
        is_lone = last.chargeback and all(it.fraud for it in labels) and last.known_at >= others_end
        for label in labels:
            queue = self._lone if is_lone and label is last else self._queue
            heapq.heappush(queue, (label.known_at, next(self._order), label))


def _due_times(chunk: Chunk, seen_at: Floats, delay_s: float | None, own: bool) -> Floats:
    """When each event's labels become known, as an array of shape (2, events). ∞ is never.

    Row 1 is for the final label. Row 0 is for an earlier, opposite label that it overturned.
    A `known_at` before its event is ignored, and the usual delay applies. Revealing that label at
    once would inflate the backtest's results.
    """
    due = np.full((2, len(chunk)), math.inf)
    if delay_s is not None:
        due[1] = seen_at + delay_s
        if own and chunk.known_at is not None:
            stated = chunk.known_at.T
            np.maximum(stated, seen_at, out=due, where=stated >= chunk.events.time)
            np.maximum(due[0], due[1], out=due[1], where=due[0] < math.inf)
    return due
