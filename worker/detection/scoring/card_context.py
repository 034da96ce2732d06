"""How a card's recent history raises or lowers the risk of its event."""

import math
from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Floats32
from worker.detection.features.card_risk import lift
from worker.detection.features.catalog import F
from worker.detection.features.matrix import Rows
from worker.detection.state.reservoir import SLICES
from worker.native.jit import short_kernel
from worker.times import DAY

NAMES = ("card_memory", "card_events_day")
"""The features behind the columns of `CardContext.parts`."""

_NEW_DAYS = 2.0
_NEW_CARD_SLOPE = 2.0
_MOST_REPEATS = 5.0
_HABIT_MEMORY = 60.0
"""Twenty extreme events. A card that is unusual for much longer is in the queue already."""


class CardContext(NamedTuple):
    """risk = (event's risk + memory's lift + slope × ln(a new card's events)) × novelty.

    novelty = 1 / (1 + (memory / habit_memory)²), so that one busy card can't fill the queue.
    The defaults leave out both, as the models of format 1 did.
    """

    new_card_slope: float = 0.0
    habit_memory: float = math.inf

    @classmethod
    def fit(cls, sample: Rows, window_s: float) -> tuple[Self, Bools]:
        """Return the context for a sample, and which of its rows to calibrate on.

        Old cards are first seen in a deployment's first days, and look new for as long again. So
        counts add no risk until most of the sample is from later, and those days are then left out.
        """
        history_days = np.fmax.reduce(sample.built_in[:, F.card_age_days])
        slices = sample.meta["slice"]
        days_ago = (slices.max() - slices) * (window_s / SLICES / DAY)
        is_later = days_ago < history_days - 2 * _NEW_DAYS
        if is_later.mean() > 0.5:
            return cls(_NEW_CARD_SLOPE, _HABIT_MEMORY), is_later
        return cls(0.0, _HABIT_MEMORY), np.ones(len(sample), bool)

    def risk(self, rows: Rows, event_risk: Floats) -> Floats:
        """Return each event's risk in its card's context, not yet calibrated."""
        return _in_context(self, rows.built_in, event_risk)

    def parts(self, rows: Rows, event_risk: Floats) -> Floats:
        """Return the risk that each of NAMES adds, as (rows, len(NAMES))."""
        memory = rows.built_in[:, F.card_memory].copy()
        repeats = self.new_card_slope * _log_repeats(rows.built_in)
        return np.column_stack((lift(event_risk, memory), repeats))

    def to_arrays(self) -> Arrays:
        return {"terms": np.array(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(*arrays["terms"].tolist()) if arrays else cls()


@short_kernel
def _log_repeats(built_in: Floats32) -> Floats:
    """Return ln of a new card's plain count. It has no usual count to be compared with."""
    logs = np.zeros(len(built_in))
    for i, row in enumerate(built_in):
        if row[F.card_age_days] < _NEW_DAYS and row[F.card_events_day] > 1:
            logs[i] = math.log(min(row[F.card_events_day], _MOST_REPEATS))
    return logs


@short_kernel
def _in_context(context: CardContext, built_in: Floats32, event_risk: Floats) -> Floats:
    memory = built_in[:, F.card_memory].copy()
    risk, repeats = lift(event_risk, memory), _log_repeats(built_in)
    for i, own in enumerate(event_risk):
        risk[i] += own + context.new_card_slope * repeats[i]
        if memory[i] > 0:
            risk[i] /= 1 + (memory[i] / context.habit_memory) ** 2
    return risk
