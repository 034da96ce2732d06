"""Runs a Python function once for each distinct value of a column, and not once for each event."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from worker.arrays import Ints, Keys
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.hashing import distinct, hash_column
from worker.events.rejections import DroppedRows, Reject

T = TypeVar("T")

CACHE_SIZE = 2**18
CODE_CACHE_SIZE = 2**14
"""Real codes are few, so their cache is smaller. That bounds what a flood of bad ones can take."""


def raw_keys(column: RawColumn) -> Keys:
    return hash_column(column.kind, column.value, column.data, False)[0]


class Lookup(Generic[T]):
    """Applies a function to each value of a raw column, and caches the results.

    The cache is keyed by the value's hash, so the function must give the same result for an integer
    and its digits, for text and the same text trimmed, and for blank text and None. Where it raises
    `Reject` the row is dropped.
    """

    def __init__(self, function: Callable[[Any], T], cache_size: int = CACHE_SIZE) -> None:
        self._function, self._cache_size = function, cache_size
        self._blank = function(None)
        self._cache: dict[int, T] = {}

    def __call__(
        self,
        column: RawColumn,
        dropped: DroppedRows,
        rows: Ints | None = None,
        keys: Keys | None = None,
    ) -> tuple[Ints, list[T]]:
        """Return each row's index into a list of distinct results, and that list.

        `rows` are the rows' numbers in the whole batch, if the column is only a part of it. `keys`
        are their `raw_keys`, if already computed.
        """
        keys = raw_keys(column) if keys is None else keys
        codes, firsts = distinct(keys)
        wanted = keys[firsts].tolist()
        try:
            return codes, list(map(self._cache.__getitem__, wanted))
        except KeyError:
            errors = self._compute(wanted, column.take(firsts))
        if errors:
            failed = np.isin(codes, list(errors)).nonzero()[0]
            for row, code in zip(
                failed if rows is None else rows[failed], codes[failed], strict=True
            ):
                dropped.by_row.setdefault(int(row), errors[code])
        return codes, [self._cache.get(key, self._blank) for key in wanted]

    def _compute(self, keys: list[int], column: RawColumn) -> dict[int, Reject]:
        if len(self._cache) > self._cache_size:
            self._cache.clear()
        new = [code for code, key in enumerate(keys) if key not in self._cache]
        errors = {}
        for code, value in zip(new, column.take(np.array(new, np.int64)).tolist(), strict=True):
            try:
                self._cache[keys[code]] = self._function(value)
            except Reject as error:
                errors[code] = error.with_traceback(None)
        return errors
