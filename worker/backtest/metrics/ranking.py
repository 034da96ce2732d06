"""Exact average precision and ROC AUC, in memory proportional to the number of frauds."""

import numpy as np

from worker.arrays import Floats


class Ranking:
    """Counts the events that score above each fraud, or tie with it. Scores hold no NaN.

    Give it the frauds' scores first, then every event's (frauds included) in any order.
    """

    def __init__(self, fraud_scores: Floats) -> None:
        self._order = np.argsort(fraud_scores, kind="stable")
        self._frauds = fraud_scores[self._order]
        self._events = 0
        self._waiting: list[Floats] = []
        self._counted = 0
        self._above = np.zeros(len(fraud_scores), np.int64)
        self._at_or_above = np.zeros(len(fraud_scores), np.int64)

    def add(self, scores: Floats) -> None:
        self._waiting.append(scores)
        self._events += len(scores)
        # `_count` does a search for each fraud, so scores are buffered until there are as many.
        if self._events - self._counted >= len(self._frauds):
            self._count()

    def _count(self) -> None:
        if self._waiting:
            ordered = np.concatenate(self._waiting)
            ordered.sort()
            self._above += len(ordered) - ordered.searchsorted(self._frauds, "right")
            self._at_or_above += len(ordered) - ordered.searchsorted(self._frauds, "left")
            self._waiting, self._counted = [], self._events

    def curve(self) -> tuple[Floats, Floats]:
        """Recall and precision with the threshold at each fraud's score, from the highest down."""
        self._count()
        caught = len(self._frauds) - self._frauds.searchsorted(self._frauds, "left")
        return (caught / len(self._frauds))[::-1], (caught / self._at_or_above)[::-1]

    def average_precision(self) -> float | None:
        return float(self.curve()[1].mean()) if len(self._frauds) else None

    def roc_auc(self) -> float | None:
        frauds = len(self._frauds)
        pairs = frauds * (self._events - frauds)
        if not pairs:
            return None
        self._count()
        # Ties count half. Among themselves, the frauds then make frauds² / 2 of the pairs.
        outranked = (int(self._above.sum()) + int(self._at_or_above.sum()) - frauds**2) / 2
        return 1 - outranked / pairs

    def chances(self, alerts: int) -> Floats:
        """Each fraud's chance of being in the top `alerts` events, if ties are broken at random."""
        self._count()
        chances = np.empty(len(self._frauds))
        tied = self._at_or_above - self._above
        chances[self._order] = np.clip((alerts - self._above) / tied, 0, 1)
        return chances
