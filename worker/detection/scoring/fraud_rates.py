"""How common fraud has been for each merchant, category, country, channel, BIN, entity and code.

The rates are counted in the training sample at each refit, and are part of the model. The ranker
trains on the rates of a merchant, BIN or entity that an event was scored with, which can't hold its
label.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from worker.arrays import Bools, Floats, Floats32, Ints, Keys, Records
from worker.detection.features.catalog import NAMES, RATED_FIELDS
from worker.detection.features.declared import Declared
from worker.detection.features.matrix import DECIMALS, Rows
from worker.detection.features.profiles import salt
from worker.native.hash_table import ABSENT, Opened, Table, pair, record, slot_of
from worker.native.jit import inlined, kernel, short_kernel

RATE = record(("multiple", "f8"))
_RATES = tuple(f"{field}_fraud_rate" for field in RATED_FIELDS)
_CODE_RATES = ("category_fraud_rate", "country_fraud_rate", "channel_fraud_rate")
_STEPS = 3
"""Rates are rounded to this many steps for each doubling."""
_LEAST_EXPECTED = 0.1
"""A value with no fraud is left out until this many frauds would be usual for it."""


@dataclass(frozen=True)
class FraudRates:
    records: Records

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, RATE))

    @classmethod
    def count(cls, rows: Rows, fraud: Bools, weights: Floats) -> Self:
        """Compute (frauds + prior) / (frauds expected at the overall rate + 1) for each value.

        The prior is also the rate of a value never seen. It is 1, but for a declared code the rate
        of its commonest value: where one result holds most frauds, 1 would be far from harmless.
        """
        if not fraud.any():
            return cls.none()
        weights = weights / weights[fraud].mean()
        by_field = _keys(rows.meta, rows.custom, _tag_positions(rows))
        keys, which = np.unique(by_field, return_inverse=True)
        which, prior = which.reshape(by_field.shape), np.ones(len(keys))
        frauds = np.bincount(which.ravel(), np.repeat(weights * fraud, by_field.shape[1]))
        expected = np.bincount(which.ravel(), np.repeat(weights, by_field.shape[1]))
        expected *= (keys != 0) * np.count_nonzero(fraud) / weights.sum()
        unseen = _unseen_keys(Declared.among(rows.custom_names))
        priors = np.ones(len(unseen))
        for code, values in enumerate(which.T[by_field.shape[1] - len(unseen) :]):
            commonest = values[np.argmax(expected[values])]
            rate = frauds[commonest] / expected[commonest] if expected[commonest] else 1.0
            prior[values] = priors[code] = rate
        kept = (keys != 0) & ((frauds > 0) | (expected > _LEAST_EXPECTED))
        multiples = np.append(((frauds + prior) / (expected + 1))[kept], priors)
        records = np.zeros(len(multiples), RATE)
        records["key"] = np.append(keys[kept], unseen)
        # In steps, since the last digits would tell the trees which refit scored a row.
        steps = np.rint(_STEPS * np.log2(np.maximum(multiples, 10**-DECIMALS)))
        records["multiple"] = np.exp2(steps / _STEPS).round(DECIMALS)
        return cls(records)

    def write_features(self, rows: Rows) -> None:
        declared = Declared.among(rows.custom_names)
        self._write(rows, rows.positions(_RATES + declared.rates))

    def renew_codes(self, rows: Rows) -> None:
        """Give stored rows today's rates of their categories, countries, channels and codes.

        One label hardly moves those, while their values of the day would tell the trees the date.
        """
        declared = Declared.among(rows.custom_names)
        names, of_codes = (
            _RATES + declared.rates,
            _CODE_RATES + Declared(codes=declared.codes).rates,
        )
        self._write(rows, np.where(np.isin(names, of_codes), rows.positions(names), -1))

    def _write(self, rows: Rows, positions: Ints) -> None:
        if len(self.records):
            table, priors = self._table, np.ones(len(positions))
            slots = table.find(_unseen_keys(Declared.among(rows.custom_names)))
            known = table.records["multiple"][slots]
            priors[len(priors) - len(slots) :] = np.where(slots == ABSENT, 1.0, known)
            opened = Opened(table.records, table.directory)
            _write(opened, priors, _tag_positions(rows), positions, *rows.parts)

    @cached_property
    def _table(self) -> Table:
        table = Table(RATE, len(self.records))
        table.load(self.records)
        return table


def _unseen_keys(declared: Declared) -> Keys:
    """Return the key under which each code's prior is stored."""
    return np.array([salt(field) for field in Declared(codes=declared.codes).fields], np.uint64)


def _tag_positions(rows: Rows) -> Ints:
    return rows.positions(Declared.among(rows.custom_names).tags)


@inlined
def _key(meta: Records, custom: Floats, tag_positions: Ints, row: int, field: int) -> np.uint64:
    """Return the table's key for one of RATED_FIELDS and the declared fields, or 0 if missing."""
    if field < len(RATED_FIELDS):
        tag = np.uint64(meta[row]["tags"][field])
    else:  # Its field's name is mixed in.
        own = custom[row, tag_positions[field - len(RATED_FIELDS)] - len(NAMES)]
        tag = np.uint64(own if own > 0 else 0.0)
    return pair(tag, np.uint64(min(field, len(RATED_FIELDS)) << 32), np.uint64(0))


@short_kernel
def _keys(meta: Records, custom: Floats, tag_positions: Ints) -> Keys:
    keys = np.empty((len(meta), len(RATED_FIELDS) + len(tag_positions)), np.uint64)
    for row in range(len(keys)):
        for field in range(keys.shape[1]):
            keys[row, field] = _key(meta, custom, tag_positions, row, field)
    return keys


@kernel
def _write(
    table: Opened,
    priors: Floats,
    tag_positions: Ints,
    positions: Ints,
    meta: Records,
    built_in: Floats32,
    custom: Floats,
) -> None:
    """Write each field's rate at its position, or its prior for a value that the table lacks."""
    records, places, words = table.records, table.directory.places, table.directory.words
    for row in range(len(meta)):
        for field in range(len(positions)):
            key, position = _key(meta, custom, tag_positions, row, field), positions[field]
            if key and position >= 0:
                slot = slot_of(places, words, key)
                rate = priors[field] if slot == ABSENT else records[slot]["multiple"]
                if position < len(NAMES):
                    built_in[row, position] = rate
                else:
                    custom[row, position - len(NAMES)] = rate
