"""A bounded, uniform sample of rows that doesn't depend on how they arrive."""

import numpy as np

from worker.arrays import Bools, Floats, Keys

Columns = tuple[str, ...]


class RowSample:
    """Keeps the rows with the smallest keys. Keys are hashes, so that is a uniform choice."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._parts: list[tuple[Keys, Floats, Columns]] = []
        self._held = 0
        self._cutoff = np.uint64(2**64 - 1)

    def wants(self, keys: Keys) -> Bools:
        """Which keys can still enter the sample, so that callers need not build other rows."""
        return keys <= self._cutoff

    def offer(self, keys: Keys, rows: Floats, columns: Columns) -> None:
        chosen = np.flatnonzero(self.wants(keys))
        if len(chosen):
            self._parts.append((keys[chosen], rows[chosen], columns))
            self._held += len(chosen)
            if self._held >= 2 * self._capacity:
                self.rows()

    def rows(self) -> tuple[Floats, Columns]:
        """The sample, and its columns by name. A value is NaN where its row lacked the column."""
        if not self._parts:
            return np.empty((0, 0)), ()
        names = tuple(sorted({name for _, _, columns in self._parts for name in columns}))
        keys = np.concatenate([keys for keys, _, _ in self._parts])
        rows = np.concatenate([select(rows, columns, names) for _, rows, columns in self._parts])
        kept = np.argsort(keys, kind="stable")[: self._capacity]
        self._parts, self._held = [(keys[kept], rows[kept], names)], len(kept)
        if self._held == self._capacity:
            self._cutoff = keys[kept[-1]]
        return rows[kept], names


def select(rows: Floats, columns: Columns, wanted: Columns) -> Floats:
    """The wanted columns, as a copy, with NaN for any that the rows lack."""
    if columns == wanted:
        return rows.copy()
    place = {name: index for index, name in enumerate(columns)}
    padded = np.column_stack([rows, np.full(len(rows), np.nan)])
    return padded.take([place.get(name, -1) for name in wanted], axis=1)
