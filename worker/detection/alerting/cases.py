"""Grouping alerts into cases: one for a card until it is quiet, one for an attack on many cards."""

from typing import Any

import numpy as np

from worker.arrays import Bools, Floats, Floats32, Ints, Keys, Records
from worker.detection.clock import Clock, Readings
from worker.detection.features.catalog import F
from worker.detection.features.matrix import Rows, rounded
from worker.detection.scoring.model import CLEARLY_WORSE
from worker.native.hash_table import ABSENT, Opened, Table, claim, paired, record
from worker.native.jit import inlined, short_kernel
from worker.native.splitmix import GAMMA
from worker.times import DAY, WEEK

CASE = record(
    ("case", "u8"),
    ("last_time", "f8"),
    ("alerts", "i8"),
    ("cleared_until", "f8"),
    ("cleared_risk", "f8"),
    ("cleared_unaided_risk", "f8"),
)
_CARD, _MERCHANT, _BIN = range(3)

_ATTACK_BURST = 1.5
"""From this burst on, a flagged event is part of an attack. It takes two cards to reach it."""
_MERCHANTS_PART = 0.7
_CLEARED_S = WEEK


class Cases:
    def __init__(self, limit: int, gap_s: float, clock: Clock) -> None:
        self._gap_s, self._clock = gap_s, clock
        self.table = Table(CASE, limit, idle_s=gap_s + _CLEARED_S)

    def assign(self, rows: Rows, bins: Keys, clock: Readings) -> tuple[Keys, Bools, Ints]:
        """Assign flagged events to cases.

        Returns each event's case, whether it opens that case, and the case's earlier alerts.
        """
        cases, earlier = np.zeros(len(rows), np.uint64), np.zeros(len(rows), np.int64)
        flagged = rows.meta["flagged"].copy()
        if len(at := np.flatnonzero(flagged)):
            meta, date, elapsed = rows.meta.take(at), clock.date[at], clock.elapsed[at]
            entities = meta["card"].copy(), meta["merchant"].copy(), bins[at]
            table = self.table.opened(len(entities) * len(at), elapsed)
            cases[at], earlier[at] = _assign(
                table, entities, date, elapsed, meta, rows.built_in[at], self._gap_s
            )
        return cases, flagged & (earlier == 0), earlier

    def apply_labels(self, rows: Rows, now: float) -> None:
        """Mark a card cleared for a week when its flagged event is labelled genuine.

        Its alerts then open no new case unless their risk is clearly higher. A fraud label undoes
        it.
        """
        meta = rows.meta[rows.meta["flagged"]]
        slots = self.table.find(_keys(meta["card"].copy(), _CARD))
        for event, slot in zip(meta[slots != ABSENT], slots[slots != ABSENT], strict=True):
            case = self.table.records[slot]
            for risk in ("risk", "unaided_risk"):
                earlier = case[f"cleared_{risk}"] if case["cleared_until"] > now else 0.0
                case[f"cleared_{risk}"] = np.fmax(earlier, event[risk])
            case["touched"] = self._clock.elapsed
            case["cleared_until"] = 0 if event["fraud"] else max(now, event["time"]) + _CLEARED_S

    def forget(self, cards: Keys) -> None:
        if (gone := np.isin(self.table.used["key"], _keys(cards, _CARD))).any():
            self.table.load(self.table.used[~gone])

    def write_features(self, rows: Rows) -> None:
        slots = self.table.find(_keys(rows.meta["card"].copy(), _CARD))
        _write_cleared_risk(self.table.records, slots, rows.meta, rows.built_in)


@short_kernel
def _write_cleared_risk(cases: Records, slots: Ints, meta: Records, built_in: Floats32) -> None:
    for i, slot in enumerate(slots):
        if slot != ABSENT and meta[i]["time"] < cases[slot]["cleared_until"]:
            built_in[i, F.card_cleared_risk] = rounded(cases[slot]["cleared_unaided_risk"])


@inlined
def _under_attack(row: Floats32) -> int:
    """Choose whose case an event belongs in: its card's, its merchant's or its BIN's.

    Partitions must agree, so of a merchant and a BIN that both burst, the merchant is chosen when
    it accounts for most of the BIN's cards.
    """
    merchant, bin_ = row[F.merchant_burst] >= _ATTACK_BURST, row[F.bin_burst] >= _ATTACK_BURST
    if merchant and not (bin_ and row[F.merchant_burst] < _MERCHANTS_PART * row[F.bin_burst]):
        return _MERCHANT
    return _BIN if bin_ else _CARD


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


@inlined
def _attack_id(entity: np.uint64, time: float) -> np.uint64:
    """Derive a case id from the entity and the day alone, so that all partitions agree on it."""
    day = np.uint64(np.int64(time // DAY)) * GAMMA
    return (entity + day) | np.uint64(1)


@short_kernel
def _keys(entities: Keys, role: int) -> Keys:
    return paired(entities, np.zeros_like(entities), np.uint64(role))


@short_kernel
def _assign(
    table: Opened,
    entities: tuple[Keys, Keys, Keys],
    date: Floats,
    elapsed: Floats,
    meta: Records,
    built_in: Floats32,
    gap_s: float,
) -> tuple[Keys, Ints]:
    cases = table.records
    slots = [
        claim(table.directory, _keys(keys, role), elapsed) for role, keys in enumerate(entities)
    ]
    ids, earlier = np.empty(len(meta), np.uint64), np.zeros(len(meta), np.int64)
    for i in range(len(meta)):
        event, owner = meta[i], _under_attack(built_in[i])
        ids[i] = event["id"]
        if slots[owner][i] == ABSENT:
            continue
        case = cases[slots[owner][i]]
        if not _is_open(case, event, date[i], gap_s):
            case["case"] = ids[i] if owner == _CARD else _attack_id(case["key"], event["time"])
            case["alerts"], case["cleared_until"], case["last_time"] = 0, 0, -np.inf
        ids[i], earlier[i] = case["case"], case["alerts"]
        case["alerts"] += 1
        case["last_time"] = max(case["last_time"], event["time"])
        if owner != _CARD and slots[_CARD][i] != ABSENT:
            card = cases[slots[_CARD][i]]
            if not _is_open(card, event, date[i], gap_s):
                card["case"], card["alerts"] = case["case"], case["alerts"]
                card["last_time"] = case["last_time"]
    return ids, earlier
