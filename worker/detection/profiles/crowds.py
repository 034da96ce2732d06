"""Bursts of many cards at one merchant or from one BIN.

An entity is expected to keep its share of the partition's traffic, so rush hours don't count as
bursts. The share is learned over two days: hours of attack barely move it, and lasting growth does.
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
from worker.detection.units import DAY, HOUR, MINUTE

# All cards, declined ones and new ones are counted apart, so that an attack on a busy BIN shows,
# and doesn't put its ordinary customers under suspicion.
_ALL, _DECLINED, _NEW = _KINDS = range(3)
CROWD = record(("faded_at", "f8"), ("recent", "f8", len(_KINDS)), ("usual", "f8", len(_KINDS)))

_RECENT_S = 30 * MINUTE
_USUAL_S = 2 * DAY


@inlined
def _fade(crowd: Any, now: float) -> None:
    if now > crowd["faded_at"]:
        elapsed_s = now - crowd["faded_at"]
        recent, usual = math.exp(-elapsed_s / _RECENT_S), math.exp(-elapsed_s / _USUAL_S)
        for kind in range(3):
            crowd["recent"][kind] *= recent
            crowd["usual"][kind] *= usual
    crowd["faded_at"] = now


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
        row, everyone = derived[i], crowds[slots[i, 0]]
        is_new = np.isnan(row[F.card_gap_s]) and not np.isnan(row[F.card_events_1h])
        of_kind = (True, approved[i] == 0, is_new)
        # One card's repeats are its own burst, not the merchant's.
        weight = 0.0 if abs(row[F.card_gap_s]) < _RECENT_S / 3 else 1.0
        for entity in range(3):
            if slots[i, entity] == ABSENT:
                continue
            crowd = crowds[slots[i, entity]]
            _fade(crowd, now[i])
            share_to_count = everyone["recent"][_ALL] / max(everyone["usual"][_ALL], 1.0)
            worst, count = -np.inf, 0.0
            for kind in range(3):
                if of_kind[kind]:
                    crowd["recent"][kind] += weight
                    crowd["usual"][kind] += weight
                    burst = surprise(crowd["recent"][kind], crowd["usual"][kind] * share_to_count)
                    if burst > worst:
                        worst, count = burst, crowd["recent"][kind]
            if entity == 1:
                row[F.merchant_burst], row[F.merchant_cards] = rounded(worst), rounded(count)
            elif entity == 2:
                row[F.bin_burst], row[F.bin_cards] = rounded(worst), rounded(count)
