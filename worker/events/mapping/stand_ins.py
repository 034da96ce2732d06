"""Handles cards and ids that pass for card numbers when no card secret is set."""

import numpy as np
import structlog

from worker.arrays import Floats, Ints
from worker.events.card_names import NO_SECRET, NoSecret, stand_in
from worker.events.mapping.categorical import KeyedColumn, KeyedValue
from worker.events.mapping.hashing import key_of

log = structlog.get_logger()

_STRAYS_SHARE = 1 / 20
_RECENT_EVENTS = 10_000
_PRESUMED_EVENTS = 100


class StrayCards:
    """Tells a column of card numbers, which needs a secret, from the odd token that looks like one.

    The share of such cards decides only whether to stop. A card's name never depends on the others.
    """

    def __init__(self) -> None:
        self._events = self._strays = 0.0
        self._warned = False

    def admit(self, cards: KeyedColumn, offsets: Ints) -> None:
        """Count a batch's cards. Raise `NoSecret` if over 5% of recent ones look like numbers."""
        fade = _RECENT_EVENTS / max(self._events, _RECENT_EVENTS)
        strays = len(cards.stand_ins())
        self._strays = fade * self._strays + strays
        self._events = fade * self._events + np.count_nonzero(cards.keys)
        if not strays:
            return
        # After a restart, one such token may be the whole first batch. The offset shows that
        # other records came before it, so up to 100 of them count as ordinary tokens.
        presumed = min(int(offsets.max()), _PRESUMED_EVENTS)
        if self._strays > _STRAYS_SHARE * max(self._events, presumed):
            raise NoSecret(NO_SECRET)
        if not self._warned:
            self._warned = True
            log.warning("card_looks_like_a_number", effect="it gets another name", cure=NO_SECRET)


def name_after_events(keyed: dict[str, KeyedColumn], time: Floats, amount: Floats) -> None:
    """Rename each id that passes for a card number, from its truncated form and its event's values.

    A repeat of the event gets the same name on any worker, and no name can give the number back.
    """
    ids = keyed.get("id")
    if ids is None or not len(rows := ids.stand_ins()):
        return
    parties = [keyed[field].keys for field in ("card", "merchant") if field in keyed]
    facts = zip(*(column[rows].tolist() for column in (time, amount, *parties)), strict=True)
    kept = (ids.values[code].stands_for for code in ids.codes[rows].tolist())
    names = [
        stand_in("id", part, *filter(None, event)) for part, event in zip(kept, facts, strict=True)
    ]
    ids.original_keys = ids.keys.copy()
    ids.keys[rows] = keys = list(map(key_of, names))
    ids.codes[rows] = len(ids.values) + np.arange(len(rows))
    ids.values += map(KeyedValue, names, keys)
