"""Store a partition's training sample as blocks of rows, each named by its content.

The sample is large and is only appended to, so a snapshot writes just the blocks that are new.
"""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from worker.arrays import Arrays, nest, unnest
from worker.detection.features.matrix import joined
from worker.detection.state.packed_rows import PackedRows
from worker.store.blobs import BlobStore, Entry, Manifest
from worker.store.codec import Damaged

BLOCK_ROWS = 2048


class SampleBlocks:
    """Every method may raise `StoreUnavailable`."""

    def __init__(self, blobs: BlobStore) -> None:
        self.missing = 0
        """How many blocks the last `read` did not find intact."""
        self._blobs = blobs
        self._last_read: dict[str, PackedRows] = {}

    def write(self, rows: PackedRows, in_use: Collection[str]) -> list[str]:
        """Store the blocks of these rows that are not stored yet. Returns the names of all.

        Other blocks are deleted first, unless `in_use`, so failed snapshots leave nothing for long.
        """
        views = (rows.view(slice(at, at + BLOCK_ROWS)) for at in range(0, len(rows), BLOCK_ROWS))
        blocks = {_name(block): block for block in views}
        stored = self.keep_only({*blocks, *in_use})
        for name, block in blocks.items():
            if name not in stored:
                self._blobs.add(nest(sample=block.to_arrays()), {"name": name}, _listed)
        return list(blocks)

    def keep_only(self, names: Collection[str]) -> set[str]:
        """Delete all other blocks, and return the names of those that were stored."""
        if (stored := self.stored()).difference(names):
            self._blobs.change(partial(_with_only, names))
        return stored

    def stored(self) -> set[str]:
        return set(self._entries())

    def read(self, names: Sequence[str]) -> Arrays:
        """Join these blocks, as the arrays of a snapshot. Those of the last read are reused."""
        stored, blocks = self._entries(), {}
        for name in names:
            with suppress(Damaged, KeyError):  # As when its owner has just thinned the sample.
                blocks[name] = self._last_read.get(name) or self._read(stored[name])
        self.missing, self._last_read = len(names) - len(blocks), {}
        if not blocks:
            return {}
        rows, start = joined(list(blocks.values())), 0
        for name, block in blocks.items():
            self._last_read[name] = rows.view(slice(start, start + len(block)))
            start += len(block)
        return nest(sample=rows.to_arrays())

    def _read(self, entry: Entry) -> PackedRows:
        return PackedRows.from_arrays(unnest(self._blobs.read(entry), "sample"))

    def _entries(self) -> dict[str, Entry]:
        return {entry.about["name"]: entry for entry in self._blobs.manifest().entries}


def without_sample(arrays: Arrays) -> Arrays:
    """Leave out the rows of the training sample, if the arrays have one."""
    if not (sample := unnest(arrays, "sample")):
        return arrays
    return arrays | nest(sample=PackedRows.from_arrays(sample).head(0).to_arrays())


def _name(block: PackedRows) -> str:
    """Hash the META records, which hold the ids, the scores and the labels, and the columns."""
    digest = hashlib.sha1(block.meta.view(np.uint8).data, usedforsecurity=False)
    digest.update("\0".join(block.names).encode())
    return digest.hexdigest()[:16]


def _listed(now: Manifest, entry: Entry) -> Manifest:
    return Manifest((entry, *now.entries))


def _with_only(names: Collection[str], now: Manifest) -> Manifest:
    return Manifest(tuple(entry for entry in now.entries if entry.about["name"] in names))
