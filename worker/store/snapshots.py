"""Store each input partition's state, and its share of the training data, in Redis."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import structlog
from redis import Redis

from worker.arrays import Arrays
from worker.detection.state.markers import stamp_of
from worker.detection.training.training_data import TrainingData
from worker.settings import Settings
from worker.store.blobs import BlobStore, Entry, Manifest
from worker.store.codec import Damaged
from worker.store.redis import redis_key
from worker.store.sample_blocks import SampleBlocks, without_sample

log = structlog.get_logger()

_ABOUT = ("next_offset", "topic_id", "partition_count", "leader_epoch")
_BLOCKS = "sample_blocks"
ERASED = "erased"
"""In an entry's `about`: the stamp of the markers whose cards are erased from it."""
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


class _Peer(NamedTuple):
    """What was last read of another worker's partition."""

    version: tuple[str, bool]
    training_data: TrainingData
    blocks: SampleBlocks


class SavedPartitions:
    """Saves and loads snapshots. Every method may raise `StoreUnavailable`."""

    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis = redis
        self._settings = settings
        self._peers: dict[int, _Peer] = {}

    def save(self, partition: int, snapshot: Snapshot, training_data: TrainingData) -> bool:
        """Store both and keep the previous snapshot. False if a later one is already there.

        The previous one goes if it hasn't had the same markers, since it may hold their cards.
        It empties `snapshot.arrays`, to free their memory before the training data is copied.
        """
        state, blocks = self._blobs(partition, "state"), self._sample_blocks(partition)
        about = {name: getattr(snapshot, name) for name in _ABOUT}
        about[ERASED] = stamp_of(snapshot.arrays.get("erased", np.zeros(0)))
        earlier = state.manifest().entries
        in_use = {name for it in earlier for name in _block_names(it)}
        about[_BLOCKS] = blocks.write(training_data.sample.rows, in_use)
        stored = _advance(state, without_sample(snapshot.arrays), about, keep=2)
        snapshot.arrays.clear()
        if stored:
            blobs = self._blobs(partition, _TRAINING_DATA)
            _advance(blobs, without_sample(training_data.to_arrays()), about, keep=1)
            if not all(_has_stamp(it, about[ERASED]) for it in earlier):
                blocks.keep_only(about[_BLOCKS])
        return stored

    def partition_count(self, partition: int) -> int | None:
        """Return how many partitions the topic had at this one's latest snapshot."""
        entries = self._blobs(partition, "state").manifest().entries
        return entries[0].about["partition_count"] if entries else None

    def is_erased(self, partition: int, stamp: int) -> bool:
        """Whether all that is stored of the partition has had the markers with this stamp."""
        parts = ("state", _TRAINING_DATA)
        entries = [it for part in parts for it in self._blobs(partition, part).manifest().entries]
        in_use = {name for it in entries for name in _block_names(it)}
        return all(_has_stamp(it, stamp) for it in entries) and (
            self._sample_blocks(partition).stored() <= in_use
        )

    def drop_damaged(self, partition: int) -> None:
        """Delete the damaged snapshots, and the training data that no intact one goes with."""
        state, damaged = self._blobs(partition, "state"), []
        for entry in state.manifest().entries:
            try:
                state.read(entry)
            except Damaged:
                damaged.append(entry)
        left = _keep_entries(state, lambda it: it not in damaged)
        abouts = [it.about for it in left]
        _keep_entries(self._blobs(partition, _TRAINING_DATA), lambda it: it.about in abouts)
        self._sample_blocks(partition).keep_only({name for it in left for name in _block_names(it)})

    def load(self, partition: int, *, sample: bool = True) -> Snapshot | None:
        """Load the newest snapshot that is intact, with its training sample if `sample`."""
        blobs, blocks = self._blobs(partition, "state"), self._sample_blocks(partition)
        for entry in blobs.manifest().entries:
            about = {name: entry.about[name] for name in _ABOUT if name in entry.about}
            try:
                arrays = blobs.read(entry) | blocks.read(_block_names(entry) if sample else ())
            except Damaged as damage:
                at = entry.about["next_offset"]
                log.error(
                    "snapshot_damaged", partition=partition, next_offset=at, cause=str(damage)
                )
                continue
            if blocks.missing:
                log.error("training_sample_damaged", partition=partition, blocks=blocks.missing)
            return Snapshot(arrays, **about, saved_at=entry.saved_at)
        return None

    def training_data(
        self, partitions: Iterable[int], *, sample: bool = True
    ) -> list[TrainingData]:
        """Load these partitions' last saved training data. Only what has changed is fetched.

        With `sample=False` the ranker's training sample, which is most of it, may be left out.
        """
        known, self._peers = self._peers, {}
        for partition in partitions:
            blobs, peer = self._blobs(partition, _TRAINING_DATA), known.pop(partition, None)
            for entry in blobs.manifest().entries:
                if peer and peer.version == (entry.id, sample):
                    self._peers[partition] = peer
                    continue
                blocks = peer.blocks if peer else self._sample_blocks(partition)
                with suppress(Damaged):  # As when its owner has just replaced it.
                    arrays = blobs.read(entry) | blocks.read(_block_names(entry) if sample else ())
                    data = TrainingData.from_arrays(arrays)
                    self._peers[partition] = _Peer((entry.id, sample), data, blocks)
        return [peer.training_data for peer in self._peers.values()]

    def _sample_blocks(self, partition: int) -> SampleBlocks:
        return SampleBlocks(self._blobs(partition, "sample"))

    def _blobs(self, partition: int, part: str) -> BlobStore:
        group = redis_key(self._settings, "input", self._settings.kafka.input_topic, partition)
        return BlobStore(self._redis, f"{group}:{part}")


def _block_names(entry: Entry) -> list[str]:
    return list(entry.about.get(_BLOCKS, ()))


def _has_stamp(entry: Entry, stamp: int) -> bool:
    return bool(entry.about.get(ERASED, 0) == stamp)


def _keep_entries(blobs: BlobStore, wanted: Callable[[Entry], bool]) -> tuple[Entry, ...]:
    def edit(now: Manifest) -> Manifest | None:
        kept = tuple(filter(wanted, now.entries))
        return None if kept == now.entries else Manifest(kept)

    return (blobs.change(edit) or blobs.manifest()).entries


def _advance(blobs: BlobStore, arrays: Arrays, about: dict[str, Any], keep: int) -> bool:
    """Store the arrays as the newest of `keep` entries, unless a later entry is there."""

    def place(now: Manifest, entry: Entry) -> Manifest | None:
        if any(_is_later(it.about, about) for it in now.entries):
            return None
        alike = (it for it in now.entries if _has_stamp(it, about[ERASED]))
        return Manifest((entry, *alike)[:keep])

    return blobs.add(arrays, about, place) is not None


def _is_later(stored: dict[str, Any], ours: dict[str, Any]) -> bool:
    """Whether the stored entry is later than ours.

    After a log is truncated, a lower offset under a newer leader is the later one.
    """
    theirs, epoch = stored.get("leader_epoch"), ours["leader_epoch"]
    newer_leader = epoch is not None and (theirs is None or theirs < epoch)
    return stored["next_offset"] > ours["next_offset"] and not newer_leader
