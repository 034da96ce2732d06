"""The ranker's training sample: a bounded share of a partition's events over a long horizon.

An event is kept if its priority, a hash of its id, is below cutoff × importance. So every row has a
known chance of being here, which training undoes with weights. The cutoff falls as the sample
fills, for old and new rows alike, so the sample stays even over time at any volume.

Rows are only appended: a label adds a new copy of its event's row, and the last copy counts. So
what has been saved needn't be saved again, and other threads can read it without a copy.
"""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Arrays, Bools, Floats, Ints, Keys, Records
from worker.detection.features.catalog import NAMES
from worker.detection.features.matrix import META, Rows
from worker.detection.state.labels import LabelBook
from worker.detection.state.packed_rows import PackedRows, pack_row
from worker.detection.state.recent_events import IdIndex
from worker.native.copy_rows import copy_rows
from worker.native.hash_table import ABSENT
from worker.native.jit import inlined, short_kernel

LabelCounts = dict[int, tuple[int, int]]
"""How many frauds and labels a partition has ever joined, by the id of its first event. That id
tells a partition's history from an earlier one that was reset, or from a backtest's.
"""

MOST_ROWS = 400_000
MOST_BYTES = 280 * 10**6
"""Both bounds are the whole deployment's."""
_INDEX_BYTES = 48
_THINNING = 0.75
_MOST_RISK = 4.0
_IMPORTANCES = 10 ** (np.arange(2 * _MOST_RISK + 1) / 4)
_LABELLED_IMPORTANCE = 30.0
"""That of an event with a risk of 3."""
_LABEL_FIELDS = ("labelled", "fraud", "charged_back", "verdict")


class Sample(NamedTuple):
    """A partition's training sample at one moment. Its rows never change."""

    rows: PackedRows
    cutoff: float
    elapsed: float
    """The elapsed time on the partition's clock, from which the rows' ages follow."""

    def to_arrays(self) -> Arrays:
        return self.rows.to_arrays() | {"cutoff": np.array([self.cutoff, self.elapsed])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(PackedRows.from_arrays(arrays), *arrays["cutoff"].tolist())


class TrainingSample:
    def __init__(self, partition_count: int, horizon_s: float) -> None:
        self.origin = 0
        """The id of the partition's first event: its key in `LabelCounts`."""
        self._rows, self._count = PackedRows.zeros(), 0
        self._index: IdIndex | None = None
        self._partition_count, self._horizon_s = partition_count, horizon_s
        self._cutoff = 1.0
        self._frauds = self._labels = 0

    def __len__(self) -> int:
        return self._count

    @property
    def label_counts(self) -> LabelCounts:
        return {self.origin: (self._frauds, self._labels)} if self._labels else {}

    @property
    def _stale_at(self) -> float:
        """The time by which a quarter of the rows may have expired."""
        first = self._rows.meta["elapsed"][0] if self._count else np.inf
        return float(first + self._horizon_s / _THINNING)

    def view(self, elapsed: float) -> Sample:
        return Sample(self._rows.head(self._count), self._cutoff, elapsed)

    def find(self, ids: Keys) -> Ints:
        """Return the place of each id's last row, or ABSENT. Only labels need the index."""
        self._index = index = self._index or IdIndex(len(self._rows) + 1)
        if index.count < self._count:
            index.append(self._rows.meta["id"][index.count : self._count].copy())
        return index.find(ids)

    def take(self, places: Ints) -> Rows:
        return self._rows.unpack(places)

    def offer(self, rows: Rows, places: Ints, elapsed: float) -> None:
        """Add those of the events at `places` that the sample takes."""
        names = self._rows.custom_names
        wanted = names if rows.custom_names == names else self._rows.names_with(rows)
        if wanted != names or elapsed > self._stale_at:
            self._rebuild(self.view(elapsed).rows, wanted, elapsed)
        meta, built_in, custom = rows.with_custom(wanted).parts
        new = meta, built_in.view(np.int32), custom
        while True:
            done, self._count = _take(*self._rows.parts, self._count, *new, places, self._cutoff)
            if not len(places := places[done:]):
                return
            self._rebuild(self.view(elapsed).rows, wanted, elapsed)

    def label(self, rows: Rows, labels: LabelBook, elapsed: float, date: float) -> Rows:
        """Give these stored rows their labels from the book, and add those that this changes.

        Returns the rows whose label is their first, or the opposite of their last. `elapsed` and
        `date` are the partition clock's.
        """
        meta, before = rows.meta, rows.meta.copy()
        entries = labels.entries(meta["id"])
        meta["labelled"], meta["fraud"] = True, entries["fraud"]
        meta["charged_back"] = entries["charged_back"] & entries["fraud"]
        verdicts = np.where(entries["fraud"], 1, -1)
        meta["verdict"] = np.where(entries["chargeback"], before["verdict"], verdicts)
        just_charged = meta["charged_back"] & ~before["charged_back"]
        meta["label_delay_s"][just_charged] = self._delays_s(meta, entries, elapsed, date)[
            just_charged
        ]
        changed = reduce(or_, (meta[name] != before[name] for name in _LABEL_FIELDS))
        if len(places := changed.nonzero()[0]):
            self.offer(rows, places, elapsed)
        news = ~before["labelled"] | (meta["fraud"] != before["fraud"])
        # A correction counts as a fraud either way: it changes what is known of fraud.
        self._frauds += int(np.count_nonzero(news & (meta["fraud"] | before["labelled"])))
        self._labels += int(np.count_nonzero(news))
        return rows.take(news)

    def keep_columns(self, names: tuple[str, ...], elapsed: float) -> None:
        self._rebuild(self.view(elapsed).rows, names, elapsed)

    def forget(self, cards: Keys) -> None:
        rows = self.view(0).rows
        if (gone := np.isin(rows.meta["card"], cards)).any():
            self._replace(rows, np.flatnonzero(~gone), rows.custom_names)

    def to_arrays(self, elapsed: float) -> Arrays:
        counts = np.array([self.origin, self._frauds, self._labels], np.uint64)
        return {"counts": counts, **self.view(elapsed).to_arrays()}

    def load(self, arrays: Arrays) -> None:
        self.origin, self._frauds, self._labels = arrays["counts"].tolist()
        rows, self._cutoff, elapsed = Sample.from_arrays(arrays)
        if len(rows) > self._capacity(rows.custom_names):
            self._rebuild(rows, rows.custom_names, elapsed)
        elif len(rows):
            self._replace(rows, np.arange(len(rows)), rows.custom_names)

    def _delays_s(self, meta: Records, entries: Records, elapsed: float, date: float) -> Floats:
        """Return how long each label took: until now, or until its own `known_at` if it has one."""
        age_s = elapsed - meta["elapsed"]
        stated_s = age_s + entries["touched"] - date
        has_own = (entries["sent_at"] == np.inf) & (stated_s <= self._horizon_s)
        delays_s: Floats = np.where(has_own, stated_s, age_s).clip(0)
        return delays_s

    def _capacity(self, names: tuple[str, ...]) -> int:
        row_bytes = META.itemsize + 2 * len(NAMES) + 8 * len(names) + _INDEX_BYTES
        return max(min(MOST_ROWS, MOST_BYTES // row_bytes) // self._partition_count, 4)

    def _rebuild(self, rows: PackedRows, names: tuple[str, ...], elapsed: float) -> None:
        """Drop rows that have expired or been replaced, and thin the rest if they are too many."""
        meta, capacity = rows.meta, self._capacity(names)
        kept = np.flatnonzero(is_last_copy(meta) & (elapsed - meta["elapsed"] <= self._horizon_s))
        needed_cutoff = meta["priority"][kept] / meta["importance"][kept]
        while np.count_nonzero(needed_cutoff < self._cutoff) > _THINNING * capacity:
            self._cutoff *= _THINNING
        kept = kept[needed_cutoff < self._cutoff]
        self._replace(rows, kept[np.argsort(meta["elapsed"][kept], kind="stable")], names)
        if self._cutoff < 1 and len(kept) < capacity / 4:
            # Traffic has fallen. New rows get a better chance, and the old ones keep theirs.
            self._cutoff *= 2
            self._rows.meta["importance"][: len(kept)] /= 2

    def _replace(self, rows: PackedRows, chosen: Ints, names: tuple[str, ...]) -> None:
        self._index, self._count = None, len(chosen)
        empty = PackedRows.zeros(self._capacity(names), names)
        self._rows = empty.written(np.arange(len(chosen)), rows.with_custom(names), chosen)


def is_last_copy(meta: Records) -> Bools:
    """Mark each row of a sample that no later label has replaced."""
    labelled = np.flatnonzero(meta["labelled"])
    if not len(labelled):
        return np.ones(len(meta), bool)
    ids, index = meta["id"].copy(), IdIndex(len(labelled))
    index.append(ids[labelled])
    last = index.find(ids)
    marked: Bools = (last == ABSENT) | (labelled[last] == np.arange(len(ids)))
    return marked


def keep_likelier(rows: Rows, found_anyway: Bools) -> None:
    """Raise the importance of newly labelled events that were found whether sampled or not."""
    raised = found_anyway & ~rows.meta["labelled"]
    rows.meta["importance"][raised] = rows.meta["importance"][raised].clip(_LABELLED_IMPORTANCE)


@inlined
def importance_at(risk: float) -> float:
    """Return 10^(risk / 2) in steps: one event in a hundred is ten times as likely to be kept."""
    return float(_IMPORTANCES[int(2 * min(risk, _MOST_RISK))] if risk > 0 else 1.0)


@short_kernel
def importance(risk: Floats) -> Floats:
    values = np.empty(len(risk))
    for i, it in enumerate(risk):
        values[i] = importance_at(it)
    return values


@short_kernel
def _take(
    meta: Records,
    packed: NDArray[Any],
    custom: Floats,
    count: int,
    new_meta: Records,
    new_bits: NDArray[np.int32],
    new_custom: Floats,
    places: Ints,
    cutoff: float,
) -> tuple[int, int]:
    """Append the new rows at `places` that the sample takes, until it is full.

    Returns how many places it has got through, and the sample's count.
    """
    for done, row in enumerate(places):
        event = new_meta[row]
        if event["priority"] < cutoff * event["importance"] and not event["over_limit"]:
            if count == len(meta):
                return done, count
            copy_rows(meta, count, new_meta, row, 1)
            pack_row(packed, count, new_bits, row)
            copy_rows(custom, count, new_custom, row, 1)
            count += 1
    return len(places), count
