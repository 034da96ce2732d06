"""The user's own numeric inputs: those that the settings list, or those of a `features` object."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from worker.arrays import Floats
from worker.events.cards import card_number_in
from worker.events.cells import Cells, Table
from worker.events.limits import MAX_FEATURES, MAX_TEXT_BYTES, TOO_MANY_FEATURES
from worker.events.lookup import Lookup
from worker.events.numbers import read_numbers
from worker.events.outcomes import Sieve, Unusable
from worker.events.packing import BOOLEAN, FLOAT, INTEGER

OPEN_FEATURES = "features"

_NOT_AN_OBJECT = Unusable("bad_feature", "features is not an object.")


def read_features(columns: Table, count: int, sieve: Sieve) -> Floats:
    """(count, len(columns)), NaN where a row lacks one."""
    features = np.empty((len(columns), count))
    for row, (name, cells) in zip(features, columns.items(), strict=True):
        row[:] = read_numbers(cells, f"The feature {name}", "bad_feature", sieve)
    return np.ascontiguousarray(features.T)


def _feature_name(value: Any) -> str:
    name = "" if value is None else str(value).strip()
    if len(name) > MAX_TEXT_BYTES or card_number_in(name):
        raise Unusable("bad_feature", "A feature's name is too long, or holds a card number.")
    return name


class OpenFeatures:
    """Turns each event's `features` object into columns. Members that aren't numbers are left."""

    def __init__(self) -> None:
        self._names = Lookup(_feature_name)

    def columns(self, objects: Sequence[Any], sieve: Sieve) -> Table:
        objects = [_checked(it, row, sieve) for row, it in enumerate(objects)]
        sizes = np.fromiter(map(len, objects), np.int64, len(objects))
        rows = np.repeat(np.arange(len(objects)), sizes)
        values = Cells.of(list(chain.from_iterable(map(dict.values, objects))))
        names = Cells.of(list(chain.from_iterable(objects)))
        numeric = np.isin(values.kind, (INTEGER, FLOAT, BOOLEAN))
        if not numeric.all():
            rows, values, names = rows[numeric], values.take(numeric), names.take(numeric)
        codes, texts = self._names(names, sieve, rows)
        if len(texts) > MAX_FEATURES:
            # The names that most events share stand, so that a flood of new ones costs only itself.
            ranked = np.argsort(-np.bincount(codes), kind="stable")
            sieve.drop(rows[np.isin(codes, ranked[MAX_FEATURES:])], TOO_MANY_FEATURES)
        live = sieve.kept(len(objects))[rows]
        used, codes = (
            np.unique(codes[live], return_inverse=True)
            if sieve.dropped
            else (np.arange(len(texts)), codes)
        )
        kinds = np.zeros((len(used), len(objects)), np.uint8)
        bits = np.zeros((len(used), len(objects)), np.int64)
        kinds[codes, rows[live]], bits[codes, rows[live]] = values.kind[live], values.value[live]
        named = ((texts[code], at) for at, code in enumerate(used.tolist()) if texts[code])
        return {name: Cells(kinds[at], bits[at], b"", values.met) for name, at in sorted(named)}


def _checked(features: Any, row: int, sieve: Sieve) -> dict[str, Any]:
    if isinstance(features, dict) and len(features) <= MAX_FEATURES:
        return features
    if features is not None:
        too_many = isinstance(features, dict)
        sieve.dropped.setdefault(row, TOO_MANY_FEATURES if too_many else _NOT_AN_OBJECT)
    return {}
