"""Stop when the input is not keyed by card. Workers compare what they have seen through Redis."""

import time
from functools import partial

import numpy as np
from redis import Redis

from worker.arrays import Arrays, Ints, Keys
from worker.detection.key_spread import empty_sightings, measure_spread, record_sightings
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.settings import Settings
from worker.store.coordination import exchange_sightings
from worker.stream.background import BackgroundJob
from worker.stream.monitoring.status import Status

_EVERY_S = 2.0
_SETTLE_S = 600.0
"""The check pauses after partitions are added, while producers disagree about their number."""
_FORGET_AFTER_S = 7 * 86400.0
"""Counts restart after this, or a well-keyed past would hide a producer that has just broken."""


class KeyCheck:
    """Follows a sample of cards, to find those whose events arrive on several partitions."""

    _shared: Ints
    """How many events each partition had noted when it was last shared."""
    _since: float

    def __init__(self, redis: Redis, settings: Settings, status: Status, partition_count: int):
        self._redis, self._settings = redis, settings
        self._background: BackgroundJob[SetupError] = BackgroundJob(
            "keying_check", status, _EVERY_S
        )
        self._restart(partition_count, 0)
        nothing = np.zeros(0, np.int64)
        # Compiles the kernel.
        record_sightings(self._sightings, nothing, nothing.view(np.uint64), np.zeros(0))
        if self._on and (fault := self._compare({}, partition_count)):
            raise fault

    def observe(self, events: EventBatch) -> None:
        if self._on and time.monotonic() >= self._since:
            record_sightings(self._sightings, events.partition, events.card, events.time)

    def forget(self, cards: Keys) -> None:
        self._sightings[np.isin(self._sightings["card"], cards)] = 0

    def update(self, partition_count: int) -> SetupError | None:
        """Start a comparison if one is due. Returns the error to stop with, if one was found."""
        if partition_count != len(self._sightings):
            self._restart(partition_count, _SETTLE_S)
        elif time.monotonic() >= self._since + _FORGET_AFTER_S:
            self._restart(partition_count, 0)
        if self._on and self._background.due:
            seen = self._sightings["events"].sum(axis=1)
            changed, self._shared = np.flatnonzero(seen != self._shared).tolist(), seen
            count = np.array([partition_count])
            ours = {n: {"seen": self._sightings[n].copy(), "of": count} for n in changed}
            self._background.start(
                partial(self._compare, ours, partition_count) if ours else lambda: None
            )
        return self._background.take()

    def _restart(self, partition_count: int, after_s: float) -> None:
        self._on = self._settings.kafka.check_keying and partition_count > 1
        self._sightings = empty_sightings(partition_count)
        self._shared = np.zeros(partition_count, np.int64)
        self._since = time.monotonic() + after_s

    def _compare(self, ours: dict[int, Arrays], partition_count: int) -> SetupError | None:
        everyone = exchange_sightings(self._redis, self._settings, ours).values()
        comparable = [it["seen"] for it in everyone if it["of"][0] == partition_count]
        if not comparable or not (found := measure_spread(comparable)).is_widespread:
            return None
        topic = self._settings.kafka.input_topic
        return SetupError(
            f"{topic} is not keyed by card: {found.spread} of {found.followed} sampled cards are "
            f"spread over partitions, so their histories are wrong. Copy it to a new input topic "
            f"with `fraud-worker rekey {topic}`, or fix its producer and run `fraud-worker reset`."
        )
