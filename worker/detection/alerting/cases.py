"""Grouping alerts into cases: one for a card until it is quiet, one for an attack on many cards."""

from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Bools, Floats, Floats32, Ints, Keys, Records
from worker.detection.clock import Clock, Readings
from worker.detection.features.catalog import F
from worker.detection.features.declared import Declared
from worker.detection.features.matrix import Rows, rounded
from worker.detection.scoring.model import CLEARLY_WORSE
from worker.detection.shared.attacks import ATTACK_BURST, Attacks
from worker.detection.shared.entities import entity_keys
from worker.detection.shared.history import Step
from worker.detection.shared.observations import BIN, DECLARED, MERCHANT
from worker.native.hash_table import ABSENT, Table, paired, record
from worker.native.jit import inlined, short_kernel
from worker.times import WEEK

CASE = record(
    ("case", "u8"),
    ("last_time", "f8"),
    ("alerts", "i8"),
    ("cleared_until", "f8"),
    ("cleared_risk", "f8"),
    ("cleared_unaided_risk", "f8"),
)
_CLEARED_S = WEEK


class Assigned(NamedTuple):
    """For each event of a batch: its case, or 0 unless flagged, and its place in that case."""

    case: Keys
    opens_case: Bools
    earlier_alerts: Ints
    in_attack: Bools


def assign_attacks(rows: Rows, declared: Declared, step: Step, attacks: Attacks) -> Assigned:
    """Put the flagged events that are part of a burst of many cards in its case."""
    assigned = Assigned(*(np.zeros(len(rows), kind) for kind in (np.uint64, bool, np.int64, bool)))
    if not len(flagged := np.flatnonzero(rows.meta["flagged"])):
        return assigned
    # The narrowest first, since the case is named after the first that bursts.
    roles = {**dict(enumerate(declared.entities, DECLARED)), MERCHANT: "merchant", BIN: "bin"}
    rows, places = rows.take(flagged), step.places[flagged]
    bursting = rows.matrix(tuple(f"{name}_burst" for name in roles.values())) >= ATTACK_BURST
    if not bursting.any():
        return assigned
    keys = np.column_stack([entity_keys(step.line.keys[role, places], role) for role in roles])
    for i in np.flatnonzero(bursting.any(axis=1)).tolist():
        event_id, time = int(rows.meta["id"][i]), float(rows.meta["time"][i])
        date = float(step.line.clock.date[places[i]])
        attack = attacks.join(keys[i, bursting[i]].tolist(), event_id, time, date)
        values = attack.case, attack.opener == event_id, attack.alerts - 1, True
        for column, value in zip(assigned, values, strict=True):
            column[flagged[i]] = value
    return assigned


class Cases:
    """The cases of a partition's cards."""

    def __init__(self, limit: int, gap_s: float, clock: Clock) -> None:
        self._gap_s, self._clock = gap_s, clock
        self.table = Table(CASE, limit, idle_s=gap_s + _CLEARED_S)

    def assign(self, meta: Records, flagged: Ints, clock: Readings, assigned: Assigned) -> None:
        """Put those of these flagged events that are in no attack in their cards' cases."""
        slots = self.table.slots(case_keys(meta["card"][flagged]), clock.elapsed[flagged])
        _assign(self.table.records, slots, flagged, meta, clock.date, self._gap_s, assigned)

    def apply_labels(self, rows: Rows, now: float) -> None:
        """Mark a card cleared for a week when its flagged event is labelled genuine.

        Its alerts then open no new case unless their risk is clearly higher. A fraud label undoes
        it.
        """
        slots = self.table.find(case_keys(rows.meta["card"].copy()))
        _apply_labels(self.table.records, slots, rows.meta, float(now), self._clock.elapsed)

    def forget(self, cards: Keys) -> None:
        if (gone := np.isin(self.table.used["key"], case_keys(cards))).any():
            self.table.load(self.table.used[~gone])

    def write_features(self, rows: Rows, places: Ints) -> None:
        """Write `card_cleared_risk` for the partition's events, which are at these places."""
        slots = self.table.find(case_keys(rows.meta["card"][places]))
        _write_cleared_risk(self.table.records, slots, places, rows.meta, rows.built_in)


@short_kernel
def _apply_labels(cases: Records, slots: Ints, meta: Records, now: float, elapsed: float) -> None:
    for i, slot in enumerate(slots):
        if slot == ABSENT or not meta[i]["flagged"]:
            continue
        case, event = cases[slot], meta[i]
        if not case["cleared_until"] > now:
            case["cleared_risk"] = case["cleared_unaided_risk"] = 0.0
        case["cleared_risk"] = np.fmax(case["cleared_risk"], event["risk"])
        case["cleared_unaided_risk"] = np.fmax(case["cleared_unaided_risk"], event["unaided_risk"])
        case["touched"] = elapsed
        case["cleared_until"] = 0 if event["fraud"] else max(now, event["time"]) + _CLEARED_S


@short_kernel
def _write_cleared_risk(
    cases: Records, slots: Ints, places: Ints, meta: Records, built_in: Floats32
) -> None:
    for at, slot in enumerate(slots):
        i = places[at]
        if slot != ABSENT and meta[i]["time"] < cases[slot]["cleared_until"]:
            built_in[i, F.card_cleared_risk] = rounded(cases[slot]["cleared_unaided_risk"])


@inlined
def _is_open(case: Any, event: Any, date: float, gap_s: float) -> bool:
    """Whether an event joins this case instead of opening a new one.

    A case time that is far ahead of both the event and the clock was a wrong timestamp, and is
    ignored.
    """
    latest = max(event["time"], date) + gap_s
    if event["time"] < case["cleared_until"] <= latest + _CLEARED_S:
        return not event["risk"] >= case["cleared_risk"] + CLEARLY_WORSE
    return bool(case["case"] != 0 and event["time"] - gap_s <= case["last_time"] <= latest)


@short_kernel
def case_keys(cards: Keys) -> Keys:
    return paired(cards, np.zeros_like(cards), np.uint64(0))


@short_kernel
def _assign(
    cases: Records,
    slots: Ints,
    flagged: Ints,
    meta: Records,
    date: Floats,
    gap_s: float,
    assigned: Assigned,
) -> None:
    for at, slot in enumerate(slots):
        i = flagged[at]
        event = meta[i]
        if not assigned.in_attack[i]:
            assigned.case[i], assigned.opens_case[i] = event["id"], True
        if slot == ABSENT:
            continue
        case = cases[slot]
        if not _is_open(case, event, date[i], gap_s):
            # A card in an attack leads to that case, so its later alerts open none.
            case["case"], case["alerts"] = assigned.case[i], assigned.earlier_alerts[i]
            case["cleared_until"], case["last_time"] = 0, -np.inf
        elif not assigned.in_attack[i]:
            assigned.case[i], assigned.opens_case[i] = case["case"], False
            assigned.earlier_alerts[i] = case["alerts"]
        case["alerts"] += 1
        case["last_time"] = max(case["last_time"], event["time"])
