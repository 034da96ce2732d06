"""Card memory: a card's own recent risk, since a stolen card is rarely used only once."""

import math

import numpy as np

from worker.arrays import Floats, Floats32
from worker.detection.features.card_profile import EventCards
from worker.detection.features.catalog import F
from worker.detection.features.matrix import rounded
from worker.native.addresses import NOWHERE, record_at
from worker.native.jit import inlined, short_kernel
from worker.times import DAY

ORDINARY_RISK = 1.3
"""One event in twenty is above this, and only what is above it is remembered."""
_MOST_FROM_ONE_EVENT = 3.0
_RELIEF = 0.04
"""Taken off by each ordinary event, or a busy card would pile up memory by chance alone."""
_MOST_LIFT = 3.0
_FULL_LIFT_RISK = 3.6
_SPAN_S = 3 * DAY


@inlined
def observe_card_risk(cards: EventCards, event_risk: Floats, built_in: Floats32) -> None:
    """Write `event_risk` and the card's earlier `card_memory`, then add the one to the other."""
    for i, risk in enumerate(event_risk):
        built_in[i, F.event_risk] = rounded(risk)
        if cards.addresses[i] == NOWHERE:
            continue
        card = record_at(cards.like, cards.addresses[i])
        if card["memory"] > 0:
            card["memory"] *= math.exp(-cards.aged_s[i] / _SPAN_S)
        built_in[i, F.card_memory] = rounded(card["memory"])
        added = (
            min(risk - ORDINARY_RISK, _MOST_FROM_ONE_EVENT) if risk > ORDINARY_RISK else -_RELIEF
        )
        card["memory"] = max(card["memory"] + added, 0.0)


@short_kernel
def lift(event_risk: Floats, memory: Floats32) -> Floats:
    """Return the risk that card memory adds: min(ln(1 + 2.3 memory), 3) × min(risk / 3.6, 1).

    So it adds little to an event that looks ordinary.
    """
    added = np.zeros(len(event_risk))
    for i, risk in enumerate(event_risk):
        if memory[i] > 0:
            added[i] = min(math.log(1 + 2.3 * memory[i]), _MOST_LIFT) * min(
                risk / _FULL_LIFT_RISK, 1.0
            )
    return added
