"""Python code that runs once for each distinct value, and not once for each event."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from worker.arrays import Ints, Keys
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.hashing import distinct, hash_column
from worker.events.rejections import Sieve, Unusable

T = TypeVar("T")

REMEMBERED = 2**18
REMEMBERED_CODES = 2**14
"""Real codes are few, so a flood of made-up ones gets less memory than names do."""


def raw_keys(cells: RawColumn) -> Keys:
    return hash_column(cells.kind, cells.value, cells.data)[0]


class Lookup(Generic[T]):
    """Applies a function of one raw value to cells, and remembers its recent answers.

    The function must answer alike for an integer and its digits, for text and the same text
    trimmed, and for blank text and None. Where it raises `Unusable` the row is dropped.
    """

    def __init__(self, function: Callable[[Any], T], remembered: int = REMEMBERED) -> None:
        self._function, self._remembered = function, remembered
        self._blank = function(None)
        self._answers: dict[int, T] = {}

    def __call__(
        self, cells: RawColumn, sieve: Sieve, rows: Ints | None = None, keys: Keys | None = None
    ) -> tuple[Ints, list[T]]:
        """A list of answers, and each cell's index into it.

        `rows` are the cells' rows in the sieve, and `keys` their `raw_keys`, if known.
        """
        keys = raw_keys(cells) if keys is None else keys
        codes, firsts = distinct(keys)
        wanted = keys[firsts].tolist()
        try:
            return codes, list(map(self._answers.__getitem__, wanted))
        except KeyError:
            faults = self._learn(wanted, cells.take(firsts))
        if faults:
            failed = np.isin(codes, list(faults)).nonzero()[0]
            for row, code in zip(
                failed if rows is None else rows[failed], codes[failed], strict=True
            ):
                sieve.dropped.setdefault(int(row), faults[code])
        return codes, [self._answers.get(key, self._blank) for key in wanted]

    def _learn(self, keys: list[int], cells: RawColumn) -> dict[int, Unusable]:
        if len(self._answers) > self._remembered:
            self._answers.clear()
        new = [code for code, key in enumerate(keys) if key not in self._answers]
        faults = {}
        for code, value in zip(new, cells.take(np.array(new, np.int64)).tolist(), strict=True):
            try:
                self._answers[keys[code]] = self._function(value)
            except Unusable as fault:
                faults[code] = fault.with_traceback(None)
        return faults
