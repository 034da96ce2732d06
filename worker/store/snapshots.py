"""Store each input partition's state, and its share of the training data, in Redis."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import structlog
from redis import Redis

from worker.arrays import Arrays
from worker.detection.training.training_data import TrainingData
from worker.settings import Settings
from worker.store.blobs import BlobStore, Entry, Manifest
from worker.store.codec import Damaged
from worker.store.redis import redis_key

log = structlog.get_logger()

_ABOUT = ("next_offset", "topic_id", "partition_count", "leader_epoch")
_TRAINING_DATA = "evidence"
"""The last part of its Redis key, which is fixed by what is already stored."""


@dataclass(frozen=True)
class Snapshot:
    """A partition's state after every record below `next_offset`, all of them committed."""

    arrays: Arrays
    next_offset: int
    topic_id: str
    """Kafka's id of the topic, which tells a recreated one; empty if the broker has none."""
    partition_count: int
    leader_epoch: int | None = None
    """The leader epoch of the record before `next_offset`, if it is known."""
    saved_at: float = field(default=0.0, compare=False)
    """When it was stored, for one that was loaded."""


class SavedPartitions:
    """Saves and loads snapshots. Every method may raise `StoreUnavailable`."""

    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis = redis
        self._settings = settings
        self._training_data: dict[int, tuple[str, TrainingData]] = {}

    def save(self, partition: int, snapshot: Snapshot, training_data: TrainingData) -> bool:
        """Store both and keep the previous snapshot. False if a later one is already there.

        It empties `snapshot.arrays`, to free their memory before the training data is copied.
        """
        about = {name: getattr(snapshot, name) for name in _ABOUT}
        stored = _advance(self._blobs(partition, "state"), snapshot.arrays, about, keep=2)
        snapshot.arrays.clear()
        if stored:
            blobs = self._blobs(partition, _TRAINING_DATA)
            _advance(blobs, training_data.to_arrays(), about, keep=1)
        return stored

    def load(self, partition: int) -> Snapshot | None:
        """Load the newest snapshot that is intact."""
        blobs = self._blobs(partition, "state")
        for entry in blobs.manifest().entries:
            try:
                return Snapshot(blobs.read(entry), **entry.about, saved_at=entry.saved_at)
            except Damaged as damage:
                at = entry.about["next_offset"]
                log.error(
                    "snapshot_damaged", partition=partition, next_offset=at, cause=str(damage)
                )
        return None

    def training_data(self, partitions: Iterable[int]) -> list[TrainingData]:
        """Load these partitions' last saved training data. Only what has changed is fetched."""
        known, self._training_data = self._training_data, {}
        for partition in partitions:
            blobs = self._blobs(partition, _TRAINING_DATA)
            for entry in blobs.manifest().entries:
                if partition in known and known[partition][0] == entry.id:
                    self._training_data[partition] = known[partition]
                    continue
                with suppress(Damaged):  # As when its owner has just replaced it.
                    self._training_data[partition] = (
                        entry.id,
                        TrainingData.from_arrays(blobs.read(entry)),
                    )
        return [training_data for _, training_data in self._training_data.values()]

    def _blobs(self, partition: int, part: str) -> BlobStore:
        group = redis_key(self._settings, "input", self._settings.kafka.input_topic, partition)
        return BlobStore(self._redis, f"{group}:{part}")


def _advance(blobs: BlobStore, arrays: Arrays, about: dict[str, Any], keep: int) -> bool:
    """Store the arrays as the newest of `keep` entries, unless a later entry is there."""

    def place(now: Manifest, entry: Entry) -> Manifest | None:
        if any(_is_later(it.about, about) for it in now.entries):
            return None
        return Manifest((entry, *now.entries)[:keep])

    return blobs.add(arrays, about, place) is not None


def _is_later(stored: dict[str, Any], ours: dict[str, Any]) -> bool:
    """Whether the stored entry is later than ours.

    After a log is truncated, a lower offset under a newer leader is the later one.
    """
    theirs, epoch = stored.get("leader_epoch"), ours["leader_epoch"]
    newer_leader = epoch is not None and (theirs is None or theirs < epoch)
    return stored["next_offset"] > ours["next_offset"] and not newer_leader
