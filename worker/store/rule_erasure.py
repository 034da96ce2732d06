"""Remove forgotten cards from the stored lists and rules. Calls may raise `StoreUnavailable`."""

from collections.abc import Iterator

import numpy as np

from worker.arrays import Arrays, Keys
from worker.events.mapping.hashing import key_of
from worker.settings.rules import Comparison, Rule
from worker.store.codec import Damaged
from worker.store.rules import RULES, RuleStore, in_force


def erase_from_rules(store: RuleStore, cards: Keys) -> list[str]:
    """Take the cards off every version of every list, and delete old rules that name them.

    Returns sentences for the user. The rules in force are left: without the card, one might match
    every event.
    """
    stored, said = store.stored(), []
    for it in stored:
        version, is_in_force = it.version, it in in_force(stored).values()
        try:
            arrays, rules = store.read(it)
        except Damaged:
            continue
        naming = [rule.name for rule in rules if np.isin(cards, list(_cards_in(rule))).any()]
        if version.name != RULES and (left := _without(arrays, cards)):
            store.rewrite(it, left)
            said += [f"Taken off {version.title}. Take it out of its file too."] * is_in_force
        elif naming and is_in_force:
            said += [
                f'The live rule "{name}" still names it: change the rule, and run this again.'
                for name in naming
            ]
        elif naming:
            store.rewrite(it, None)
            said.append(f"Deleted version {version.number} of the rules, which named it.")
    return said


def _without(arrays: Arrays, cards: Keys) -> Arrays | None:
    """Return a list's keys less the cards, or None if it holds none of them."""
    left = {name: keys[~np.isin(keys, cards)] for name, keys in arrays.items()}
    return left if any(len(left[name]) < len(arrays[name]) for name in left) else None


def _cards_in(rule: Rule) -> Iterator[np.uint64]:
    """A stored rule has each card's name, and never its number."""
    wanted = rule.when.get("card")
    while isinstance(wanted, Comparison):
        wanted = wanted.negated
    names = wanted if isinstance(wanted, list) else [wanted] * (wanted is not None)
    return (np.uint64(key_of(str(name))) for name in names)
