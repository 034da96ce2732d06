"""Drive the detector through history, by event time and on one thread."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from worker.arrays import Floats
from worker.backtest.label_delay import Feedback, PendingLabels
from worker.backtest.sources.chunk import Chunk
from worker.detection.detector import Detector
from worker.detection.scoring.model import Model
from worker.detection.scoring.result import BatchResult
from worker.detection.training.trainer import train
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


class Replay:
    """One pass over history. How the events are cut into chunks changes no result.

    A label is learned just before the first event at or after the time when it became known.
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
        self.label_outcomes: Counter[str] = Counter()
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

    def play(self, chunks: Iterable[Chunk]) -> Iterator[Step]:
        for chunk in chunks:
            yield from self.steps(chunk)

    def steps(self, chunk: Chunk) -> Iterator[Step]:
        """Score the next chunk, in batches that end wherever a label may become known."""
        earliest_due = self._pending.earliest_due(chunk)
        start = 0
        while start < len(chunk):
            self._learn(float(chunk.clock[start]))
            until = min(self._pending.next_due, earliest_due[start])
            stop = max(int(chunk.clock.searchsorted(until)), start + 1)
            yield from self._score(chunk.take(slice(start, stop)))
            start = stop

    def _learn(self, now: float) -> None:
        if due := self._pending.take_due(now):
            self.label_outcomes.update(self.detector.add_labels(due))
            self._refit_if_due(now)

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
                training_data = [
                    detector.training_data(partition) for partition in detector.partitions
                ]
                training = train(training_data, detector.model, self._settings)
                model, notices = training.model, [*notices, *training.notices]
            if model is None:
                detector.skip_refit()
            else:
                detector.use(model)
                self.refits += 1
        self.notices += [TimedNotice(now, notice.event, notice.fields) for notice in notices]
