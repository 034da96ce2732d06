"""The feedback loop as a replay plays it: which labels become known, and when."""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from worker.arrays import Bools, Floats
from worker.backtest.chunk import Chunk
from worker.detection.labels import Label
from worker.events.batch import EventBatch


@dataclass(frozen=True)
class Feedback:
    """A delay of None switches that kind of label off."""

    verdict_delay_s: float | None = None
    """Analysts reveal the labels of flagged events."""
    chargeback_delay_s: float | None = None
    """Chargebacks reveal frauds, flagged or not."""
    analyst: Callable[[bool], bool] = bool
    """Turns the truth into the verdict. It is called once for each verdict, in replay order."""
    blank_is_genuine: bool = False
    """Whether analysts also judge the events that have no label."""

    @property
    def mode(self) -> str:
        if self.verdict_delay_s is None:
            return "none" if self.chargeback_delay_s is None else "chargebacks"
        return "verdicts" if self.chargeback_delay_s is None else "all"


class PendingLabels:
    """Labels on their way to the detector."""

    def __init__(self, feedback: Feedback) -> None:
        self._feedback = feedback
        self._queue: list[tuple[float, int, Label]] = []
        self._order = itertools.count()

    def horizons(self, chunk: Chunk) -> Floats:
        """For each event, the earliest time at which a label on it or a later one can be known."""
        verdict_s, chargeback_s = self._feedback.verdict_delay_s, self._feedback.chargeback_delay_s
        delay_s = np.full(len(chunk), math.inf)
        if verdict_s is not None:
            delay_s[self._judged(chunk.labels)] = verdict_s
        if chargeback_s is not None:
            np.minimum(delay_s, chargeback_s, out=delay_s, where=chunk.labels == 1)
        return np.minimum.accumulate((chunk.clock + delay_s)[::-1])[::-1]

    @property
    def next_due(self) -> float:
        return self._queue[0][0] if self._queue else math.inf

    def take_due(self, now: float) -> list[Label]:
        due = []
        while self.next_due <= now:
            due.append(heapq.heappop(self._queue)[2])
        return due

    def expect(self, events: EventBatch, labels: Floats, clock: Floats, flagged: Bools) -> None:
        """Queue the labels that these assessed events will earn."""
        verdict_s, chargeback_s = self._feedback.verdict_delay_s, self._feedback.chargeback_delay_s
        if verdict_s is None and chargeback_s is None:
            return
        judged = flagged & self._judged(labels)
        for row in np.flatnonzero(judged | (labels == 1)):
            key, fraud = int(events.id[row]), bool(labels[row] == 1)
            seen_at = float(max(events.time[row], clock[row]))
            if verdict_s is not None and judged[row]:
                self._add(Label(key, self._feedback.analyst(fraud), False, seen_at + verdict_s))
            if chargeback_s is not None and fraud:
                card, merchant = int(events.card[row]), int(events.merchant[row])
                self._add(Label(key, True, True, seen_at + chargeback_s, card, merchant))

    def _judged(self, labels: Floats) -> Bools:
        return ~np.isnan(labels) | self._feedback.blank_is_genuine

    def _add(self, label: Label) -> None:
        heapq.heappush(self._queue, (label.known_at, next(self._order), label))
