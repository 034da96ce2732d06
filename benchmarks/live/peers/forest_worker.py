"""A batch worker around any forest with scikit-learn's interface.

It scores 8,192 events at a time and refits every 100,000, which is less often than our worker. It
leaves out input checks, repeats, transactions, snapshots, reasons, cases, feedback and metrics.
"""

from collections import Counter, deque
from collections.abc import Callable
from itertools import chain
from operator import itemgetter

import numpy as np

from benchmarks.live.peers.features import CardFeatures
from benchmarks.live.peers.job import Job, begin
from benchmarks.live.peers.loop import work

_REFIT_EVERY = 100_000
_KEEP_ONE_IN = 16
_KEPT_BATCHES = 50


class ForestWorker:
    def __init__(self, job: Job, loads: Callable, dumps: Callable, new_forest: Callable) -> None:
        self.counts = Counter[str]()
        self._loads, self._dumps, self._new_forest = loads, dumps, new_forest
        self._describe = itemgetter(*job.features) if job.features else CardFeatures().of
        self._rate = job.alert_rate
        self._sample: deque[np.ndarray] = deque(maxlen=_KEPT_BATCHES)
        self._forest, self._threshold, self._until_refit = None, 0.0, 1000

    def handle(self, messages: list) -> list[tuple[str | None, bytes]]:
        loads = self._loads
        events = [loads(message.value()) for message in messages]
        values = chain.from_iterable(map(self._describe, events))
        rows = np.fromiter(values, np.float32).reshape(len(events), -1)
        alerts = []
        if self._forest is not None:
            scores = -self._forest.score_samples(rows)
            for row in np.flatnonzero(scores > self._threshold).tolist():
                alert = {"event": events[row], "score": float(scores[row])}
                alerts.append((events[row].get("card"), self._dumps(alert)))
        self._learn(rows)
        return alerts

    def _learn(self, rows: np.ndarray) -> None:
        self._sample.append(rows[::_KEEP_ONE_IN].copy())
        self._until_refit -= len(rows)
        if self._until_refit <= 0:
            sample = np.concatenate(self._sample)
            self._forest = self._new_forest().fit(sample)
            self._threshold = np.quantile(-self._forest.score_samples(sample), 1 - self._rate)
            self._until_refit = _REFIT_EVERY
            self.counts["refits"] += 1


def main(loads: Callable, dumps: Callable, new_forest: Callable) -> None:
    job, stop = begin()
    worker = ForestWorker(job, loads, dumps, new_forest)
    work(job, stop, worker.handle, worker.counts)
