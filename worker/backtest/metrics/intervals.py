"""95% intervals from a bootstrap over cards, since one card's events are not independent."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from worker.arrays import Arrays, Floats, Ints, Keys
from worker.native.splitmix import GAMMA
from worker.times import DAY

Interval = list[float] | None

_GROUP_BITS = 8
_GROUPS = 2**_GROUP_BITS
_DRAWS = 1000
_FEWEST_GROUPS = 10
"""With frauds in fewer groups than this, a bootstrap's interval is far too narrow."""
_STEPS_A_RISK = 100
_BANDS = 12 * _STEPS_A_RISK


def groups_of(cards: Keys, clock: Floats) -> Ints:
    """Put each card in one of 256 groups by its hash. An event without a card goes by its day."""
    if not cards.all():
        cards = np.where(cards != 0, cards, np.floor(clock / DAY).astype(np.int64).view(np.uint64))
    return (cards * np.uint64(GAMMA) >> np.uint64(64 - _GROUP_BITS)).view(np.int64)


def sums_by_group(rows: pl.DataFrame, column: str | None = None) -> Floats:
    """Each group's sum of a column, or its number of rows."""
    groups = groups_of(rows["card_key"].to_numpy(), rows["clock"].to_numpy())
    values = rows[column].to_numpy() if column else None
    return np.bincount(groups, values, _GROUPS).astype(np.float64)


class Bootstrap:
    """Draws the groups again with replacement, so the cost doesn't grow with the cards."""

    def __init__(self, frauds: pl.DataFrame) -> None:
        self.unit = "card" if (frauds["card_key"] != 0).any() else "day"
        self.usable = np.count_nonzero(sums_by_group(frauds)) >= _FEWEST_GROUPS
        evenly = np.full(_GROUPS, 1 / _GROUPS)
        self._weights = np.random.default_rng(0).multinomial(_GROUPS, evenly, _DRAWS).astype(float)

    def total(self, sums: Floats) -> Interval:
        """The interval of a sum, given its part in each group."""
        return self._central(self._weights @ sums, 2)

    def share(self, parts: Floats, wholes: Floats) -> Interval:
        with np.errstate(invalid="ignore"):
            return self._central((self._weights @ parts) / (self._weights @ wholes), 4)

    def average_precision(self, events: Iterable[Arrays], exact: float) -> Interval:
        """The spread of average precision on risks in steps of 0.01, put around its exact value."""
        if not self.usable:
            return None
        genuine, frauds = _histograms(events)
        drawn = _average_precision(self._weights @ frauds, self._weights @ genuine)
        whole = _average_precision(frauds.sum(axis=0)[None], genuine.sum(axis=0)[None])
        return self._central((drawn - whole + exact).clip(0, 1), 4)

    def _central(self, draws: Floats, places: int) -> Interval:
        draws = draws[np.isfinite(draws)]
        if not (self.usable and len(draws)):
            return None
        return list(np.quantile(draws, [0.025, 0.975]).round(places).tolist())


def _histograms(events: Iterable[Arrays]) -> tuple[Floats, Floats]:
    """Genuine events and frauds, each as (groups, bands) with the highest risk first."""
    counts = np.zeros(3 * _GROUPS * _BANDS)
    for part in events:
        cells = np.fmin(part["label"], 2).astype(np.int64) * _GROUPS
        cells += groups_of(part["card_key"], part["clock"])
        cells *= _BANDS
        cells += (part["risk"] * _STEPS_A_RISK).clip(0, _BANDS - 1).astype(np.int64)
        np.add.at(counts, cells, 1.0)
    genuine, frauds, _ = counts.reshape(3, _GROUPS, _BANDS)[:, :, ::-1].copy()
    return genuine, frauds


def _average_precision(frauds: Floats, genuine: Floats) -> Floats:
    """Average precision for each row of two histograms."""
    caught = frauds.cumsum(axis=1)
    precision = caught / np.maximum(caught + genuine.cumsum(axis=1), 1)
    with np.errstate(invalid="ignore"):
        mean: Floats = (frauds * precision).sum(axis=1) / caught[:, -1]
    return mean
