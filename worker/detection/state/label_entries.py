"""The label book's entries, and how two entries of one event combine."""

import math
from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Bools, Floats32, Ints, Records
from worker.detection.features.catalog import F
from worker.detection.features.fraud_history import CHANGE
from worker.native.hash_table import ABSENT, record
from worker.native.jit import inlined, short_kernel

OUTCOMES = ("unmatched", "repeated", "corrected", "outdated", "forgotten", "joined")
"""What can become of a label. A new one is unmatched until its event is found."""
NEW, REPEATED, CORRECTED, OUTDATED, FORGOTTEN, JOINED = range(len(OUTCOMES))
_QUIET_RISK = 2.0


class Entry(NamedTuple):
    """A label, with what is known of its event. `time` is NaN until the event is found."""

    id: int
    known_at: float
    fraud: bool
    chargeback: bool
    card: int
    merchant: int
    time: float = math.nan
    quiet: bool = False
    """The event looked ordinary when it was scored."""
    flagged: bool = False
    counts_from: float = math.inf
    """When the current label was first known. `known_at` is when it was last given."""
    sent_at: float = math.inf
    charged_back: bool = False
    """A chargeback says so, whether or not an analyst does too."""

    @property
    def joined(self) -> bool:
        return not math.isnan(self.time)


# The table's key is the id, and it drops entries in the order in which they became known.
_TYPES = "?", "?", "u8", "u8", "f8", "?", "?", "f8", "f8", "?"
ENTRY = record(*zip(Entry._fields[2:], _TYPES, strict=True))


@short_kernel
def combine(
    entries: Records, count: int, slots: Ints, others: Records, win_ties: bool, settled: float
) -> tuple[Ints, Bools, Bools, Records]:
    """Combine other entries, in order, with those at `slots`. Slots from `count` on are empty.

    Returns for each its outcome, whether it changed the entry, and whether it still differs from
    it; and the changes to the frauds that were known after `settled`.
    """
    outcomes, changes, noted = np.zeros(len(slots), np.int64), np.empty(2 * len(slots), CHANGE), 0
    changed, differs = np.ones(len(slots), np.bool_), np.zeros(len(slots), np.bool_)
    spare = np.zeros(1, ENTRY)
    for i, slot in enumerate(slots):
        if slot >= count:
            count += 1
            _combine(entries[slot], others[i], others[i])
        else:
            spare[0] = entries[slot]
            held, other = spare[0], others[i]
            _combine(entries[slot], held if win_ties else other, other if win_ties else held)
            disagrees = CORRECTED if other["touched"] >= held["touched"] else OUTDATED
            outcomes[i] = REPEATED if other["fraud"] == held["fraud"] else disagrees
            differs[i] = _differ(entries[slot], other)
            if not _differ(entries[slot], held):
                changed[i] = False
                continue
            noted = _note(changes, noted, held, False, settled)
        noted = _note(changes, noted, entries[slot], True, settled)
    return outcomes, changed, differs, changes[:noted]


@short_kernel
def locate(
    entries: Records, slots: Ints, meta: Records, built_in: Floats32, settled: float
) -> tuple[int, Records]:
    """Give entries their events' facts. Returns how many lacked them, and the changed frauds."""
    changes, noted, located = np.empty(2 * len(slots), CHANGE), 0, 0
    for i, slot in enumerate(slots):
        if slot != ABSENT and np.isnan(entries[slot]["time"]):
            entry, event = entries[slot], meta[i]
            noted = _note(changes, noted, entry, False, settled)
            entry["card"], entry["merchant"] = event["card"], event["merchant"]
            entry["time"], entry["flagged"] = event["time"], event["flagged"]
            entry["quiet"] = built_in[i, F.event_risk] < _QUIET_RISK
            noted, located = _note(changes, noted, entry, True, settled), located + 1
    return located, changes[:noted]


@short_kernel
def removals(entries: Records, settled: float) -> Records:
    """List the changes that take these entries' frauds out of the histories."""
    changes, noted = np.empty(len(entries), CHANGE), 0
    for entry in entries:
        noted = _note(changes, noted, entry, False, settled)
    return changes[:noted]


@inlined
def _note(changes: Records, noted: int, entry: Any, counts: bool, settled: float) -> int:
    """Note that a fraud now counts, or no longer does. Returns the new number of changes.

    An older label is in the settled sums already, as when the topic is read again.
    """
    if not (entry["fraud"] and entry["touched"] > settled):
        return noted
    change = changes[noted]
    change["card"], change["merchant"], change["counts"] = entry["card"], entry["merchant"], counts
    change["time"] = entry["counts_from"] if np.isnan(entry["time"]) else entry["time"]
    change["id"], change["quiet"] = entry["key"], entry["quiet"]
    change["counts_from"], change["sent_at"] = entry["counts_from"], entry["sent_at"]
    return noted + 1


@inlined
def _differ(one: Any, other: Any) -> bool:
    differ = np.isnan(one["time"]) != np.isnan(other["time"])
    differ |= (one["touched"] != other["touched"]) | (one["fraud"] != other["fraud"])
    differ |= (one["card"] != other["card"]) | (one["merchant"] != other["merchant"])
    differ |= (one["counts_from"] != other["counts_from"]) | (one["sent_at"] != other["sent_at"])
    differ |= one["chargeback"] != other["chargeback"]
    return bool(differ | (one["charged_back"] != other["charged_back"]))


@inlined
def _combine(into: Any, first: Any, second: Any) -> None:
    """Write the later label, and what either entry knows of the event. On a tie the second wins."""
    latest, earlier = (second, first) if second["touched"] >= first["touched"] else (first, second)
    agreeing = earlier if earlier["fraud"] == latest["fraud"] else latest
    into["touched"], into["fraud"] = latest["touched"], latest["fraud"]
    into["counts_from"] = min(latest["counts_from"], agreeing["counts_from"])
    into["sent_at"] = min(latest["sent_at"], agreeing["sent_at"])
    # A chargeback that agrees with an analyst leaves it an analyst's verdict.
    into["chargeback"] = latest["chargeback"] and agreeing["chargeback"]
    into["charged_back"] = latest["charged_back"] or agreeing["charged_back"]
    is_first = not np.isnan(first["time"]) or np.isnan(second["time"])
    event, other = (first, second) if is_first else (second, first)
    into["time"], into["quiet"], into["flagged"] = event["time"], event["quiet"], event["flagged"]
    into["card"] = event["card"] if event["card"] else other["card"]
    into["merchant"] = event["merchant"] if event["merchant"] else other["merchant"]
