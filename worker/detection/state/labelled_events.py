"""A partition's labelled events, with their features as they were when they were scored."""

import numpy as np

from worker.arrays import Arrays
from worker.detection.features.matrix import Rows
from worker.detection.state.labels import LabelBook
from worker.detection.state.recent_events import RecentEvents
from worker.detection.training.training_data import LabelCounts
from worker.native.hash_table import ABSENT


class LabelledEvents:
    def __init__(self, capacity: int) -> None:
        self.store = RecentEvents(capacity)
        self.origin = 0
        """The id of the partition's first event: its key in `LabelCounts`."""
        self._frauds = self._labels = 0

    @property
    def counts(self) -> LabelCounts:
        return {self.origin: (self._frauds, self._labels)} if self._labels else {}

    def label(self, rows: Rows, labels: LabelBook, now: float) -> Rows:
        """Store these rows with their labels from the book. Return those with a changed label.

        A first label counts as a change.
        """
        ids = rows.meta["id"].copy()
        fraud, places = labels.confirms(ids), self.store.find(ids)
        known = places != ABSENT
        news = ~known | (self.store.rows.meta["fraud"][places] != fraud)
        self.store.rows.meta["fraud"][places[known]] = fraud[known]
        rows.meta["fraud"] = fraud
        waited_s = np.maximum(now - rows.meta["time"], 0)
        rows.meta["label_delay_s"] = waited_s * labels.from_chargeback(ids)
        self.store.add(rows.take(~known))
        # A correction counts as a fraud either way: it changes what is known of fraud.
        self._frauds += int(np.count_nonzero(news & (fraud | known)))
        self._labels += int(np.count_nonzero(news))
        return rows.take(news)

    def to_arrays(self) -> Arrays:
        counts = np.array([self.origin, self._frauds, self._labels], np.uint64)
        return {"counts": counts, **self.store.to_arrays()}

    def load(self, arrays: Arrays) -> None:
        self.origin, self._frauds, self._labels = arrays["counts"].tolist()
        self.store.add(Rows.from_arrays(arrays))
