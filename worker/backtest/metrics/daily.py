"""Precision@k: the share of fraud among the top k events, or the top k cards, of each day."""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from statistics import fmean

import numpy as np
import polars as pl

from worker.arrays import Arrays, Bools, Floats, Ints, Keys
from worker.times import DAY


def period_starts(clock: Floats, length_s: float) -> Ints:
    """The rows at which `clock` enters a new period. Periods are counted from the epoch."""
    periods = np.floor(clock / length_s)
    return np.append(0, np.flatnonzero(periods[1:] != periods[:-1]) + 1)


def whole_days(parts: Iterable[Arrays]) -> Iterator[Arrays]:
    """Regroup parts that are in `clock` order into one part for each UTC day."""
    pieces = (
        {name: column[start:stop] for name, column in part.items()}
        for part in parts
        if len(part["clock"])
        for start, stop in pairwise([*period_starts(part["clock"], DAY), len(part["clock"])])
    )
    for _, group in groupby(pieces, lambda piece: piece["clock"][0] // DAY):
        day = list(group)
        yield {name: np.concatenate([piece[name] for piece in day]) for name in day[0]}


class DailyTopK:
    """Precision@k and card precision@k of one score. A tie goes to the earlier event."""

    def __init__(self, k: int) -> None:
        self._k = k
        self._event_shares: list[float] = []
        self._card_shares: list[float] = []
        self._caught: set[int] = set()

    def add_day(self, scores: Floats, fraud: Bools, cards: Keys) -> None:
        depth = 2 * self._k
        best = _highest(scores, depth)
        self._event_shares.append(float(fraud[best[: self._k]].mean()))
        if not cards.any():
            return
        while len(checked := self._first_new(cards[best])) < self._k and len(best) < len(scores):
            depth *= 4
            best = _highest(scores, depth)
        if checked:
            found = set(cards[fraud].tolist()).intersection(checked)
            self._card_shares.append(len(found) / len(checked))
            self._caught |= found

    def add_random_day(self, fraud: Bools, cards: Keys) -> None:
        """Add a day with the expected precision of a random choice."""
        self._event_shares.append(float(fraud.mean()))
        if known := pl.Series(cards[cards != 0]).n_unique():
            self._card_shares.append(len(set(cards[fraud].tolist()) - {0}) / known)

    def precision(self) -> float | None:
        return fmean(self._event_shares) if self._event_shares else None

    def card_precision(self) -> float | None:
        return fmean(self._card_shares) if self._card_shares else None

    def _first_new(self, cards: Keys) -> list[int]:
        """The first k distinct cards that no earlier day has caught."""
        distinct = dict.fromkeys(cards.tolist())
        return [card for card in distinct if card and card not in self._caught][: self._k]


def _highest(scores: Floats, count: int) -> Ints:
    """The rows of the highest `count` scores and any ties, from the top down."""
    place = max(len(scores) - count, 0)
    rows = np.flatnonzero(scores >= np.partition(scores, place)[place])
    return rows[np.argsort(-scores[rows], kind="stable")]
