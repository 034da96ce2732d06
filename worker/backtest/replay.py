"""Drive the detector through history, by event time and on one thread."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from worker.arrays import Floats, Ints, Keys
from worker.backtest.label_delay import Feedback, PendingLabels
from worker.backtest.sources.chunk import Chunk
from worker.detection.detector import Detector
from worker.detection.scoring.model import Model
from worker.detection.scoring.result import BatchResult
from worker.detection.state.label_entries import JOINED, NEW, OUTCOMES, REPEATED
from worker.detection.training.trainer import train
from worker.detection.training.training_data import TrainingData
from worker.settings import Settings


@dataclass(frozen=True, slots=True)
class Step:
    """One scored batch, with the label and the replay's clock for each of `result.events`."""

    result: BatchResult
    labels: Floats
    clock: Floats


@dataclass(frozen=True, slots=True)
class TimedNotice:
    """A notice from the detector or from training, and the replay's time when it came."""

    time: float
    event: str
    fields: Mapping[str, object]


class _Ahead(NamedTuple):
    """The chargebacks that are in the label book, and not yet in the training sample."""

    ids: Keys
    outcomes: Ints
    known_at: Floats


class Replay:
    """One pass over history. How the events are cut into chunks changes no result.

    A label is learned just before the first event at or after the time when it became known.
    But most chargebacks come a span at a time, since a step for each would take most of the time.
    Fraud history has them ahead, and counts each from its own time. A refit has those known by
    then, but they can call for one only at the span's end.
    A pinned model is never replaced.
    """

    def __init__(
        self,
        settings: Settings,
        feedback: Feedback | None = None,
        *,
        partition_count: int = 1,
        pinned: Model | None = None,
    ) -> None:
        self.detector = Detector(settings, partition_count=partition_count)
        self._outcomes: Counter[str] = Counter()
        self._ahead = _Ahead(np.zeros(0, np.uint64), np.zeros(0, np.int64), np.zeros(0))
        self._span_end = self._now = -math.inf
        self.notices: list[TimedNotice] = []
        self.refits = 0
        self._settings = settings
        self._pending = PendingLabels(feedback or Feedback())
        self.label_timings = self._pending.timings
        self._pinned = pinned is not None
        for partition in range(partition_count):
            self.detector.adopt(partition)
        if pinned is not None:
            self.detector.use(pinned)

    @property
    def label_outcomes(self) -> Counter[str]:
        """Count what became of each label that is known by now."""
        known = self._ahead.outcomes[self._ahead.known_at <= self._now]
        return self._outcomes + Counter(OUTCOMES[it] for it in known.tolist())

    def play(self, chunks: Iterable[Chunk]) -> Iterator[Step]:
        for chunk in chunks:
            yield from self.steps(chunk)

    def steps(self, chunk: Chunk) -> Iterator[Step]:
        """Score the next chunk, in batches that end wherever a label may become known."""
        earliest_due = self._pending.earliest_due(chunk)
        start = 0
        while start < len(chunk):
            self._learn(float(chunk.clock[start]))
            until = min(self._pending.next_due, earliest_due[start], self._span_end)
            stop = max(int(chunk.clock.searchsorted(until)), start + 1)
            yield from self._score(chunk.take(slice(start, stop)))
            start, self._now = stop, float(chunk.clock[stop - 1])

    def _learn(self, now: float) -> None:
        if due := self._pending.take_due(now):
            self._outcomes.update(self.detector.add_labels(due))
        if is_new_span := now >= self._span_end:
            self._begin_span(now)
        if due or is_new_span:
            self._refit_if_due(now)

    def _begin_span(self, now: float) -> None:
        """Join the last span's lone chargebacks, and put this one's in the label book."""
        detector, pending = self.detector, self._pending
        self._join_known(now)
        if overdue := pending.take_lone(now):
            self._outcomes.update(detector.add_labels(overdue))
        self._span_end = pending.span_end(now)
        coming = pending.take_lone(self._span_end)
        ids, outcomes = detector.labels.add(coming)
        for state in detector.partitions.values() if coming else ():
            detector.labels.locate(rows := state.find_rows(ids))
            outcomes[(outcomes == NEW) & np.isin(ids, rows.meta["id"])] = JOINED
        self._ahead = _Ahead(ids, outcomes, np.array([it.known_at for it in coming]))

    def _join_known(self, now: float) -> None:
        """Give the training sample those of the span's chargebacks that are known by now."""
        ids, outcomes, known_at = self._ahead
        if count := int(known_at.searchsorted(now, "right")):
            self._outcomes.update(self.detector.join_added(ids[:count], outcomes[:count]))
            self._ahead = _Ahead(ids[count:], outcomes[count:], known_at[count:])

    def _training_data(self, partition: int) -> TrainingData:
        """The book is ahead, but the forest's sample must lose no fraud before it is known."""
        data, (ids, outcomes, _) = self.detector.training_data(partition), self._ahead
        if len(unknown := ids[outcomes != REPEATED]):
            frauds = np.flatnonzero(data.fraud)
            data.fraud[frauds] = ~np.isin(data.reservoir.meta["id"][frauds], unknown)
        return data

    def _score(self, chunk: Chunk) -> Iterator[Step]:
        start = 0
        for piece in self.detector.pieces(chunk.events):
            rows = slice(start, start + len(piece))
            start = rows.stop
            result = self.detector.score(piece)
            kept = np.flatnonzero(result.kept) + rows.start
            labels, clock = chunk.labels[kept], chunk.clock[kept]
            known_at = None if chunk.known_at is None else chunk.known_at[kept]
            scored = Chunk(result.events, labels, clock, known_at)
            self._pending.expect(scored, result.flagged)
            yield Step(result, labels, clock)
            self._refit_if_due(float(chunk.clock[start - 1]))

    def _refit_if_due(self, now: float) -> None:
        detector = self.detector
        notices = detector.take_notices()
        if detector.refit_due():
            model = None
            if not self._pinned:
                self._join_known(now)
                training_data = list(map(self._training_data, detector.partitions))
                training = train(training_data, detector.model, self._settings)
                model, notices = training.model, [*notices, *training.notices]
            if model is None:
                detector.skip_refit()
            else:
                detector.use(model)
                self.refits += 1
        self.notices += [TimedNotice(now, notice.event, notice.fields) for notice in notices]
