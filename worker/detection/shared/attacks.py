"""The cases of attacks on many cards, which belong to the merchant, BIN or entity that is used."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from worker.arrays import Records
from worker.native.splitmix import GAMMA

ATTACK_BURST = 1.5
"""From this burst on, a flagged event is part of an attack. It takes two cards to reach it."""
_LEAST_TO_SWEEP = 1000


class Attack(NamedTuple):
    case: int
    opener: int
    """The id of the event whose alert opened the case."""
    last_time: float
    alerts: int


ATTACK = np.dtype(
    [("key", "u8"), *zip(Attack._fields, ("u8", "u8", "f8", "i8"), strict=True)], align=True
)


class Attacks:
    """The latest attack on each entity. An attack ends when it has had no alert for `gap_s`."""

    def __init__(self, gap_s: float) -> None:
        self._gap_s = gap_s
        self._latest: dict[int, Attack] = {}
        self._changed: set[int] = set()
        self._sweep_at = _LEAST_TO_SWEEP

    def join(self, entities: Sequence[int], event_id: int, time: float, date: float) -> Attack:
        """Add an alert to the open attack on any of these entities, or else open one.

        All of them then lead to it, so an attack on a BIN at one merchant is one case. A time that
        is far ahead of the clock's `date` is taken to be wrong.
        """
        time = date if time > date + self._gap_s else time
        span = time - self._gap_s, max(time, date) + self._gap_s
        known = filter(None, map(self._latest.get, entities))
        attack = next((it for it in known if span[0] <= it.last_time <= span[1]), None)
        attack = attack or Attack(self._case_id(entities[0], time), event_id, time, 0)
        attack = attack._replace(last_time=max(attack.last_time, time), alerts=attack.alerts + 1)
        self._latest |= dict.fromkeys(entities, attack)
        self._changed.update(entities)
        self._sweep(date)
        return attack

    def merge(self, records: Records) -> None:
        """Take in attacks that other workers know. Of two cases for one, all choose the same."""
        for key, *fields in records.tolist():
            theirs = Attack(*fields)
            ours = self._latest.get(key, theirs)
            later = max(ours, theirs, key=lambda it: it.last_time)
            if abs(ours.last_time - theirs.last_time) <= self._gap_s:
                first = ours if ours.case <= theirs.case else theirs
                later = Attack(*first[:2], later.last_time, max(ours.alerts, theirs.alerts))
            self._latest[key] = later

    def take_changes(self) -> Records:
        changed, self._changed = self._changed, set()
        return self._records(changed & self._latest.keys())

    def to_records(self) -> Records:
        return self._records(self._latest)

    def _records(self, keys: Iterable[int]) -> Records:
        return np.array([(key, *self._latest[key]) for key in keys], ATTACK)

    def _case_id(self, entity: int, time: float) -> int:
        """Derive an id that another worker, opening the same case at this moment, gets too."""
        return (entity + int(time // max(self._gap_s, 1.0)) * int(GAMMA)) % 2**64 | 1

    def _sweep(self, date: float) -> None:
        if len(self._latest) > self._sweep_at:
            since = date - 2 * self._gap_s
            self._latest = {key: it for key, it in self._latest.items() if it.last_time >= since}
            self._changed &= self._latest.keys()
            self._sweep_at = max(2 * len(self._latest), _LEAST_TO_SWEEP)
