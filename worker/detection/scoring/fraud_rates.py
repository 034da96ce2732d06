"""How common fraud has been for each merchant, category, country, channel and BIN.

The rates are counted in the training sample at each refit, and are part of the model. The ranker
trains on the merchant's and BIN's rates that an event was scored with, which can't hold its label.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from worker.arrays import Bools, Floats, Floats32, Ints, Keys, Records
from worker.detection.features.catalog import NAMES, RATED_FIELDS, F
from worker.detection.features.matrix import DECIMALS, Rows
from worker.native.hash_table import ABSENT, Table, paired, record
from worker.native.jit import short_kernel

RATE = record(("multiple", "f8"))
_COLUMNS = np.array([NAMES.index(f"{field}_fraud_rate") for field in RATED_FIELDS])
_ENTITY_COLUMNS = [F.merchant_fraud_rate, F.bin_fraud_rate]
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
        """Compute (frauds + 1) / (frauds expected at the overall rate + 1) for each value."""
        if not fraud.any():
            return cls.none()
        weights = weights / weights[fraud].mean()
        keys, which = np.unique(_keys(rows.meta).ravel(), return_inverse=True)
        frauds = np.bincount(which, np.repeat(weights * fraud, len(RATED_FIELDS)))
        expected = np.bincount(which, np.repeat(weights, len(RATED_FIELDS)))
        expected *= np.count_nonzero(fraud) / weights.sum()
        kept = (keys != 0) & ((frauds > 0) | (expected > _LEAST_EXPECTED))
        records = np.zeros(np.count_nonzero(kept), RATE)
        records["key"] = keys[kept]
        # In steps, since the last digits would tell the trees which refit scored a row.
        steps = np.rint(_STEPS * np.log2((frauds[kept] + 1) / (expected[kept] + 1)))
        records["multiple"] = np.exp2(steps / _STEPS).round(DECIMALS)
        return cls(records)

    def write_features(self, rows: Rows) -> None:
        if len(self.records):
            keys = _keys(rows.meta).ravel()
            _write(self._table.records, self._table.find(keys), keys, _COLUMNS, rows.built_in)

    def renew_codes(self, rows: Rows) -> None:
        """Give stored rows today's rates of their categories, countries and channels.

        One label hardly moves those, while their values of the day would tell the trees the date.
        """
        kept = rows.built_in[:, _ENTITY_COLUMNS]
        self.write_features(rows)
        rows.built_in[:, _ENTITY_COLUMNS] = kept

    @cached_property
    def _table(self) -> Table:
        table = Table(RATE, len(self.records))
        table.load(self.records)
        return table


@short_kernel
def _keys(meta: Records) -> Keys:
    """Return (rows, RATED_FIELDS) keys of the table, and 0 where the event lacks the field."""
    tags = np.empty(len(meta) * len(RATED_FIELDS), np.uint64)
    fields = np.empty_like(tags)
    for i, event in enumerate(meta):
        for field, tag in enumerate(event["tags"]):
            at = i * len(RATED_FIELDS) + field
            tags[at], fields[at] = tag, field << 32
    return paired(tags, fields, np.uint64(0)).reshape(-1, len(RATED_FIELDS))


@short_kernel
def _write(records: Records, slots: Ints, keys: Keys, columns: Ints, built_in: Floats32) -> None:
    for at, slot in enumerate(slots):
        if keys[at]:
            row, field = divmod(at, len(columns))
            built_in[row, columns[field]] = 1.0 if slot == ABSENT else records[slot]["multiple"]
