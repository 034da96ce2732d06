"""Compare the detector with its baselines, on the same events and the same number of alerts."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import polars as pl

from worker.arrays import Arrays, Bools, Floats, Keys
from worker.backtest.metrics.daily import DailyTopK, whole_days
from worker.backtest.metrics.ranking import Ranking

Figures = dict[str, float | None]


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def catch_figures(frauds: pl.DataFrame, caught: Floats, alerts: int) -> Figures:
    """Precision, recall and value caught. `caught` is each fraud's chance of being flagged."""
    hits = float(caught.sum())
    return {
        "precision": ratio(hits, alerts),
        "recall": ratio(hits, len(frauds)),
        "fraud_value_caught": _value_share(frauds, caught),
        "false_alerts_per_fraud": ratio(alerts - hits, hits),
    }


def _value_share(frauds: pl.DataFrame, caught: Floats) -> float | None:
    """The share of the frauds' value that is caught.

    Currencies can't be added, so this is the mean of their shares, weighted by their fraud counts.
    """
    value = frauds["amount"].fill_null(0).clip(lower_bound=0).to_numpy()
    _, currency, counts = np.unique(frauds["currency"], return_inverse=True, return_counts=True)
    total, won = np.bincount(currency, value), np.bincount(currency, value * caught)
    valued = total > 0
    return ratio((won[valued] / total[valued] * counts[valued]).sum(), counts[valued].sum())


class Comparison:
    """Ranks labelled events by several scores at once. A missing score ranks last.

    `columns` maps each contender's name to its column in `frauds` and in `labelled`, which holds
    every labelled event in replay order.
    """

    def __init__(
        self,
        columns: Mapping[str, str],
        frauds: pl.DataFrame,
        labelled: Iterable[Arrays],
        k: int,
    ) -> None:
        self.rankings = {
            name: Ranking(_missing_last(frauds[column].to_numpy()))
            for name, column in columns.items()
        }
        self._top_k = {name: DailyTopK(k) for name in (*columns, "random")}
        self._frauds = frauds
        self._events = 0
        with ThreadPoolExecutor(len(self._top_k), "measuring") as threads:
            adding: list[Future[None]] = []
            for day in whole_days(labelled):
                fraud, cards = day["label"] == 1, day["card_key"]
                self._events += len(fraud)
                _wait_for(adding)
                adding = [threads.submit(self._top_k["random"].add_random_day, fraud, cards)]
                for name, column in columns.items():
                    adding.append(threads.submit(self._add, name, day[column], fraud, cards))
            _wait_for(adding)

    def figures(self, name: str, alerts: int) -> Figures:
        """One contender's metrics when its top `alerts` events are flagged."""
        ranking = self.rankings[name]
        return {
            "average_precision": ranking.average_precision(),
            "roc_auc": ranking.roc_auc(),
            **catch_figures(self._frauds, ranking.chances(alerts), alerts),
            **self._daily(name),
        }

    def random(self, alerts: int) -> Figures:
        """The expected metrics of flagging `alerts` events at random."""
        frauds = len(self._frauds)
        return {
            "average_precision": ratio(frauds, self._events) or None,
            "roc_auc": 0.5 if 0 < frauds < self._events else None,
            **catch_figures(self._frauds, np.full(frauds, alerts / max(self._events, 1)), alerts),
            **self._daily("random"),
        }

    def _daily(self, name: str) -> Figures:
        top_k = self._top_k[name]
        return {
            "precision_at_k": top_k.precision(),
            "card_precision_at_k": top_k.card_precision(),
        }

    def _add(self, name: str, values: Floats, fraud: Bools, cards: Keys) -> None:
        scores = _missing_last(values)
        self.rankings[name].add(scores)
        self._top_k[name].add_day(scores, fraud, cards)


def _wait_for(jobs: list[Future[None]]) -> None:
    for job in jobs:
        job.result()


def _missing_last(values: Floats) -> Floats:
    return np.fmax(values, -np.inf)
