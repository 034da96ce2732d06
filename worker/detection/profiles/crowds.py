"""Bursts of many cards at one merchant or from one BIN.

An entity is expected to keep its share of the partition's traffic, so rush hours don't count as
bursts. That share comes from the last days less the last hours: an attack barely moves it, and
lasting growth is learned in a day or two.
"""

import math
from typing import Any

import numpy as np

from worker.arrays import Floats, Floats32, Ints, Records
from worker.compiled import inlined, kernel
from worker.detection.features import F
from worker.detection.profiles.surprise import surprise
from worker.detection.rows import rounded
from worker.detection.table import ABSENT, record
from worker.detection.units import HOUR, MINUTE

# All cards, declined ones and new ones are counted apart, so that an attack on a busy BIN shows,
# and doesn't put its ordinary customers under suspicion.
_ALL, _KINDS = 0, 3
CROWD = record(("faded_at", "f8"), *((span, "f8", _KINDS) for span in ("recent", "hours", "days")))

_RECENT_S, _HOURS_S, _DAYS_S = 30 * MINUTE, 8 * HOUR, 36 * HOUR
_HOURS_LEFT_OUT = 0.95
"""Not quite all, so that a new partition has shares from its first events."""
_REPEAT_S = 10 * MINUTE


@inlined
def _fade(crowd: Any, now: float) -> None:
    if now > crowd["faded_at"]:
        gone_s = crowd["faded_at"] - now
        recent, hours = math.exp(gone_s / _RECENT_S), math.exp(gone_s / _HOURS_S)
        days = math.exp(gone_s / _DAYS_S)
        for kind in range(_KINDS):
            crowd["recent"][kind] *= recent
            crowd["hours"][kind] *= hours
            crowd["days"][kind] *= days
    crowd["faded_at"] = now


@inlined
def _add(crowd: Any, kind: int, weight: float) -> None:
    crowd["recent"][kind] += weight
    crowd["hours"][kind] += weight
    crowd["days"][kind] += weight


@inlined
def _settled(crowd: Any, kind: int) -> float:
    return float(crowd["days"][kind] - _HOURS_LEFT_OUT * crowd["hours"][kind])


@inlined
def _count(
    crowd: Any, of_kind: tuple[bool, bool, bool], weight: float, settled_to_recent: float
) -> tuple[float, float, float]:
    """Add a card. Gives the count, usual and burst of whichever of its kinds bursts most."""
    worst = (0.0, 0.0, -math.inf)
    for kind in range(_KINDS):
        if of_kind[kind]:
            _add(crowd, kind, weight)
            count, usual = crowd["recent"][kind], _settled(crowd, kind) * settled_to_recent
            burst = surprise(count, usual)
            # Declined and new cards are what attacks are made of, so each past the first is two.
            burst += max(burst - 1, 0.0) if kind != _ALL else 0.0
            worst = (count, usual, burst) if burst > worst[2] else worst
    return rounded(worst[0]), rounded(worst[1]), rounded(worst[2])


@kernel
def observe_crowds(
    crowds: Records,
    slots: Ints,
    times: Floats,
    now: Floats,
    amounts: Floats,
    approved: Floats,
    derived: Floats32,
) -> None:
    """Count each event but a refund or a late one. Follows `observe_pace`.

    `slots` is (events, 3): the whole partition's, the merchant's and the BIN's.
    """
    for i in range(len(times)):
        if amounts[i] < 0 or times[i] < now[i] - HOUR:
            continue
        gap_s, everyone = derived[i, F.card_gap_s], crowds[slots[i, 0]]
        is_new = np.isnan(gap_s) and not np.isnan(derived[i, F.card_events_1h])
        # One card's repeats are its own burst, not the merchant's.
        weight = 0.0 if abs(gap_s) < _REPEAT_S else 1.0
        _fade(everyone, now[i])
        _add(everyone, _ALL, weight)
        settled_to_recent = everyone["recent"][_ALL] / max(_settled(everyone, _ALL), 1e-9)
        for entity, at in ((1, F.merchant_cards), (2, F.bin_cards)):
            if slots[i, entity] != ABSENT:
                crowd = crowds[slots[i, entity]]
                _fade(crowd, now[i])
                counted = _count(crowd, (True, approved[i] == 0, is_new), weight, settled_to_recent)
                derived[i, at], derived[i, at + 1], derived[i, at + 2] = counted
