"""Bursts of many cards at one merchant or from one BIN.

An entity is expected to keep its share of the partition's traffic, so rush hours don't count as
bursts. That share is measured over the last days without the last hours: an attack barely moves it,
and lasting growth is learned in a day or two.
"""

import math
from typing import Any

from worker.arrays import Floats, Floats32, Records
from worker.detection.clock import LATE_S
from worker.detection.features.card_profile import EventCards
from worker.detection.features.catalog import F
from worker.detection.features.kernel_input import Columns, GroupSlots
from worker.detection.features.matrix import rounded
from worker.detection.features.velocity import burst_score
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

_Burst = tuple[float, float, float, float]
"""A count, its usual value, its burst score, and which kind of cards it counts."""


@inlined
def _age_peaks(peaks: Floats, halves: int) -> None:
    earlier = max(peaks[2], peaks[1], peaks[0] if halves > 1 else 0.0)
    peaks[2] = earlier * math.exp(-halves * _HALF_DAY_S / _PEAK_S)
    peaks[1], peaks[0] = peaks[0] if halves == 1 else 0.0, 0.0


@inlined
def _fade(entity: Any, now: float) -> None:
    if now > entity["faded_at"]:
        gone_s = entity["faded_at"] - now
        recent, hours = math.exp(gone_s / _RECENT_S), math.exp(gone_s / _HOURS_S)
        days = math.exp(gone_s / _DAYS_S)
        for kind in range(_KINDS):
            entity["recent"][kind] *= recent
            entity["hours"][kind] *= hours
            entity["days"][kind] *= days
        halves = math.floor(now / _HALF_DAY_S) - math.floor(entity["faded_at"] / _HALF_DAY_S)
        if halves:
            _age_peaks(entity["peaks"], halves)
    entity["faded_at"] = now


@inlined
def _add(entity: Any, kind: int, weight: float) -> None:
    entity["recent"][kind] += weight
    entity["hours"][kind] += weight
    entity["days"][kind] += weight


@inlined
def _baseline(entity: Any, kind: int) -> float:
    """Return the count over the last days, without most of the last hours."""
    return float(entity["days"][kind] - _HOURS_LEFT_OUT * entity["hours"][kind])


@inlined
def _worse(worst: _Burst, count: float, usual: float, kind: int, is_risky: bool) -> _Burst:
    """Return `worst` or the burst of this count, whichever has the higher score."""
    burst = burst_score(count, usual)
    # Attacks consist of declined and new cards, so their score above 1 counts twice.
    burst += max(burst - 1, 0.0) * is_risky
    return (count, usual, burst, float(kind)) if burst > worst[2] else worst


@inlined
def _count(
    entity: Any, everyone: Any, of_kind: tuple[bool, bool, bool], weight: float, now: float
) -> _Burst:
    """Add a card to an entity's counts, and return the worst burst among the card's kinds."""
    _fade(entity, now)
    worst, traffic = (0.0, 0.0, -math.inf, 0.0), max(_baseline(everyone, _ALL), 1e-9)
    for kind in range(_KINDS):
        if of_kind[kind]:
            _add(entity, kind, weight)
            share = _baseline(entity, kind) / traffic
            # A billing run is a burst only the first time.
            least = entity["peaks"][2] / 2 if kind == _ALL else 0.0
            usual = max(share * everyone["recent"][_ALL], least)
            worst = _worse(worst, entity["recent"][kind], usual, kind, kind != _ALL)
            if kind == _DECLINED:  # Card testing can be slow.
                usual = share * everyone["hours"][_ALL]
                worst = _worse(worst, entity["hours"][kind], usual, kind, False)
    entity["peaks"][0] = max(entity["peaks"][0], entity["recent"][_ALL])
    return rounded(worst[0]), rounded(worst[1]), rounded(worst[2]), worst[3]


@inlined
def observe_bursts(
    records: Records, slots: GroupSlots, cards: EventCards, events: Columns, built_in: Floats32
) -> None:
    """Count each card at its merchant and BIN, and write their bursts.

    `slots` are the whole partition's, the merchant's and the BIN's. Refunds and late events are
    skipped.
    """
    whole, merchants, bins = slots
    for i, now in enumerate(events.clock.running):
        look_ahead(records, merchants, i)
        look_ahead(records, bins, i)
        if events.amount[i] < 0 or events.time[i] < events.clock.date[i] - LATE_S:
            continue
        row, everyone = built_in[i], records[whole[i]]
        of_kind = True, events.approved[i] == 0, cards.is_new[i]
        # One card's repeats are its own burst, not the merchant's.
        weight = 0.0 if abs(cards.gap_s[i]) < _REPEAT_S else 1.0
        _fade(everyone, now)
        _add(everyone, _ALL, weight)
        if merchants[i] != ABSENT:
            burst = _count(records[merchants[i]], everyone, of_kind, weight, now)
            row[F.merchant_cards], row[F.merchant_cards_usual], row[F.merchant_burst] = burst[:3]
            row[F.merchant_cards_kind] = burst[3]
        if bins[i] != ABSENT:
            burst = _count(records[bins[i]], everyone, of_kind, weight, now)
            row[F.bin_cards], row[F.bin_cards_usual], row[F.bin_burst] = burst[:3]
            row[F.bin_cards_kind] = burst[3]
