"""A partition's labelled events, with their features as they were when they were scored."""

import numpy as np

from worker.arrays import Arrays
from worker.detection.features.matrix import Rows
from worker.detection.state.labels import LabelBook
from worker.detection.state.recent_events import RecentEvents
from worker.detection.training.training_data import LabelCounts
from worker.native.hash_table import ABSENT


class Examples:
    def __init__(self, capacity: int) -> None:
        self.ledger = RecentEvents(capacity)
        self.origin = 0
        self._frauds = self._labels = 0

    @property
    def counts(self) -> LabelCounts:
        return {self.origin: (self._frauds, self._labels)} if self._labels else {}

    def label(self, rows: Rows, labels: LabelBook, now: float) -> Rows:
        """Give these rows the book's labels and keep them. Returns those for which that is news."""
        ids = rows.meta["id"].copy()
        fraud, places = labels.confirms(ids), self.ledger.find(ids)
        known = places != ABSENT
        news = ~known | (self.ledger.rows.meta["fraud"][places] != fraud)
        self.ledger.rows.meta["fraud"][places[known]] = fraud[known]
        rows.meta["fraud"] = fraud
        waited_s = np.maximum(now - rows.meta["time"], 0)
        rows.meta["label_delay_s"] = waited_s * labels.from_chargeback(ids)
        self.ledger.add(rows.take(~known))
        # A correction counts as a fraud either way: it changes what is known of fraud.
        self._frauds += int(np.count_nonzero(news & (fraud | known)))
        self._labels += int(np.count_nonzero(news))
        return rows.take(news)

    def to_arrays(self) -> Arrays:
        counts = np.array([self.origin, self._frauds, self._labels], np.uint64)
        return {"counts": counts, **self.ledger.to_arrays()}

    def load(self, arrays: Arrays) -> None:
        self.origin, self._frauds, self._labels = arrays["counts"].tolist()
        self.ledger.add(Rows.from_arrays(arrays))
