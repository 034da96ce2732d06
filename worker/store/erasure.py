"""Keep the markers of forgotten cards in Redis, and erase those cards from its other values.

Every call may raise `StoreUnavailable`.
"""

from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np
from redis import Redis

from worker.arrays import Keys, nest
from worker.detection.partition import PartitionState
from worker.detection.state.labels import LabelBook, without_forgotten
from worker.detection.state.markers import Markers, stamp_of
from worker.settings import Settings
from worker.store.blobs import BlobStore, Entry, Manifest
from worker.store.codec import Damaged, encode
from worker.store.coordination import label_blobs
from worker.store.migrations import read_arrays
from worker.store.redis import redis_errors
from worker.store.snapshots import ERASED, SavedPartitions


class MarkerStore:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        # `reset` deletes only the keys whose brace follows the name, and so leaves these.
        self._blobs = BlobStore(redis, f"{settings.name}:forgotten:{{markers}}")
        self._entries: tuple[Entry, ...] = ()
        self._stored = Markers()

    def read(self) -> Markers:
        """Return the stored markers. They are fetched only when they have changed."""
        while (entries := self._blobs.manifest().entries) != self._entries:
            self._stored = Markers()
            with suppress(Damaged, IndexError):  # If it was just replaced, the loop goes on.
                self._stored = Markers.from_arrays(self._blobs.read(entries[0]))
            self._entries = entries
        return self._stored

    def add(self, ours: Markers) -> bool:
        """Store those of our markers that Redis lacks. True if there were any."""

        def place(now: Manifest, entry: Entry) -> Manifest | None:
            return Manifest((entry,)) if now.entries == self._entries else None

        while not np.array_equal((stored := self.read()).times, ours.times):
            if (both := stored.merged(ours.by_card)) is stored:
                break
            if self._blobs.add(both.to_arrays(), {}, place):
                return True
        return False


def stored_partitions(redis: Redis, settings: Settings) -> list[tuple[SavedPartitions, int]]:
    """Find every partition that Redis has anything of, also under an earlier input topic."""
    prefix = f"{settings.name}:{{input:"
    with redis_errors(redis):
        keys = [key.decode() for key in redis.scan_iter(f"{prefix}*}}:s*e", count=1000)]
    found = []
    for place in sorted({key.removeprefix(prefix).partition("}")[0] for key in keys}):
        topic, _, partition = place.rpartition(":")
        kafka = settings.kafka.model_copy(update={"input_topic": topic})
        saved = SavedPartitions(redis, settings.model_copy(update={"kafka": kafka}))
        found.append((saved, int(partition)))
    return found


def erase_from_snapshot(
    saved: SavedPartitions, partition: int, markers: Markers, settings: Settings
) -> None:
    """Replace a partition's snapshots and training data with its latest, less these cards."""
    saved.drop_damaged(partition)
    if (snapshot := saved.load(partition)) is None:
        return
    state = PartitionState.from_arrays(snapshot.arrays, settings, snapshot.partition_count)
    state.forget(markers)
    training_data = state.training_data(LabelBook(1))
    arrays = state.to_arrays() | nest(shared=state.shared)
    saved.save(partition, replace(snapshot, arrays=arrays), training_data)


def erase_from_labels(redis: Redis, settings: Settings, markers: Markers) -> bool:
    """Rewrite the stored label book without these cards. False if another writer came between."""
    blobs, stamp = label_blobs(redis, settings), stamp_of(markers.times)
    manifest = blobs.manifest()
    if not manifest.entries or (entry := manifest.entries[0]).about.get(ERASED) == stamp:
        return True
    try:
        arrays = without_forgotten(blobs.read(entry), markers)
    except Damaged:
        return blobs.change(lambda now: Manifest() if now == manifest else None) is not None
    place = lambda now, new: Manifest((new,)) if now == manifest else None  # noqa: E731
    return blobs.add(arrays, entry.about | {ERASED: stamp}, place) is not None


def erase_from_sightings(redis: Redis, settings: Settings, cards: Keys) -> None:
    """Take these cards out of the samples that the keying check has stored."""
    with redis_errors(redis):
        for key in redis.scan_iter(f"{settings.name}:{{input:*:sightings*", count=1000):
            for partition, data in cast(dict[bytes, bytes], redis.hgetall(key)).items():
                with suppress(Damaged):
                    seen = (arrays := read_arrays(data))["seen"]
                    if (held := np.isin(seen["card"], cards)).any():
                        seen[held] = 0
                        redis.hset(key, mapping={partition: encode(arrays)})
