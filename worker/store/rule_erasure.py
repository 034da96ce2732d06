"""Remove forgotten cards from the stored lists and rules. Calls may raise `StoreUnavailable`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from worker.arrays import Arrays, Keys
from worker.detection.state.markers import Markers
from worker.events.mapping.hashing import key_of
from worker.store.codec import Damaged
from worker.store.rules import RULES, RuleStore, Stored, Version

FORGOTTEN = "[forgotten]"
"""Takes a card's place in a rule. Without any value there, a rule might match every event."""


def erase_from_rules(
    store: RuleStore, markers: Markers, among: Iterable[Stored]
) -> Iterator[Version]:
    """Rewrite and yield each of these versions that holds a card that was forgotten after it.

    A list that is loaded later is the user's own new decision, and stays as it is.
    """
    for stored in (it for it in among if it.version.may_hold_cards):
        cards = markers.cards[markers.times > stored.entry.saved_at]
        try:
            arrays = store.read(stored)[0] if len(cards) else {}
        except Damaged:
            continue
        erase = _without_names if stored.version.name == RULES else _without_keys
        if arrays and (left := erase(arrays, cards)):
            store.rewrite(stored, left)
            yield stored.version


def _without_keys(arrays: Arrays, cards: Keys) -> Arrays | None:
    """Return a list's sorted keys less the cards, or None if it holds none of them."""
    places = {}
    for name, keys in arrays.items():
        first = keys.searchsorted(cards)
        places[name] = first[keys.searchsorted(cards, "right") > first]
    if not any(map(len, places.values())):
        return None
    return {name: np.delete(keys, places[name]) for name, keys in arrays.items()}


def _without_names(arrays: Arrays, cards: Keys) -> Arrays | None:
    """Do the same for rules, which are stored with each card's name and never its number."""

    def struck(wanted: Any, found: list[str]) -> Any:
        if isinstance(wanted, dict):
            return wanted | ({"not": struck(wanted["not"], found)} if "not" in wanted else {})
        if isinstance(wanted, list):
            return [struck(it, found) for it in wanted]
        if wanted == FORGOTTEN or np.uint64(key_of(wanted)) not in cards:
            return wanted
        found.append(str(wanted))
        return FORGOTTEN

    written = json.loads(before := arrays["rules"].tobytes())
    for place, rule in enumerate(written["rules"], 1):
        if "card" in (when := rule["when"]):
            found: list[str] = []
            when["card"], name = struck(when["card"], found), rule["name"]
            for card in found:
                name = name.replace(card, FORGOTTEN)
            if name != rule["name"]:  # Its place keeps it apart from other such cards' rules.
                rule["name"] = f"{name} {place}"
    after = json.dumps(written).encode()
    return None if after == before else {"rules": np.frombuffer(after, np.uint8)}
