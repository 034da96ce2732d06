"""Reads custom features: the paths in `input.features`, or the members of a `features` object."""

from itertools import compress
from typing import Any

import numpy as np

from worker.arrays import Floats, Ints
from worker.card_numbers import card_number_in
from worker.events.extract.msgpack import BOOLEAN, FLOAT, INTEGER, Bytes
from worker.events.extract.paths import Steps, alternatives, steps_of
from worker.events.extract.raw_columns import RawColumn, Table
from worker.events.limits import MAX_TEXT_BYTES, TOO_MANY_FEATURES
from worker.events.mapping.hashing import key_of
from worker.events.mapping.lookup import Lookup, raw_keys
from worker.events.mapping.numbers import read_numbers
from worker.events.rejections import DroppedRows, Reject
from worker.settings.input import MAX_FEATURES, InputSettings

OPEN_FEATURES = "features"
FEATURE_PREFIX = f"{OPEN_FEATURES}."

_NUMERIC = (INTEGER, FLOAT, BOOLEAN)
_TRANSPOSED_AT_ONCE = 32
"""Columns. One at a time would miss the cache, and all at once would take the memory twice."""
_NOT_AN_OBJECT = Reject("bad_feature", "features is not an object.")


def read_features(columns: Table, count: int, dropped: DroppedRows) -> Floats:
    """Parse the columns into a (count, len(columns)) matrix, with NaN where a row lacks one."""
    features, named = np.empty((count, len(columns))), list(columns.items())
    for start in range(0, len(named), _TRANSPOSED_AT_ONCE):
        block = [
            read_numbers(column, f"The feature {name}", "bad_feature", dropped)
            for name, column in named[start : start + _TRANSPOSED_AT_ONCE]
        ]
        features[:, start : start + _TRANSPOSED_AT_ONCE] = np.transpose(block)
    return features


def declared_members(settings: InputSettings) -> dict[str, Steps]:
    """Find the paths of entities, codes and details in a `features` object that is read whole.

    Returns the steps to each from that object. They are not also features.
    """
    paths = (path for field in settings.declared() for path in settings.parts(field))
    inside = (it for it in paths if it.startswith(FEATURE_PREFIX) and alternatives(it) == [it])
    return {} if settings.features is not None else {it: steps_of(it)[1:] for it in inside}


def member(objects: RawColumn, name: str) -> RawColumn:
    """Pick one member from each of a column of objects."""
    sizes, names, values = objects.members(MAX_FEATURES)
    rows = np.repeat(np.arange(len(sizes)), np.where(sizes > MAX_FEATURES, 0, sizes.clip(0)))
    wanted, picked = raw_keys(names) == key_of(name), RawColumn.absent(len(sizes))
    picked.kind[rows[wanted]], picked.value[rows[wanted]] = (
        values.kind[wanted],
        values.value[wanted],
    )
    return RawColumn(picked.kind, picked.value, values.buffer, values.met)


def _feature_name(value: Any) -> str:
    name = "" if value is None else str(value).strip()
    if len(name) > MAX_TEXT_BYTES or card_number_in(name):
        raise Reject("bad_feature", "A feature's name is too long, or holds a card number.")
    return name


class OpenFeatures:
    """Turns each event's `features` object into columns, ignoring members that aren't numbers."""

    def __init__(self) -> None:
        self._names = Lookup(_feature_name)

    def columns(self, objects: RawColumn, dropped: DroppedRows) -> Table:
        sizes, names, values = objects.members(MAX_FEATURES)
        dropped.add(sizes < 0, _NOT_AN_OBJECT)
        dropped.add(sizes > MAX_FEATURES, TOO_MANY_FEATURES)
        sizes[(sizes < 0) | (sizes > MAX_FEATURES)] = 0
        shape = len(sizes), sizes[0]
        codes, texts = self._names(names.take(np.arange(sizes[0])), failed := DroppedRows())
        if not failed.by_row and values.holds_only(*_NUMERIC) and _are_alike(sizes, names):
            kinds, bits = (it.reshape(shape).T.copy() for it in (values.kind, values.value))
            texts = [texts[code] for code in codes.tolist()]
        else:
            texts, kinds, bits = self._scatter(sizes, names, values, dropped)
        named = sorted((text, at) for at, text in enumerate(texts) if text and kinds[at].any())
        return {text: RawColumn(kinds[at], bits[at], b"", values.met) for text, at in named}

    def _scatter(
        self, sizes: Ints, names: RawColumn, values: RawColumn, dropped: DroppedRows
    ) -> tuple[list[str], Bytes, Ints]:
        """Make columns from objects whose members differ in name or order.

        Returns the names, and the kinds and values as (names, objects) arrays.
        """
        numeric = np.isin(values.kind, _NUMERIC)
        rows = np.repeat(np.arange(len(sizes)), sizes)[numeric]
        codes, texts = self._names(names.take(numeric), dropped, rows)
        if len(texts) > MAX_FEATURES:
            # Keep the commonest names. Each counts 1 / (its event's members), so that one event
            # with hundreds of odd names is rejected, and not the ordinary events beside it.
            ranked = np.argsort(-np.bincount(codes, 1 / sizes[rows]), kind="stable")
            dropped.add(rows[np.isin(codes, ranked[MAX_FEATURES:])], TOO_MANY_FEATURES)
        live = dropped.kept(len(sizes))[rows]
        used = np.bincount(codes[live], minlength=len(texts)) > 0
        places = (used.cumsum() - 1)[codes[live]], rows[live]
        values = values.take(numeric).take(live)
        kinds, bits = (np.zeros((used.sum(), len(sizes)), it) for it in (np.uint8, np.int64))
        kinds[places], bits[places] = values.kind, values.value
        return list(compress(texts, used)), kinds, bits  # type: ignore[return-value]


def _are_alike(sizes: Ints, names: RawColumn) -> bool:
    """Tell whether all objects have the same names in the same order."""
    if (sizes != sizes[0]).any():
        return False
    keys = raw_keys(names).reshape(len(sizes), sizes[0])
    return bool((keys == keys[0]).all())
