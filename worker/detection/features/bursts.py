"""Bursts of many cards at one merchant or from one BIN.

An entity is expected to keep its share of the partition's traffic, so rush hours don't count as
bursts. That share comes from the last days less the last hours: an attack barely moves it, and
lasting growth is learned in a day or two.
"""

import math
from typing import Any

import numpy as np

from worker.arrays import Floats, Floats32, Records
from worker.detection.clock import LATE_S
from worker.detection.features.catalog import F
from worker.detection.features.kernel_input import Columns, GroupSlots
from worker.detection.features.matrix import rounded
from worker.detection.features.velocity import surprise
from worker.native.hash_table import ABSENT, record
from worker.native.jit import inlined
from worker.native.prefetch import look_ahead
from worker.times import HOUR, MINUTE, MONTH

# All cards, declined ones and new ones are counted apart, so that an attack on a busy BIN shows,
# and doesn't put its ordinary customers under suspicion.
_ALL, _DECLINED, _KINDS = 0, 1, 3
BURST_COUNTS = record(
    ("faded_at", "f8"),
    *((span, "f8", _KINDS) for span in ("recent", "hours", "days")),
    # The most cards at once: in this half of the day, in the half before, and earlier.
    ("peaks", "f8", 3),
)

_RECENT_S, _HOURS_S, _DAYS_S = 30 * MINUTE, 8 * HOUR, 36 * HOUR
_HOURS_LEFT_OUT = 0.95
"""Not quite all, so that a new partition has shares from its first events."""
_HALF_DAY_S, _PEAK_S = 12 * HOUR, 3 * MONTH
_REPEAT_S = 10 * MINUTE

_Burst = tuple[float, float, float]
"""A count, its usual value, and the surprise."""


@inlined
def _age_peaks(peaks: Floats, halves: int) -> None:
    earlier = max(peaks[2], peaks[1], peaks[0] if halves > 1 else 0.0)
    peaks[2] = earlier * math.exp(-halves * _HALF_DAY_S / _PEAK_S)
    peaks[1], peaks[0] = peaks[0] if halves == 1 else 0.0, 0.0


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
        halves = math.floor(now / _HALF_DAY_S) - math.floor(crowd["faded_at"] / _HALF_DAY_S)
        if halves:
            _age_peaks(crowd["peaks"], halves)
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
def _worse(worst: _Burst, count: float, usual: float, telling: bool) -> _Burst:
    burst = surprise(count, usual)
    # Declined and new cards are what attacks are made of, so each past the first counts twice.
    burst += max(burst - 1, 0.0) * telling
    return (count, usual, burst) if burst > worst[2] else worst


@inlined
def _count(crowd: Any, everyone: Any, of_kind: tuple[bool, bool, bool], weight: float) -> _Burst:
    """Add a card, and give the worst burst of any kind that it is of."""
    worst, traffic = (0.0, 0.0, -math.inf), max(_settled(everyone, _ALL), 1e-9)
    for kind in range(_KINDS):
        if of_kind[kind]:
            _add(crowd, kind, weight)
            share = _settled(crowd, kind) / traffic
            # A billing run is a burst only the first time.
            least = crowd["peaks"][2] / 2 if kind == _ALL else 0.0
            usual = max(share * everyone["recent"][_ALL], least)
            worst = _worse(worst, crowd["recent"][kind], usual, kind != _ALL)
            if kind == _DECLINED:  # Card testing can be slow.
                worst = _worse(worst, crowd["hours"][kind], share * everyone["hours"][_ALL], False)
    crowd["peaks"][0] = max(crowd["peaks"][0], crowd["recent"][_ALL])
    return rounded(worst[0]), rounded(worst[1]), rounded(worst[2])


@inlined
def observe_crowds(crowds: Records, slots: GroupSlots, events: Columns, built_in: Floats32) -> None:
    """Count each event but a refund or a late one. Follows `observe_pace`.

    `slots` are the whole partition's, the merchant's and the BIN's.
    """
    whole, merchants, bins = slots
    for i, now in enumerate(events.clock.running):
        look_ahead(crowds, merchants, i)
        look_ahead(crowds, bins, i)
        if events.amount[i] < 0 or events.time[i] < events.clock.date[i] - LATE_S:
            continue
        gap_s, everyone = built_in[i, F.card_gap_s], crowds[whole[i]]
        is_new = np.isnan(gap_s) and not np.isnan(built_in[i, F.card_events_1h])
        # One card's repeats are its own burst, not the merchant's.
        weight = 0.0 if abs(gap_s) < _REPEAT_S else 1.0
        _fade(everyone, now)
        _add(everyone, _ALL, weight)
        for slot, at in ((merchants[i], F.merchant_cards), (bins[i], F.bin_cards)):
            if slot != ABSENT:
                crowd = crowds[slot]
                _fade(crowd, now)
                counted = _count(crowd, everyone, (True, events.approved[i] == 0, is_new), weight)
                built_in[i, at], built_in[i, at + 1], built_in[i, at + 2] = counted
