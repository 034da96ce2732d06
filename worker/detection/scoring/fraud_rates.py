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
from worker.native.hash_table import ABSENT, Table, paired, record
from worker.native.jit import short_kernel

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
        weights, by_field = weights / weights[fraud].mean(), _keys_of(rows)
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
            keys = _keys_of(rows).ravel()
            table, unseen = self._table, np.full(len(positions), ABSENT)
            if len(codes := _unseen_keys(Declared.among(rows.custom_names))):
                unseen[-len(codes) :] = table.find(codes)
            slots = table.find(keys)
            _write(table.records, (slots, unseen), keys, positions, rows.built_in, rows.custom)

    @cached_property
    def _table(self) -> Table:
        table = Table(RATE, len(self.records))
        table.load(self.records)
        return table


def _unseen_keys(declared: Declared) -> Keys:
    """Return the key under which each code's prior is stored."""
    return np.array([salt(field) for field in Declared(codes=declared.codes).fields], np.uint64)


def _keys_of(rows: Rows) -> Keys:
    return _keys(rows.meta, rows.custom, rows.positions(Declared.among(rows.custom_names).tags))


@short_kernel
def _keys(meta: Records, custom: Floats, tag_positions: Ints) -> Keys:
    """Return (rows, RATED_FIELDS and declared fields) keys of the table, or 0 if missing."""
    width = len(RATED_FIELDS) + len(tag_positions)
    tags, fields = np.zeros(len(meta) * width, np.uint64), np.zeros(len(meta) * width, np.uint64)
    for i, event in enumerate(meta):
        for field, tag in enumerate(event["tags"]):
            tags[i * width + field], fields[i * width + field] = tag, field << 32
        for at, position in enumerate(tag_positions, i * width + len(RATED_FIELDS)):
            own = custom[i, position - len(NAMES)]
            if own > 0:  # Its field's name is mixed in.
                tags[at], fields[at] = own, len(RATED_FIELDS) << 32
    return paired(tags, fields, np.uint64(0)).reshape(-1, width)


@short_kernel
def _write(
    records: Records,
    slots: tuple[Ints, Ints],
    keys: Keys,
    positions: Ints,
    built_in: Floats32,
    custom: Floats,
) -> None:
    """Write each field's rate. `slots` are those of the keys, and of each field's prior."""
    for row in range(len(built_in)):
        for field, position in enumerate(positions):
            at = row * len(positions) + field
            if keys[at] and position >= 0:
                slot = slots[1][field] if slots[0][at] == ABSENT else slots[0][at]
                rate = 1.0 if slot == ABSENT else records[slot]["multiple"]
                if position < len(NAMES):
                    built_in[row, position] = rate
                else:
                    custom[row, position - len(NAMES)] = rate
