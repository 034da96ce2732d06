"""Bring what any release has stored to today's layout, or refuse it.

Everything that is read from Redis or from a model file passes through here. Records and features
are matched by name, so most changes need one line in a table below. A field whose meaning changes
must get a new name. Any other change needs a step in `_STEPS`.
"""

from collections.abc import Collection
from operator import itemgetter
from typing import Any, TypeVar

import msgspec
import numpy as np

from worker.arrays import Arrays, FieldDefaults, Records, nest, unnest
from worker.detection.alerting.cases import CASE
from worker.detection.clock import CLOCK
from worker.detection.features.amounts import CARD_AMOUNTS, CARD_TALLIES, USUAL
from worker.detection.features.card_profile import ADDED_CARD_FIELDS, CARD, CARD_ENTITIES
from worker.detection.features.catalog import FEATURES, NAMES
from worker.detection.features.fraud_history import SETTLED
from worker.detection.features.matrix import META, Rows, joined
from worker.detection.key_spread import SIGHTING
from worker.detection.scoring.fraud_rates import RATE
from worker.detection.scoring.model import content_name
from worker.detection.scoring.scaling import SCALE
from worker.detection.shared.attacks import ATTACK
from worker.detection.shared.code_limits import CODE
from worker.detection.shared.entities import ENTITY, TRAFFIC
from worker.detection.shared.observations import OBSERVATION
from worker.detection.state.label_entries import ENTRY
from worker.detection.state.packed_rows import PackedRows
from worker.detection.state.reservoir import SLICES_A_DAY
from worker.detection.state.training_sample import Sample
from worker.detection.state.window_counts import SLICE_COUNTS
from worker.store.codec import FORMAT, Buffer, Incompatible, decode, unseal
from worker.store.partition_histories import with_shared_history

T = TypeVar("T")
RecordType = np.dtype[np.void]

_SNAPSHOT: dict[str, RecordType] = {
    "clock": CLOCK,
    "tally": SLICE_COUNTS,
    "cases": CASE,
    "profiles.cards": CARD,
    "profiles.card_amounts": CARD_AMOUNTS,
    "profiles.card_entities": CARD_ENTITIES,
    **{f"{rows}.notes": META for rows in ("reservoir", "recent", "flagged", "sample")},
}
_SHARED_HISTORY: dict[str, RecordType] = {
    "shared.clock": CLOCK,
    "shared.entities": ENTITY,
    "shared.traffic": TRAFFIC,
    "shared.usuals": USUAL,
    "shared.attacks": ATTACK,
    "shared.waiting": OBSERVATION,
    "shared.currencies": CODE,
    "shared.categories": CODE,
}
LAYOUTS: dict[str, dict[str, RecordType]] = {
    "snapshot": _SNAPSHOT | _SHARED_HISTORY,
    "training data": {"tally": SLICE_COUNTS, "reservoir.notes": META, "sample.notes": META},
    "block of a training sample": {"sample.notes": META},
    "model": {"currencies": USUAL, "fraud_rates": RATE, "isolation.scaling.scales": SCALE},
    "label book": {"entries": ENTRY, "settled_cards": SETTLED, "settled_merchants": SETTLED},
    "keying check": {"seen": SIGHTING},
}
"""Every array of records in each kind of stored value, with today's record type."""

ADDED_FIELDS: dict[RecordType, FieldDefaults] = {
    # Format 1 labels took effect at once. Both new times come from `touched`, so they stay so.
    ENTRY: {
        "counts_from": itemgetter("touched"),
        "sent_at": itemgetter("touched"),
        "charged_back": itemgetter("chargeback"),
    },
    CASE: {"cleared_unaided_risk": itemgetter("cleared_risk")},
    CLOCK: {
        **dict.fromkeys(("elapsed", "running", "furthest"), itemgetter("now")),
        "furthest_at": itemgetter("events"),
        **dict.fromkeys(("late_events", "skipped_s", "doubted_leaps"), 0),
        **dict.fromkeys(("last_step_s", "leap_count", "leap_s"), 0),
    },
    CARD: ADDED_CARD_FIELDS,
    CARD_AMOUNTS: dict.fromkeys(CARD_TALLIES, 0),
    META: {
        "elapsed": itemgetter("time"),
        "importance": 1,
        **dict.fromkeys(
            ("over_limit", "risk_shift", "tags", "labelled", "charged_back", "verdict"), 0
        ),
    },
}
"""What a field holds in records from before it existed: a number, or a function of the records."""

REMOVED_FIELDS: dict[RecordType, Collection[str]] = {CLOCK: ["leaps"]}
"""Fields that stored records may have, and that nothing reads any more."""

ADDED_FEATURES: dict[int, Collection[str]] = {
    number: [feature.name for feature in FEATURES if feature.since_format == number]
    for number in range(2, FORMAT + 1)
}
"""The built-in features that each format brought. Before it, such a name was a user's feature."""


def _from_format_1(kind: str, arrays: Arrays) -> Arrays:
    if kind == "model":
        # Pins and alerts name a model by its content, which a migration may change.
        added = {"name": np.array([content_name(arrays)]), "fraud_rates": np.zeros(0, RATE)}
        added |= {"ranker.shift": np.zeros(1)} if "ranker.names" in arrays else {}
        return arrays | added | {"quota": np.array([np.inf])}
    if kind == "label book":
        settled = dict.fromkeys(("settled_cards", "settled_merchants"), np.zeros(0, SETTLED))
        return arrays | settled | {"settled_through": np.array([-np.inf])}
    if kind == "snapshot":
        arrays = with_shared_history(arrays) | nest(sample={"counts": arrays["examples.counts"]})
        return _with_training_sample(arrays, now=arrays["clock"]["now"][0])
    return _with_training_sample(arrays, arrays["time"][0]) if kind == "training data" else arrays


def _with_training_sample(arrays: Arrays, now: float) -> Arrays:
    """Make a training sample of format 1's reservoir and its labelled events, the "examples"."""
    renamed = arrays | _feature_names(arrays, 1)
    reservoir, examples = (
        Rows.from_arrays(part | {"notes": _converted(part["notes"], META)})
        for part in (unnest(renamed, "reservoir"), unnest(renamed, "examples"))
    )
    # The reservoir holds a different share of each day's events.
    meta, tally = reservoir.meta, arrays["tally"]
    for day in np.unique(days := meta["slice"] // SLICES_A_DAY):
        events = tally["events"][tally["slice"] // SLICES_A_DAY == day].sum()
        priority = meta["priority"][days == day]
        meta["importance"][days == day] = max(
            len(priority) / max(events, 1), 1.001 * priority.max()
        )
    meta = examples.meta
    meta["labelled"], meta["charged_back"] = True, meta["fraud"] & (meta["label_delay_s"] > 0)
    meta["verdict"] = np.where(meta["label_delay_s"] > 0, 0, np.where(meta["fraud"], 1, -1))
    rows = joined([reservoir, examples])
    rows.meta["elapsed"] = np.minimum(rows.meta["elapsed"], now)  # Some times may be wrong.
    others = {name: it for name, it in arrays.items() if not name.startswith("examples.")}
    return others | nest(sample=Sample(PackedRows.of(rows), 1.0, now).to_arrays())


_STEPS = {1: _from_format_1}
"""From each format to the next. They run before records are brought to today's types."""


def read_arrays(stored: Buffer) -> Arrays:
    """Decode a stored value into today's layout. Raises `Damaged` or `Incompatible`."""
    return migrate(*decode(stored))


def read_json(stored: Buffer, struct: type[T]) -> T:
    """Decode a manifest, which is alike in every format. Raises `Damaged` or `Incompatible`."""
    stored_format, body = unseal(stored)
    try:
        return msgspec.json.decode(body, type=struct)
    except msgspec.DecodeError as error:
        raise _refusal("manifest", stored_format, str(error)) from None


def migrate(stored_format: int, arrays: Arrays) -> Arrays:
    """Bring arrays from this format to today's layout. Those that have it are not copied."""
    if (kind := _kind_of(arrays)) is None:
        return arrays
    for step in range(stored_format, FORMAT):
        arrays = _STEPS[step](kind, arrays)
    layout = LAYOUTS[kind]
    if kind == "snapshot" and not unnest(arrays, "shared"):  # Only partition 0 has that part.
        layout = _SNAPSHOT
    if faults := _faults(arrays, layout):
        raise _refusal(kind, stored_format, "; ".join(faults))
    converted = {name: _converted(arrays[name], layout[name]) for name in layout}
    return arrays | converted | _feature_names(arrays, stored_format)


def _refusal(kind: str, stored_format: int, cause: str) -> Incompatible:
    return Incompatible(
        f"This release can't read a stored {kind} of format {stored_format}, and has left it as "
        f"it is: {cause}. Use the build of fraud-worker that stored it."
    )


def _kind_of(arrays: Arrays) -> str | None:
    """Tell the kind of a stored value: the one whose arrays of records are most like these."""
    names = _record_names(arrays)
    layouts = LAYOUTS | {"snapshot": _SNAPSHOT}
    alike = [kind for kind, layout in layouts.items() if names & layout.keys()]
    return min(alike, key=lambda kind: len(names ^ layouts[kind].keys()), default=None)


def _record_names(arrays: Arrays) -> set[str]:
    return {name for name, array in arrays.items() if array.dtype.names}


def _faults(arrays: Arrays, layout: dict[str, RecordType]) -> list[str]:
    """List every difference from the layout that no table here accounts for."""
    names = _record_names(arrays)
    faults = [f"it lacks {name}" for name in sorted(layout.keys() - names)]
    faults += [f"it has an unknown {name}" for name in sorted(names - layout.keys())]
    for name in sorted(names & layout.keys()):
        faults += [f"{name} {it}" for it in _field_faults(arrays[name].dtype, layout[name])]
    return faults


def _field_faults(stored: RecordType, today: RecordType) -> list[str]:
    held, wanted = set(stored.names or ()), set(today.names or ())
    missing = wanted.difference(held, ADDED_FIELDS.get(today, ()))
    unknown = held.difference(wanted, REMOVED_FIELDS.get(today, ()))
    changed = [name for name in held & wanted if not _fits(stored[name], today[name])]
    return [
        *(f"lacks the field {name}" for name in sorted(missing)),
        *(f"has an unknown field {name}" for name in sorted(unknown)),
        *(f"has another type in the field {name}" for name in sorted(changed)),
    ]


def _fits(stored: np.dtype[Any], today: np.dtype[Any]) -> bool:
    """Whether today's field is the stored one, or a wider one of its kind."""
    same_kind = (stored.shape, stored.base.kind) == (today.shape, today.base.kind)
    return same_kind and stored.itemsize <= today.itemsize


def _converted(records: Records, today: RecordType) -> Records:
    if records.dtype == today:
        return records.view(today)
    converted = np.zeros(records.shape, today)
    for name in today.names or ():
        if name in (records.dtype.names or ()):
            converted[name] = records[name]
        else:
            default = ADDED_FIELDS[today][name]
            converted[name] = default(records) if callable(default) else default
    return converted


def _feature_names(arrays: Arrays, stored_format: int) -> Arrays:
    """Prefix each custom feature whose name a newer built-in one took. Return the changed lists.

    Rows and models find features by name, so nothing else changes when a release adds one.
    """
    added = {name for it, names in ADDED_FEATURES.items() if it > stored_format for name in names}
    lists = {}
    for key in (key for key in arrays if key.endswith(".names")):
        names, taken = arrays[key].tolist(), added
        if (built_in := arrays.get(key.removesuffix("names") + "derived")) is not None:
            taken = set(NAMES).difference(names[: built_in.shape[1]])
        renamed = [f"features.{it}" if _bare(it) in taken else it for it in names]
        if renamed != names:
            lists[key] = np.array(renamed)
    return lists


def _bare(name: str) -> str:
    while name.startswith("features."):
        name = name.removeprefix("features.")
    return name
