"""The detector that `run` and `backtest` both drive. Call one from a single thread."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from worker.arrays import Arrays, Bools, Floats, Ints, Keys, nest
from worker.detection.alerting.cases import Assigned, assign_attacks
from worker.detection.alerting.policy import Policy
from worker.detection.features.card_risk import observe_card_risk
from worker.detection.features.declared import Declared
from worker.detection.features.matrix import Rows
from worker.detection.features.observe import Workspace, observe
from worker.detection.features.prepare import Prepared, prepare
from worker.detection.feed.watch import FeedWatch
from worker.detection.partition import LARGEST_PIECE, PartitionState, write_sampling_fields
from worker.detection.scoring.anomaly import Scorer, score
from worker.detection.scoring.model import Model, Scores, in_forest_quota
from worker.detection.scoring.result import BatchResult
from worker.detection.shared.history import SharedHistory
from worker.detection.shared.moved_cards import MovedCards
from worker.detection.state.label_entries import JOINED, NEW, OUTCOMES
from worker.detection.state.labels import LabelBook, Labels
from worker.detection.state.recent_events import IdIndex
from worker.detection.state.reservoir import SLICES
from worker.detection.training import drift
from worker.detection.training.schedule import Schedule
from worker.detection.training.training_data import TrainingData
from worker.events.batch import EventBatch
from worker.events.mapping.hashing import distinct
from worker.logs import Notice
from worker.native.hash_table import ABSENT
from worker.native.jit import kernel, short_kernel
from worker.settings import Settings
from worker.times import iso_time

_SAMPLED_ALERTS_PER_CASE = 2
_EXTREME_RISK = 3.5

Part = tuple[PartitionState, Ints]
"""A partition, and the places of its events in a batch."""


class Detector:
    """Scores events, and holds the state of each assigned partition, the labels and the model."""

    def __init__(self, settings: Settings, partition_count: int = 1) -> None:
        self.partition_count = partition_count
        self.partitions: dict[int, PartitionState] = {}
        self.shared = SharedHistory(settings, partition_count)
        self.moved: MovedCards | None = None
        """Set while cards may have moved between partitions."""
        self.labels = LabelBook(settings.history.labels)
        self.feed = FeedWatch(settings)
        self.model: Model | None = None
        self.threshold = math.nan
        self._settings = settings
        self.policy = Policy(settings)
        self._slice_s = settings.forest.window / SLICES
        self._schedule = Schedule(self._slice_s)
        self._notices: list[Notice] = []
        # (partition, slice of its elapsed time). Slices by date would shift when its clock leaps.
        self._announced: set[tuple[int, int]] = set()

    def adopt(self, partition: int, state: PartitionState | None = None) -> None:
        """Take on a partition, with its restored state or an empty one."""
        self.partitions[partition] = state or PartitionState(self._settings, self.partition_count)
        if state is not None:
            if state.shared and self.partition_count == 1:
                self.shared = SharedHistory.from_arrays(state.shared, self._settings)
            # During an upgrade, a worker that starts later must be able to add up the same parts.
            is_needed = partition != 0 and self.shared.is_added_up
            state.shared = {name: it.copy() for name, it in state.shared.items() if is_needed}
            self.feed.load(state.feed)
            own = drift.surges([state.window]) - state.slices_skipped
            self._announced.update((partition, surge) for surge in own.tolist())
            self._join(self.labels.ids, [state])
            # A review reads every partition, so one for each of many would take quadratic time.
            if (
                len(self.partitions).bit_count() == 1
                or len(self.partitions) == self.partition_count
            ):
                self._review()

    def release(self, partition: int) -> None:
        """Give up a partition, and with the last one the shared history, which would go stale."""
        if self.partitions.pop(partition, None) and not self.partitions:
            self.shared = SharedHistory(self._settings, self.partition_count)

    def snapshot(self, partition: int) -> Arrays:
        """Copy a partition's state. The shared history is stored with that of partition 0."""
        state = self.partitions[partition]
        state.feed = self.feed.to_arrays()
        shared = self.shared.to_arrays() if partition == 0 else state.shared
        return state.to_arrays() | nest(shared=shared)

    def snapshot_bytes(self, partition: int) -> int:
        """Estimate how much memory `snapshot` will take."""
        shared = self.shared.entities.used.nbytes if partition == 0 else 0
        return self.partitions[partition].copy_bytes + shared

    def version(self, partition: int) -> int:
        """Return a number that rises when labels or other partitions change this one's snapshot."""
        return self.labels.version + (self.shared.next_block if partition == 0 else 0)

    def training_data(self, partition: int, snapshot: Arrays | None = None) -> TrainingData:
        """Copy a partition's input to a refit: to one now, or with its snapshot to any later."""
        changed_at = self.model.facts.changed_at if self.model and snapshot is None else None
        return self.partitions[partition].training_data(self.labels, snapshot, changed_at)

    def use(self, model: Model) -> None:
        """Score with this model from now on."""
        self.model, self.threshold = model, model.threshold(self._settings.alerts)
        self.feed.watch_features(model.users_features(Declared.of(self._settings.input)))
        self._schedule.restart()
        if not model.suits(self._settings):
            self._schedule.hurry()

    def refit_due(self) -> bool:
        """Whether a new model should be fitted. It stays true until `use` or `skip_refit`."""
        return self._schedule.due

    def refit_overdue(self) -> bool:
        """Whether a refit is so late that scoring should wait for it."""
        return self._schedule.overdue or (self._schedule.due and self.model is None)

    def skip_refit(self) -> None:
        self._schedule.restart()

    def take_notices(self) -> list[Notice]:
        """Return what should be logged since the last call, such as surges and clock leaps."""
        notices, self._notices = [*self.feed.take_notices(), *self._notices], []
        for partition, state in self.partitions.items():
            for event, fields in state.take_notices():
                notices.append(Notice(event, {"partition": partition, **fields}))
        return notices

    def pieces(self, batch: EventBatch, *, punctual: bool = True) -> Iterator[EventBatch]:
        """Split a batch wherever a refit may fall due. Score each piece before taking the next.

        A live worker refits in the background, so it need not be `punctual`. It then gets fewer
        pieces, and may find a refit due one interval late.
        """
        start = 0
        while start < len(batch):
            slack = 0 if punctual or self.model is None else self._schedule.interval
            stop = start + max(self._schedule.until_review, slack)
            stop = start + _count_within_limit(batch.partition[start:stop])
            if len(self.labels):
                stop = start + self.labels.count_ready(batch.take(slice(start, stop)))
            yield batch.take(slice(start, stop)) if start or stop < len(batch) else batch
            start = stop

    def score(self, piece: EventBatch) -> BatchResult:
        """Score events with the model that existed before they arrived, and add them to history."""
        kept, events, parts = self._admit(piece)
        held = self.feed.observe(events)
        batch = self._prepare(held.without_wrong_amounts(events), parts)
        rows, scores = batch.rows, self._score_events(events, batch, parts)
        decision = self.policy.decide(events, rows, self._for_policy(rows, scores), self.threshold)
        meta = rows.meta
        meta["risk"], meta["unaided_risk"] = scores.risk, scores.unaided_risk
        meta["flagged"], meta["suppressed"] = decision.flagged, decision.suppressed
        meta["threshold"] = self.threshold
        if self.model and self.model.ranker:
            meta["risk_shift"] = self.model.ranker.shift
        declared = Declared(events.entity_names, events.code_names)
        cases = assign_attacks(rows, declared, batch.work.shared, self.shared.attacks)
        self._keep(batch, parts, cases, held.events)
        per_event = (*scores, *decision, cases.case, cases.opens_case)
        result = BatchResult(
            events, kept, rows, self.model, self.threshold, self.policy.rules, *per_event
        )
        if self._schedule.count(len(result.events)):
            self._review()
        return result

    def add_labels(self, labels: Labels) -> Counter[str]:
        """Add labels to the label book, join them to their events, and count each outcome."""
        return self.join_added(*self.labels.add(labels))

    def join_added(self, ids: Keys, outcomes: Ints) -> Counter[str]:
        """Finish `add_labels` for labels already in the book, given what `LabelBook.add` said."""
        held = ids[self.labels.holds(ids)]
        found = self._join(held[distinct(held)[1]], list(self.partitions.values()))
        index = IdIndex(len(found) + 1)
        index.append(found)
        counts = np.bincount(outcomes + JOINED * ((outcomes == NEW) & (index.find(ids) != ABSENT)))
        return Counter({OUTCOMES[it]: count for it, count in enumerate(counts.tolist()) if count})

    def merge_labels(self, arrays: Arrays) -> bool:
        """Merge the label book that workers share into ours. True if ours has more to share."""
        changed, ahead = self.labels.merge(arrays)
        version = self.labels.version
        self._join(changed[self.labels.holds(changed)], list(self.partitions.values()))
        return ahead or self.labels.version != version

    def forget(self) -> list[int]:
        """Erase the cards of the label book's markers. Returns the partitions to save again."""
        markers = self.labels.markers
        changed = [number for number, state in self.partitions.items() if state.forget(markers)]
        if self.moved is not None:
            self.moved.forget(markers)
        if changed:  # Labels may have joined those cards' events since the book had the markers.
            self.labels.erase_forgotten()
        return changed

    def _admit(self, piece: EventBatch) -> tuple[Bools, EventBatch, list[Part]]:
        """Drop repeated ids. Returns which events are kept, those events, and their partitions."""
        parts, kept, new = self._parts(piece), np.empty(len(piece), bool), 0
        for state, places in parts:
            kept[places], count = state.admit(piece.id[places])
            new += count
        if new == len(piece):
            return kept, piece, parts
        return kept, (events := piece.take(kept)), self._parts(events)

    def _parts(self, batch: EventBatch) -> list[Part]:
        order, starts = _by_partition(batch.partition)
        return [
            (self.partitions[int(batch.partition[order[start]])], order[start:stop])
            for start, stop in pairwise(starts.tolist())
        ]

    def _prepare(self, events: EventBatch, parts: list[Part]) -> Prepared:
        located = [(state.clock, state.profiles, places) for state, places in parts]
        batch = prepare(events, located, self.shared, self.model.currencies if self.model else None)
        if self.moved is not None:
            held = [state.profiles for state in self.partitions.values()]
            self.moved.fill([state.profiles for state, _ in parts], held)
        return batch

    def _score_events(self, events: EventBatch, batch: Prepared, parts: list[Part]) -> Scores:
        """Compute features, update the histories, and score. With no model the scores are NaN."""
        rows, model = batch.rows, self.model
        if model is None:
            observe(batch.work)
            self.labels.write_features(events, rows)
            unknown: Floats = np.full(len(rows), np.nan)
            return Scores(unknown, unknown, unknown)
        anomaly_scores, event_risk = _observe_and_score(batch.work, model.anomaly.scorer(rows))
        self.labels.write_features(events, rows)
        model.fraud_rates.write_features(rows)
        for state, places in parts if len(self.labels) else ():
            state.cases.write_features(rows, places)
        return model.combine_risks(rows, anomaly_scores, event_risk)

    def _keep(self, batch: Prepared, parts: list[Part], cases: Assigned, held: Bools) -> None:
        """Put the remaining alerts in their cards' cases, and store each event in its partition."""
        rows, now = batch.rows, batch.work.events.clock
        flagged, over_limit = rows.meta["flagged"].copy(), batch.work.events.over_limit
        for state, places in parts if over_limit.any() else ():
            state.over_limit += int(np.count_nonzero(over_limit[places]))
        rows.meta["over_limit"][held] = True  # It keeps an event out of both samples.
        for state, places in parts if flagged.any() else ():
            if len(own := places[flagged[places]]):
                state.cases.assign(rows.meta, own, now, cases)
        # One long attack would otherwise fill the top of the sample, and set the threshold.
        is_early = cases.earlier_alerts < _SAMPLED_ALERTS_PER_CASE
        trainable = is_early | (rows.meta["unaided_risk"] < _EXTREME_RISK)
        write_sampling_fields(rows.meta, now.elapsed, self._settings)
        for state, places in parts:
            state.keep(rows, places, cases.opens_case, trainable)
            if self.moved is not None:
                self.moved.note(state.profiles, batch.keys[:, places])
        self.shared.finish(batch.work.shared)
        ids = batch.work.events.id
        if len(self.labels) and (labelled := self.labels.holds(ids)).any():
            self._join(ids[labelled], [state for state, _ in parts])

    def _for_policy(self, rows: Rows, scores: Scores) -> Scores:
        """Keep the forest's quota for a model that was fitted under a laxer threshold."""
        if self.model is None or not self.model.quota_risk < self.threshold:
            return scores
        in_quota = in_forest_quota(rows, scores.unaided_risk, self.threshold)
        return scores._replace(risk=np.where(in_quota, np.inf, scores.risk))

    def _join(self, ids: Keys, states: Sequence[PartitionState]) -> Keys:
        """Join labels to the stored events with these ids, and return the ids that were found."""
        found = [ids[:0]]
        for state in states:
            if len(rows := state.find_rows(ids)):
                found.append(rows.meta["id"])
                self.labels.locate(rows)
                state.label(rows, self.labels)
        if found[1:]:
            self._review_labels()
        return np.concatenate(found)

    def _review_labels(self) -> None:
        self._schedule.review_labels(self.partitions.values(), self.model)
        if self._schedule.due and self.feed.holds and self.model:
            self.feed.refits_held += 1
            self._schedule.restart()

    def _review(self) -> None:
        """Check whether a refit is due, and whether a surge has begun."""
        states = list(self.partitions.values())
        windows = [state.window for state in states]
        self._schedule.review(states, windows, self.model, len(states) / self.partition_count)
        self._review_labels()
        self._announce(drift.surges(windows).tolist())

    def _announce(self, surges: list[int]) -> None:
        """Queue a notice for each surge that no assigned partition has announced."""
        earlier, self._announced = self._announced, set()
        for surge in surges:
            marks = {(key, surge - it.slices_skipped) for key, it in self.partitions.items()}
            if earlier.isdisjoint(marks):
                self._notices.append(Notice("surge", {"since": iso_time(surge * self._slice_s)}))
            self._announced |= marks


@short_kernel
def _count_within_limit(partitions: Ints) -> int:
    """Count the leading events that give no partition more than LARGEST_PIECE."""
    counts = np.zeros(partitions.max() + 1, np.int64)
    for row, partition in enumerate(partitions):
        counts[partition] += 1
        if counts[partition] > LARGEST_PIECE:
            return row
    return len(partitions)


@short_kernel
def _by_partition(partitions: Ints) -> tuple[Ints, Ints]:
    """Sort events by partition, stably. Returns their order, and the bounds of each run in it."""
    ends = np.zeros(partitions.max() + 2 if len(partitions) else 1, np.int64)
    for partition in partitions:
        ends[partition + 1] += 1
    bounds, runs = np.zeros(len(ends), np.int64), 0
    for partition in range(1, len(ends)):
        runs += ends[partition] > 0
        ends[partition] += ends[partition - 1]
        bounds[runs] = ends[partition]
    order = np.empty(len(partitions), np.int64)
    for row, partition in enumerate(partitions):
        order[ends[partition]] = row
        ends[partition] += 1
    return order, bounds[: runs + 1]


@kernel
def _observe_and_score(work: Workspace, scorer: Scorer) -> tuple[Floats, Floats]:
    """Compute the features and the forest's scores in one kernel.

    The GIL is then free for about as long as another thread takes to parse a batch.
    """
    cards = observe(work)
    anomaly_scores, event_risk = score(scorer, work.out.built_in, work.out.custom)
    observe_card_risk(cards, event_risk, work.out.built_in)
    return anomaly_scores, event_risk
