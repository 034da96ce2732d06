"""The history that a deployment's partitions and workers share.

Each worker holds all of it. It counts its own events as it scores them, and other workers' from the
blocks that they send. Those wait until its own events reach their time, so a worker that is behind
sees no future.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Arrays, Bools, Ints, Keys
from worker.detection.clock import LATE_S, Clock
from worker.detection.features.amounts import CARD_AMOUNTS, USUAL, CardAmounts, observe_amounts
from worker.detection.features.kernel_input import Outputs
from worker.detection.features.matrix import Rows
from worker.detection.shared.attacks import Attacks
from worker.detection.shared.bare_dates import BareDates
from worker.detection.shared.code_limits import CodeLimits
from worker.detection.shared.entities import ENTITY, TRAFFIC, Entities, observe_entities
from worker.detection.shared.observations import (
    CATEGORY,
    CURRENCY,
    DECLARED,
    FOREIGN,
    MERCHANT,
    MOST_DECLARED,
    Observations,
    Timeline,
    interleaved,
)
from worker.events.batch import EventBatch
from worker.native.hash_table import Opened, Table
from worker.settings import Settings

MOST_WAITING = 250_000
"""Foreign observations. Past this the earliest are counted at once, though in no burst."""
NO_USUALS = np.zeros(0, USUAL)


class Step(NamedTuple):
    """What the feature kernels need of the shared history for one batch."""

    line: Timeline
    places: Ints
    """Where each event of the batch is in `line`."""
    usuals: Opened
    entities: Entities


class SharedHistory:
    def __init__(self, settings: Settings, partition_count: int) -> None:
        limit, idle_s = settings.history.max_cards, settings.history.idle_expiry
        self.clock = Clock()
        self.bare_dates = BareDates(settings.input.time_zone)
        self.attacks = Attacks(settings.alerts.case_gap)
        self.entities = Table(ENTITY, limit, idle_s)
        self.counted_below = np.zeros(partition_count, np.int64)
        """For each partition, the offset below which its events are counted, or waiting to be."""
        self.next_block = 0
        """The number of the first block that has not been received."""
        self.grown_at = self.settled_date = -math.inf
        """When partitions were last added, and the clock's date once all producers knew of it."""
        self.unsent: list[Observations] | None = None
        """Our observations for the next block. None unless blocks are sent."""
        self.is_added_up = False
        """It was made from the partitions' own histories of stored format 1."""
        self._usuals = Table(USUAL, limit, idle_s)
        self._kinds = "merchant", "bin", *settings.input.entities
        self._traffic = np.zeros(DECLARED - MERCHANT + MOST_DECLARED, TRAFFIC)
        self._codes = CodeLimits()
        self._waiting = Observations.none()

    @property
    def partition_count(self) -> int:
        return len(self.counted_below)

    def grow(self, partition_count: int) -> None:
        if (added := partition_count - self.partition_count) > 0:
            self.counted_below = np.append(self.counted_below, np.zeros(added, np.int64))

    def begin(self, batch: EventBatch, entities: Sequence[Keys]) -> tuple[Step, Bools]:
        """Put a batch on the timeline. Also returns which events have a code too many."""
        ours = Observations.of(batch, entities)
        theirs = self._take_waiting(batch.time.max(initial=-np.inf))
        merged, rows, places = interleaved(ours, theirs)
        adds = np.ones(merged.size, bool)
        adds[places] = batch.offset >= self.counted_below[batch.partition]
        times = merged.facts["time"]
        if theirs.size and self.clock.events:
            # A worker that is far behind would otherwise pull the clock back and forth.
            times[(rows == FOREIGN) & (times < self.clock.date - LATE_S)] = np.nan
        line = Timeline(*merged, rows, adds, self.clock.advance(times.copy()))
        return self._step(line, places), self._limit_codes(batch, line, places)

    def finish(self, step: Step) -> None:
        """Keep a scored batch's observations for the next block."""
        if self.unsent is not None:
            line = step.line
            new = step.places[line.adds[step.places]]
            whole = Observations(line.facts, line.keys)
            self.unsent.append(whole if len(new) == whole.size else whole.take(new))

    def advance(self, next_offsets: Mapping[int, int]) -> None:
        """Note that the records below these offsets are counted, so a replay adds nothing."""
        for partition, offset in next_offsets.items():
            self.counted_below[partition] = max(self.counted_below[partition], offset)

    def take_block(self) -> Arrays:
        """Return what has happened here since the last call, or nothing if nothing has."""
        parts, self.unsent = self.unsent or [], []
        ours, attacks = (
            Observations.joined([Observations.none(), *parts]),
            self.attacks.take_changes(),
        )
        if not ours.size and not len(attacks):
            return {}
        return {**ours._asdict(), "attacks": attacks, "of": np.array([self.partition_count])}

    def receive(self, blocks: Sequence[Arrays]) -> None:
        """Take in other workers' blocks, in the order of their sending."""
        fresh = [self._waiting]
        for block in blocks:
            self.attacks.merge(block["attacks"])
            theirs = Observations(block["facts"], block["keys"])
            partition, offset = theirs.facts["partition"], theirs.facts["offset"]
            self.grow(int(block["of"][0]))
            fresh.append(theirs.take(np.flatnonzero(offset >= self.counted_below[partition])))
            np.maximum.at(self.counted_below, partition, offset + 1)
        waiting = Observations.joined(fresh)
        self._waiting = waiting.take(np.argsort(waiting.facts["time"], kind="stable"))
        if self._waiting.size > MOST_WAITING:
            earliest, self._waiting = self._waiting.split(self._waiting.size - MOST_WAITING // 2)
            self.count_off_the_clock(earliest)

    def _take_waiting(self, until: float) -> Observations:
        if not self._waiting.size:
            return self._waiting
        count = int(self._waiting.facts["time"].searchsorted(until, "right"))
        due, self._waiting = self._waiting.split(count)
        return due

    def _step(self, line: Timeline, places: Ints) -> Step:
        count, now = len(line.facts), line.clock.elapsed
        entities = self.entities.opened((len(line.keys) - MERCHANT) * count, now)
        usuals = self._usuals.opened(3 * count, now)
        return Step(line, places, usuals, Entities(entities, self._traffic))

    def _limit_codes(self, batch: EventBatch, line: Timeline, places: Ints) -> Bools:
        """Leave out the categories, and the amounts in currencies, that are past their limits."""
        now = line.clock.elapsed[places]
        currencies, categories, over_limit = self._codes.apply(batch.currency, batch.category, now)
        if over_limit.any():
            line.keys[CURRENCY, places], line.keys[CATEGORY, places] = currencies, categories
            line.facts["amount"][places[(currencies != batch.currency) & (batch.amount >= 0)]] = (
                np.nan
            )
        return over_limit

    def count_off_the_clock(self, theirs: Observations) -> None:
        """Add foreign observations to the totals and usual amounts, but to no burst."""
        if not self.clock.events:
            self.clock.advance(theirs.facts["time"][:1].copy())
        theirs.facts["time"] = np.nan
        readings = self.clock.advance(theirs.facts["time"].copy())
        line = Timeline(
            *theirs, np.full(theirs.size, FOREIGN), np.ones(theirs.size, bool), readings
        )
        nowhere, never, none = np.zeros(0, np.int64), np.zeros(0), Rows.zeros()
        step = self._step(line, nowhere)
        cards = CardAmounts(np.zeros(0, CARD_AMOUNTS), nowhere, np.zeros(0, np.uint64), never)
        observe_amounts(step.usuals, NO_USUALS, cards, line, none.built_in)
        observe_entities(step.entities, line, Outputs(none.built_in, none.custom, 1))

    def to_arrays(self) -> Arrays:
        """Copy the history as plain arrays, which later events don't change."""
        waiting = self._waiting.take(np.arange(self._waiting.size))
        return self._codes.to_arrays() | {
            "clock": self.clock.record.copy(),
            "latest_times": self.bare_dates.latest.copy(),
            "entities": self.entities.copy(),
            "traffic": self._traffic[: len(self._kinds)].copy(),
            "kinds": np.array(self._kinds),
            "usuals": self._usuals.copy(),
            "attacks": self.attacks.to_records(),
            "waiting": waiting.facts,
            "waiting_keys": waiting.keys,
            "counted_below": self.counted_below.copy(),
            "next_block": np.array([self.next_block]),
            "growth": np.array([self.grown_at, self.settled_date]),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, settings: Settings) -> Self:
        history = cls(settings, 0)
        history._codes.load(arrays)
        history.clock.load(arrays["clock"])
        history.bare_dates.latest[:] = arrays["latest_times"]
        history.entities.load(arrays["entities"])
        for kind, traffic in zip(arrays["kinds"].tolist(), arrays["traffic"], strict=True):
            if kind in history._kinds:
                history._traffic[history._kinds.index(kind)] = traffic
        history._usuals.load(arrays["usuals"])
        history.attacks.merge(arrays["attacks"])
        history._waiting = Observations(arrays["waiting"].copy(), arrays["waiting_keys"].copy())
        history.counted_below = arrays["counted_below"].copy()
        history.grow(1)  # One that was migrated from a single partition lists none.
        history.next_block = int(arrays["next_block"][0])
        history.grown_at, history.settled_date = arrays["growth"].tolist()
        return history
