"""The state of one partition: its clock, profiles, cases and stored events."""

from typing import Self

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Ints, Keys, Records, nest, unnest
from worker.detection.alerting.cases import Cases
from worker.detection.clock import Clock
from worker.detection.features.declared import Declared
from worker.detection.features.matrix import Rows, joined
from worker.detection.features.profiles import Profiles
from worker.detection.shared.code_limits import MOST_CODES
from worker.detection.state import window_counts
from worker.detection.state.kept_features import KeptFeatures
from worker.detection.state.labels import LabelBook
from worker.detection.state.markers import Markers
from worker.detection.state.recent_events import RecentEvents
from worker.detection.state.reservoir import SLICES, Reservoir
from worker.detection.state.training_sample import (
    LabelCounts,
    TrainingSample,
    importance,
    keep_likelier,
)
from worker.detection.training.training_data import TrainingData, sample_size
from worker.logs import Notice
from worker.native.hash_table import ABSENT
from worker.native.splitmix import uniform_hash
from worker.settings import Settings
from worker.times import iso_time

LARGEST_PIECE = 8192
"""The most events that a partition takes at once. Sharing out a limit stops at this size."""
_NO_ROWS = Rows.zeros()


def write_sampling_fields(meta: Records, elapsed: Floats, settings: Settings) -> None:
    """Write the fields of scored events by which the samples choose them."""
    meta["slice"] = window_counts.slices_at(elapsed, settings.forest.window / SLICES)
    meta["priority"] = uniform_hash(meta["id"], settings.seed)
    meta["importance"] = importance(meta["risk"].astype(np.float64))


class PartitionState:
    def __init__(self, settings: Settings, partition_count: int) -> None:
        def share(bound: int) -> int:
            return max(bound // partition_count, min(bound, LARGEST_PIECE))

        history, size = settings.history, sample_size(settings)
        self._slice_s = settings.forest.window / SLICES
        self.clock = Clock()
        self._counts = window_counts.empty_counts()
        # More than its share, since the busiest partition sets the sampling rate of all.
        self._reservoir = Reservoir(min(3 * size // (2 * partition_count), size))
        self._declared = Declared.of(settings.input).columns
        self._kept = KeptFeatures() if settings.input.features is None else None
        most_cards = share(history.max_cards)
        self.profiles = Profiles(most_cards, history.idle_expiry, len(settings.input.entities))
        self.cases = Cases(most_cards, settings.alerts.case_gap, self.clock)
        self.recent = RecentEvents(share(history.recent_events))
        self.flagged = RecentEvents(share(history.flagged_events))
        self.sample = TrainingSample(partition_count, history.horizon)
        self.shared: Arrays = {}
        """The shared history that was stored with this partition, until it is adopted."""
        self.feed: Arrays = {}
        """The state of its worker's `FeedWatch` at the last snapshot."""
        self.over_limit = 0
        """Events with a code too many, since the last notice."""
        self._erased: Floats = np.zeros(0)  # The times of the markers that it has had.

    @property
    def events(self) -> int:
        """How many events the partition has ever scored."""
        return self.clock.events

    @property
    def time(self) -> float:
        return self.clock.date

    @property
    def window(self) -> window_counts.Window:
        return window_counts.Window.of(self._dated_counts(), self._slice + self.slices_skipped)

    @property
    def label_counts(self) -> LabelCounts:
        return self.sample.label_counts

    @property
    def _slice(self) -> int:
        return int(self.clock.elapsed // self._slice_s)

    @property
    def slices_skipped(self) -> int:
        """The slices that the clock has skipped in leaps.

        Adding them to a slice of elapsed time gives a slice by date, on which partitions agree.
        """
        return round((self.clock.date - self.clock.elapsed) / self._slice_s)

    def _dated_counts(self) -> Records:
        counts = self._counts.copy()
        counts["slice"] += self.slices_skipped
        return counts

    def admit(self, ids: Keys) -> tuple[Bools, int]:
        """Return which ids are not repeats, and how many. `keep` must then store their rows."""
        if not self.events:
            self.sample.origin = int(ids[0])
        return self.recent.reserve(ids, self.flagged.find(ids))

    def keep(self, rows: Rows, places: Ints, opens_case: Bools, trainable: Bools) -> None:
        """Store the events that were last admitted, once scored and given `write_sampling_fields`.

        They are at `places` in the rows of a batch, and in the other arrays.
        """
        meta = rows.meta
        flagged = window_counts.count(self._counts, meta, rows.built_in, opens_case, places)
        is_counting = self._kept is not None and self._kept.is_counting
        if is_counting or rows.custom_names != self.recent.rows.custom_names:
            rows = self._in_kept_columns(rows if len(places) == len(rows) else rows.take(places))
            trainable, places = trainable[places], np.arange(len(places))
            flagged = np.flatnonzero(rows.meta["flagged"])
        self.sample.offer(rows, places, self.clock.elapsed)
        self.recent.fill_latest(rows, places)
        if len(flagged):
            self.flagged.add(rows, flagged)
        self._reservoir.offer(rows, places, trainable, self._slice)

    def take_notices(self) -> list[Notice]:
        """Return notices of clock leaps and of too many codes since the last call."""
        notices = []
        if (leap_s := self.clock.take_leap_s()) is not None:
            notices.append(
                Notice("clock_leapt", {"by_s": round(leap_s), "now": iso_time(self.time)})
            )
        if self.over_limit:
            limits = {f"most_{name}": most for name, most in MOST_CODES.items()}
            notices.append(Notice("too_many_codes", {"events": self.over_limit, **limits}))
            self.over_limit = 0
        return notices

    def _in_kept_columns(self, rows: Rows) -> Rows:
        """Reduce rows to the custom features that get a stored column."""
        if self._kept is None:
            return rows
        changed = self._kept.observe(*_users_features(rows))
        names = ("amount", *self._kept.names, *self._declared)
        if changed:
            for store in (self.recent, self.flagged, self._reservoir):
                store.keep_columns(names)
            self.sample.keep_columns(names, self.clock.elapsed)
        return rows.with_custom(names)

    def find_rows(self, ids: Keys, *, exact: bool = False) -> Rows:
        """Return the stored rows of these events, less any that are no longer held.

        The sample's rows have the latest labels and weights, but only three digits of each built-in
        feature. With `exact` they come last.
        """
        found, stores = [], (self.sample, self.flagged, self.recent)
        for store in stores[::-1] if exact else stores:
            places = store.find(ids)
            if len(held := places[places != ABSENT]):
                found.append(store.take(held))
                if not len(ids := ids[places == ABSENT]):
                    break
        return joined(found) if found else _NO_ROWS

    def label(self, rows: Rows, labels: LabelBook) -> None:
        """Apply the book's labels to these rows of `find_rows`, in the sample and in cases."""
        # A restart reads settled labels again, and one by one they would undo their corrections.
        if (again := rows.meta["labelled"]).any():
            rows = rows.take(~(again & labels.is_settled(rows.meta["id"])))
        ids = rows.meta["id"].copy()
        recent, flagged = self.recent.find(ids), self.flagged.find(ids)
        keep_likelier(rows, (recent != ABSENT) | (flagged != ABSENT))
        news = self.sample.label(rows, labels, self.clock.elapsed, self.time)
        # So that a label which the sample didn't take is not news again.
        for store, places in ((self.recent, recent), (self.flagged, flagged)):
            store.rows.meta[places[places != ABSENT]] = rows.meta[places != ABSENT]
        self.cases.apply_labels(news, self.time)

    def forget(self, markers: Markers) -> bool:
        """Erase the cards of the markers that are new here. True if it must be saved again."""
        if self._erased is markers.times:
            return False
        erased, self._erased = self._erased, markers.times
        if self.events and len(cards := markers.cards[~np.isin(markers.times, erased)]):
            stores = self.recent, self.flagged, self._reservoir, self.sample
            for part in (self.profiles, self.cases, *stores):
                part.forget(cards)
        return not np.array_equal(erased, markers.times)

    def training_data(
        self, labels: LabelBook, snapshot: Arrays | None = None, changed_at: int | None = None
    ) -> TrainingData:
        """Copy what a refit needs from this partition, so that another thread can use it.

        A `snapshot` that was just taken shares its copy of the reservoir. For a refit at once,
        the model's `changed_at` spares copying half of it.
        """
        if changed_at is not None and not self.slices_skipped:
            sample = self._reservoir.rows_for_refit(self._slice, changed_at)
        elif snapshot is None or self.slices_skipped:
            sample = self._reservoir.needed_rows(self._slice)
            sample.meta["slice"] += self.slices_skipped
        else:
            sample = Rows.from_arrays(unnest(snapshot, "reservoir"))
        return TrainingData(
            reservoir=sample,
            fraud=labels.confirms(sample.meta["id"]),
            size=self._reservoir.size,
            counts=self._dated_counts(),
            sample=self.sample.view(self.clock.elapsed),
            label_counts=self.label_counts,
            now=self._slice + self.slices_skipped,
            time=self.time,
        )

    @property
    def copy_bytes(self) -> int:
        """Roughly how much `to_arrays` copies."""
        rows = len(self.recent) + len(self.flagged) + self._reservoir.pruned_count
        row_bytes = sum(part[:1].nbytes for part in self.recent.rows.parts)
        tables = self.cases.table, *self.profiles.tables.values()
        return rows * row_bytes + sum(table.used.nbytes for table in tables)

    def to_arrays(self) -> Arrays:
        """Copy the state as plain arrays, which later events don't change."""
        return {
            "clock": self.clock.record.copy(),
            "slice_s": np.array([self._slice_s]),
            "tally": self._counts.copy(),
            "cases": self.cases.table.copy(),
            "erased": self._erased,
        } | nest(
            feed=self.feed,
            profiles=self.profiles.to_arrays(),
            reservoir=self._reservoir.needed_rows(self._slice).to_arrays(),
            recent=self.recent.to_arrays(),
            flagged=self.flagged.to_arrays(),
            sample=self.sample.to_arrays(self.clock.elapsed),
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays, settings: Settings, partition_count: int) -> Self:
        """Restore a snapshot under the current settings, whatever they were when it was saved."""
        state = cls(settings, partition_count)
        state.clock.load(arrays["clock"])
        state.feed = {name: it.copy() for name, it in unnest(arrays, "feed").items()}
        state._erased = arrays.get("erased", state._erased).copy()
        state.shared = unnest(arrays, "shared")
        state.profiles.load(unnest(arrays, "profiles"))
        state.cases.table.load(arrays["cases"])
        state.recent.add(recent := Rows.from_arrays(unnest(arrays, "recent")))
        if state._kept is not None:
            state._kept.restore(*_users_features(recent))
        state.flagged.add(Rows.from_arrays(unnest(arrays, "flagged")))
        state.sample.load(unnest(arrays, "sample"))
        sample = Rows.from_arrays(unnest(arrays, "reservoir"))
        state._restore_window(sample, arrays["tally"], float(arrays["slice_s"][0]))
        return state

    def _restore_window(self, sample: Rows, counts: Records, saved_slice_s: float) -> None:
        if saved_slice_s == self._slice_s:
            self._counts[:] = counts
        else:
            sample = sample.take(np.arange(len(sample)))
            sample.meta["slice"] = sample.meta["slice"] * saved_slice_s // self._slice_s
            self._counts = window_counts.resliced(counts, saved_slice_s / self._slice_s)
        self._reservoir.offer(
            sample, np.arange(len(sample)), np.ones(len(sample), bool), self._slice
        )


def _users_features(rows: Rows) -> tuple[tuple[str, ...], Floats]:
    """Return the names and values of the custom columns but the amount and the declared ones."""
    declared = set(Declared.among(rows.custom_names).columns)
    if not declared:
        return rows.custom_names[1:], rows.custom[:, 1:]
    names = tuple(name for name in rows.custom_names[1:] if name not in declared)
    return names, rows.matrix(names)
