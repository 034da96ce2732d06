"""The history of things that cards share: merchants, BINs and declared entities such as devices.

An entity is expected to keep its share of its traffic, so rush hours don't count as bursts. That
share is measured over the last days without the last hours: an attack barely moves it, and lasting
growth is learned in a day or two.

A merchant or a BIN counts every card, over half an hour. A declared entity counts only a card's
first use of it, over eight hours, so cards that share an office's address every day add nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Floats32, Ints, Keys, Records
from worker.detection.clock import LATE_S
from worker.detection.features.catalog import F
from worker.detection.features.declared import OLDEST_DAYS, E
from worker.detection.features.kernel_input import Outputs, first_column
from worker.detection.features.matrix import rounded
from worker.detection.features.velocity import burst_score
from worker.detection.shared.observations import DECLARED, FOREIGN, MERCHANT, Timeline
from worker.native.hash_table import ABSENT, Opened, claim, paired, record
from worker.native.jit import inlined, kernel, short_kernel
from worker.native.prefetch import look_ahead
from worker.times import DAY, HOUR, MINUTE, MONTH

# All cards, declined ones and new ones are counted apart, so that an attack on a busy BIN shows,
# and doesn't put its ordinary customers under suspicion.
_ALL, _DECLINED, _KINDS = 0, 1, 3
SPANS = ("recent", "hours", "days")
SPANS_S = _RECENT_S, _HOURS_S, _DAYS_S = 30 * MINUTE, 8 * HOUR, 36 * HOUR
ENTITY = record(
    ("faded_at", "f8"),
    ("first_seen", "f8"),
    *((span, "f4", _KINDS) for span in SPANS),
    # The most cards at once: in this half of the day, in the half before, and earlier.
    ("peaks", "f4", 3),
    ("all_cards", "u4"),
    ("seen", "?"),
)
TRAFFIC = np.dtype([(name, "f8") for name in ("faded_at", "first_seen", *SPANS)], align=True)
"""The cards that are counted at all entities of one kind. They can be beyond a float32."""

_HOURS_LEFT_OUT = 0.95
"""Not quite all, so that a new deployment has shares from its first events."""
_HALF_DAY_S, _PEAK_S = 12 * HOUR, 3 * MONTH

_Burst = tuple[float, float, float, float]
"""A count, its usual value, its burst score, and which kind of cards it counts."""
_Kinds = tuple[bool, bool, bool]


class Entities(NamedTuple):
    """The histories, as kernels take them."""

    table: Opened
    traffic: Records
    """For each row of observations' keys, from MERCHANT on."""


@inlined
def _fadings(gone_s: float) -> tuple[float, float, float]:
    return math.exp(-gone_s / _RECENT_S), math.exp(-gone_s / _HOURS_S), math.exp(-gone_s / _DAYS_S)


@inlined
def _age_peaks(peaks: Floats32, halves: int) -> None:
    earlier = max(peaks[2], peaks[1], peaks[0] if halves > 1 else 0.0)
    peaks[2] = earlier * math.exp(-halves * _HALF_DAY_S / _PEAK_S)
    peaks[1], peaks[0] = peaks[0] if halves == 1 else 0.0, 0.0


@inlined
def _fade(entity: Any, now: float) -> None:
    if not entity["seen"]:
        entity["seen"], entity["first_seen"] = True, now
    elif now > entity["faded_at"]:
        recent, hours, days = _fadings(now - entity["faded_at"])
        for kind in range(_KINDS):
            entity["recent"][kind] *= recent
            entity["hours"][kind] *= hours
            entity["days"][kind] *= days
        halves = math.floor(now / _HALF_DAY_S) - math.floor(entity["faded_at"] / _HALF_DAY_S)
        if halves:
            _age_peaks(entity["peaks"], halves)
    entity["faded_at"] = now


@inlined
def _add_traffic(traffic: Any, weight: float, now: float) -> None:
    recent = hours = days = 1.0
    if not traffic["days"]:
        traffic["first_seen"] = now
    if now > traffic["faded_at"]:
        recent, hours, days = _fadings(now - traffic["faded_at"])
    traffic["recent"] = traffic["recent"] * recent + weight
    traffic["hours"] = traffic["hours"] * hours + weight
    traffic["days"] = traffic["days"] * days + weight
    traffic["faded_at"] = now


@inlined
def _add(entity: Any, of_kind: _Kinds, is_declared: bool) -> None:
    for kind in range(_KINDS):
        if of_kind[kind]:
            entity["recent"][kind] += 1
            entity["hours"][kind] += 1
            entity["days"][kind] += 1
    count = entity["hours"][_ALL] if is_declared else entity["recent"][_ALL]
    entity["peaks"][0] = max(entity["peaks"][0], count)


@inlined
def _worse(worst: _Burst, count: float, usual: float, kind: int, is_risky: bool) -> _Burst:
    """Return `worst` or the burst of this count, whichever has the higher score."""
    burst = burst_score(count, usual)
    # Attacks consist of declined and new cards, so their score above 1 counts twice.
    burst += max(burst - 1, 0.0) * is_risky
    return (float(count), usual, burst, float(kind)) if burst > worst[2] else worst


@inlined
def _worst_burst(entity: Any, traffic: Any, of_kind: _Kinds, is_declared: bool) -> _Burst:
    """Return the worst burst among the kinds of card that an event belongs to."""
    worst = 0.0, 0.0, -math.inf, 0.0
    everyone = max(traffic["days"] - _HOURS_LEFT_OUT * traffic["hours"], 1e-9)
    # A slow ring would otherwise become its own usual. At the very start every entity is new.
    first_day = entity["faded_at"] - DAY < entity["first_seen"]
    is_newcomer = is_declared and first_day and entity["first_seen"] > traffic["first_seen"] + DAY
    for kind in range(_KINDS):
        if of_kind[kind]:
            share = (entity["days"][kind] - _HOURS_LEFT_OUT * entity["hours"][kind]) / everyone
            slow_count, slow_usual = entity["hours"][kind], share * traffic["hours"]
            count = slow_count if is_declared else entity["recent"][kind]
            usual = slow_usual if is_declared else share * traffic["recent"]
            # A billing run is a burst only the first time.
            least = entity["peaks"][2] / 2 if kind == _ALL else 0.0
            usual = 0.0 if is_newcomer else max(usual, least)
            worst = _worse(worst, count, usual, kind, kind != _ALL)
            if kind == _DECLINED:  # Card testing can be slow.
                worst = _worse(worst, slow_count, slow_usual, kind, False)
    return rounded(worst[0]), rounded(worst[1]), rounded(worst[2]), worst[3]


@inlined
def _write_burst(burst: _Burst, role: int, row: int, out: Outputs) -> None:
    features = out.built_in[row]
    if role == MERCHANT:
        features[F.merchant_cards], features[F.merchant_cards_usual] = burst[:2]
        features[F.merchant_burst], features[F.merchant_cards_kind] = burst[2:]
    elif role < DECLARED:
        features[F.bin_cards], features[F.bin_cards_usual] = burst[:2]
        features[F.bin_burst], features[F.bin_cards_kind] = burst[2:]
    else:
        own = out.custom[row, first_column(out, role - DECLARED) :]
        own[E.cards], own[E.cards_usual], own[E.burst], own[E.cards_kind] = burst


@inlined
def _count(entities: Entities, slots: Ints, line: Timeline, role: int, out: Outputs) -> None:
    """Count the cards at the entities of one row of the timeline's keys."""
    records, is_declared = entities.table.records, role >= DECLARED
    traffic = entities.traffic[role - MERCHANT]
    for i, fact in enumerate(line.facts):
        look_ahead(records, slots, i)
        if fact["amount"] < 0:
            continue
        now, row = line.clock.running[i], line.rows[i]
        is_timely = fact["time"] >= line.clock.date[i] - LATE_S
        # One card's repeats are its own burst, not the merchant's.
        is_another = not fact["is_repeat"]
        if is_declared:
            is_another = fact["first_uses"] >> role - DECLARED & 1 == 1
        counts = line.adds[i] and is_another
        _add_traffic(traffic, 1.0 * (counts and is_timely), now)
        if slots[i] == ABSENT:
            continue
        entity, of_kind = records[slots[i]], (True, fact["declined"], fact["is_new"])
        _fade(entity, now)
        if is_timely and counts:
            _add(entity, of_kind, is_declared)
        if row != FOREIGN and is_timely:
            _write_burst(_worst_burst(entity, traffic, of_kind, is_declared), role, row, out)
        entity["all_cards"] += counts and is_declared
        if row != FOREIGN and is_declared:
            own = out.custom[row, first_column(out, role - DECLARED) :]
            own[E.all_cards] = entity["all_cards"]
            own[E.age_days] = rounded(min((now - entity["first_seen"]) / DAY, OLDEST_DAYS))


@short_kernel
def entity_keys(keys: Keys, role: int) -> Keys:
    """Return the table's keys for a row of observations' keys."""
    return paired(keys, np.zeros_like(keys), np.uint64(min(role, DECLARED)))


@kernel
def observe_entities(entities: Entities, line: Timeline, out: Outputs) -> None:
    """Count each card at its entities, and write their features for the batch's own events.

    Refunds are skipped, and a late event is in no burst.
    """
    for role in range(MERCHANT, len(line.keys)):
        keys = entity_keys(line.keys[role], role)
        _count(entities, claim(entities.table.directory, keys, line.clock.elapsed), line, role, out)
