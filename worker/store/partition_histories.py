"""Stored format 1 has merchants, BINs and usual amounts in each partition. Make them shared."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.recfunctions import append_fields

from worker.arrays import Arrays, Keys, Records, nest
from worker.detection.features.amounts import EVERYONE
from worker.detection.features.card_profile import CARD_ENTITIES
from worker.detection.shared.attacks import ATTACK
from worker.detection.shared.code_limits import CodeLimits
from worker.detection.shared.entities import ENTITY, SPANS, SPANS_S, TRAFFIC
from worker.detection.shared.observations import BIN, MERCHANT, Observations
from worker.native.hash_table import paired
from worker.times import MONTH

_CASE_ROLES = {MERCHANT: 1, BIN: 2}
"""The roles with which format 1 made the keys of attacks' cases."""


def with_shared_history(snapshot: Arrays) -> Arrays:
    """Turn a format 1 snapshot's own tables into a shared history of that partition alone."""
    arrays = dict(snapshot)
    crowds, waiting = arrays.pop("profiles.crowds"), Observations.none()
    everyone = crowds["key"] == _paired(np.array([EVERYONE]), 0, 1)
    entities, traffic = np.zeros(np.count_nonzero(~everyone), ENTITY), np.zeros(2, TRAFFIC)
    for name in crowds.dtype.names or ():
        entities[name] = crowds[name][~everyone]
    entities["seen"], entities["first_seen"] = True, entities["faded_at"]
    for latest in crowds[everyone][-1:]:
        traffic[:] = latest["faded_at"], -np.inf, *(latest[span][0] for span in SPANS)
    shared = CodeLimits().to_arrays() | {
        "clock": arrays["clock"].copy(),
        "latest_times": np.full(2, np.nan),
        "entities": entities,
        "traffic": traffic,
        "kinds": np.array(["merchant", "bin"]),
        "usuals": arrays.pop("profiles.group_amounts"),
        "attacks": _attacks(arrays["cases"], entities["key"]),
        "waiting": waiting.facts,
        "waiting_keys": waiting.keys,
        "counted_below": np.zeros(0, np.int64),
        "next_block": np.zeros(1, np.int64),
        "growth": np.full(2, -np.inf),
    }
    profiles = {"card_amounts": _with_cards(arrays), "card_entities": np.zeros(0, CARD_ENTITIES)}
    return arrays | nest(shared=shared, profiles=profiles)


def is_of_one_partition(shared: Arrays) -> bool:
    """Whether a shared history came from `with_shared_history`."""
    return bool(shared) and not len(shared["counted_below"])


def added_up(parts: Sequence[Arrays], offsets: Sequence[int]) -> Arrays:
    """Add up the histories of single partitions, whose snapshots are at these offsets."""
    entities, usuals, traffic, attacks = (
        np.concatenate([part[name] for part in parts], dtype=parts[0][name].dtype)
        for name in ("entities", "usuals", "traffic", "attacks")
    )
    latest = max(parts, key=lambda part: part["clock"]["now"][0])
    return latest | {
        "entities": _summed_counts(entities, entities["key"], ("peaks",)),
        "traffic": _summed_counts(traffic, np.arange(len(traffic), dtype=np.uint64) % 2, ()),
        "usuals": _pooled(usuals),
        "attacks": attacks,
        "counted_below": np.array(offsets, np.int64),
    }


def _paired(keys: Keys, other: int, role: int) -> Keys:
    return paired(keys.copy(), np.full(len(keys), other, np.uint64), np.uint64(role))


def _attacks(cases: Records, entities: Keys) -> Records:
    """Find the cases that belong to merchants and BINs, and give them their entities' keys."""
    attacks = []
    for role, former_role in _CASE_ROLES.items():
        keys = cases["key"] ^ np.uint64((role ^ former_role) << 40)
        own = np.isin(keys, entities) & (cases["case"] != 0)
        fields = cases[own][["case", "last_time", "alerts"]].tolist()
        attacks += [
            (key, case, 0, *rest) for key, (case, *rest) in zip(keys[own], fields, strict=True)
        ]
    return np.array(attacks, ATTACK)


def _with_cards(arrays: Arrays) -> Records:
    """Name the card in each record of amounts, for every currency that a stored event has."""
    amounts, cards = arrays["profiles.card_amounts"], arrays["profiles.cards"]["key"]
    owners, order = np.zeros(len(amounts), np.uint64), np.argsort(amounts["key"])
    seen = [arrays[f"{rows}.notes"]["currency"] for rows in ("recent", "reservoir")]
    for currency in np.unique(np.concatenate(seen)).tolist() if len(amounts) else ():
        keys = _paired(cards, currency, 0)
        at = order[np.searchsorted(amounts["key"], keys, sorter=order) % len(order)]
        found = amounts["key"][at] == keys
        owners[at[found]] = cards[found]
    with_cards: Records = append_fields(amounts, "card", owners, usemask=False)
    return with_cards


def _grouped(records: Records, keys: Keys) -> tuple[Records, Records]:
    """Return the latest faded record of each key, and each record's index among those."""
    order = np.argsort(-records["faded_at"], kind="stable")
    _, first, group = np.unique(keys[order], return_index=True, return_inverse=True)
    return records[order[first]], group[np.argsort(order)]


def _summed_counts(records: Records, keys: Keys, unfaded: tuple[str, ...]) -> Records:
    sums, group = _grouped(records, keys)
    gone_s = sums["faded_at"][group] - records["faded_at"]
    for name, span_s in (*zip(SPANS, SPANS_S, strict=True), *((it, np.inf) for it in unfaded)):
        sums[name] = 0
        np.add.at(sums[name], group, (records[name].T * np.exp(-gone_s / span_s)).T)
    return sums


def _pooled(usuals: Records) -> Records:
    """Pool the means and variances of ln(amount) that have one key."""
    usuals = usuals[(usuals["weight"] > 0) & np.isfinite(usuals["faded_at"])]
    pooled, group = _grouped(usuals, usuals["key"])
    weights = usuals["weight"] * np.exp((usuals["faded_at"] - pooled["faded_at"][group]) / MONTH)
    pooled["weight"] = total = np.bincount(group, weights, len(pooled))
    pooled["log_mean"] = mean = (
        np.bincount(group, weights * usuals["log_mean"], len(pooled)) / total
    )
    spread = usuals["log_variance"] + (usuals["log_mean"] - mean[group]) ** 2
    pooled["log_variance"] = np.bincount(group, weights * spread, len(pooled)) / total
    return pooled
