"""The ranker's training sample: a bounded share of a partition's events over a long horizon.

An event is kept if its priority, a hash of its id, is below cutoff × importance. So every row has a
known chance of being here, which training undoes with weights. The cutoff falls as the sample
fills, for old and new rows alike, so the sample stays even over time at any volume.

Rows are only appended: a label adds a new copy of its event's row, and the last copy counts. So
what has been saved needn't be saved again, and other threads can read it without a copy.
"""

from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Ints, Keys, Records
from worker.detection.features.catalog import NAMES
from worker.detection.features.matrix import META, Rows
from worker.detection.state.labels import LabelBook
from worker.detection.state.recent_events import RecentEvents
from worker.native.hash_table import ABSENT
from worker.native.jit import short_kernel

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
_LABELLED_IMPORTANCE = 30.0
"""That of an event with a risk of 3."""
_LABEL_FIELDS = ("labelled", "fraud", "charged_back", "verdict")


class Sample(NamedTuple):
    """A partition's training sample at one moment. Its rows never change."""

    rows: Rows
    cutoff: float
    elapsed: float
    """The elapsed time on the partition's clock, from which the rows' ages follow."""

    def to_arrays(self) -> Arrays:
        return self.rows.to_arrays() | {"cutoff": np.array([self.cutoff, self.elapsed])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(Rows.from_arrays(arrays), *arrays["cutoff"].tolist())


class TrainingSample:
    def __init__(self, partition_count: int, horizon_s: float) -> None:
        self.origin = 0
        """The id of the partition's first event: its key in `LabelCounts`."""
        self.store = RecentEvents(1)
        self._partition_count, self._horizon_s = partition_count, horizon_s
        self._cutoff = 1.0
        self._frauds = self._labels = 0

    @property
    def label_counts(self) -> LabelCounts:
        return {self.origin: (self._frauds, self._labels)} if self._labels else {}

    def view(self, elapsed: float) -> Sample:
        return Sample(self.store.rows.head(len(self.store)), self._cutoff, elapsed)

    def offer(self, rows: Rows, elapsed: float) -> None:
        """Add those of these newly scored events that the sample takes."""
        self._append(rows, elapsed)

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
        changed = np.any([meta[name] != before[name] for name in _LABEL_FIELDS], axis=0)
        if changed.any():
            self._append(rows.take(changed), elapsed)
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
        row_bytes = META.itemsize + 4 * len(NAMES) + 8 * len(names) + _INDEX_BYTES
        return max(min(MOST_ROWS, MOST_BYTES // row_bytes) // self._partition_count, 4)

    def _append(self, rows: Rows, elapsed: float) -> None:
        store, chosen = self.store, _taken(rows.meta, self._cutoff)
        held = store.rows
        is_stale = len(store) and elapsed - held.meta["elapsed"][0] > self._horizon_s / _THINNING
        names = held.names_with(rows)
        if is_stale or len(store) + len(chosen) > len(held) or names != held.custom_names:
            self._rebuild(held.head(len(store)), names, elapsed)
            # A small sample may need thinning again before one batch is in.
            step = len(self.store.rows) - len(self.store)
            for start in range(0, len(rows), step):
                self._append(rows.view(slice(start, start + step)), elapsed)
        elif len(chosen):
            store.append(rows, chosen)

    def _rebuild(self, rows: Rows, names: tuple[str, ...], elapsed: float) -> None:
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
            self.store.rows.meta["importance"][: len(kept)] /= 2

    def _replace(self, rows: Rows, chosen: Ints, names: tuple[str, ...]) -> None:
        self.store = RecentEvents(self._capacity(names), names)
        self.store.append(rows.with_custom(names), chosen)


def is_last_copy(meta: Records) -> Bools:
    """Mark each row of a sample that no later label has replaced."""
    labelled = np.flatnonzero(meta["labelled"])
    ids: Keys = meta["id"].copy()
    last = RecentEvents.index_of(ids[labelled], ids)
    marked: Bools = (last == ABSENT) | (np.append(labelled, 0)[last] == np.arange(len(ids)))
    return marked


def keep_likelier(rows: Rows, found_anyway: Bools) -> None:
    """Raise the importance of newly labelled events that were found whether sampled or not."""
    raised = found_anyway & ~rows.meta["labelled"]
    rows.meta["importance"][raised] = rows.meta["importance"][raised].clip(_LABELLED_IMPORTANCE)


@short_kernel
def importance(risk: Floats) -> Floats:
    """Return 10^(risk / 2): one event in a hundred is ten times as likely to be kept."""
    values = np.ones(len(risk))
    for i, it in enumerate(risk):
        if it >= 0.5:  # In steps, which spares most events the power.
            values[i] = 10 ** (np.floor(2 * min(it, _MOST_RISK)) / 4)
    return values


@short_kernel
def _taken(meta: Records, cutoff: float) -> Ints:
    chosen, count = np.empty(len(meta), np.int64), 0
    for i, event in enumerate(meta):
        chosen[count] = i
        count += (event["priority"] < cutoff * event["importance"]) & ~event["over_limit"]
    return chosen[:count]
