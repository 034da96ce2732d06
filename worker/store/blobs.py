"""Large values in Redis: immutable chunks, listed by a small manifest that is swapped whole."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

import msgspec
import numpy as np
import structlog
from redis import Redis
from redis.exceptions import NoPermissionError

from worker.arrays import Arrays
from worker.store.codec import Damaged, cut, encoded_parts, seal
from worker.store.migrations import read_arrays, read_json
from worker.store.redis import StoreUnavailable, redis_errors

log = structlog.get_logger()

# With Redis's own header, a whole MiB would fall into an allocation that is a quarter larger.
CHUNK_SIZE = 2**20 - 64

# Chunks expire until a manifest lists them, so a writer that dies leaves nothing for long.
_UNLISTED_S = 600


class Entry(msgspec.Struct, frozen=True):
    """One stored value, as a manifest lists it. `about` is metadata for the caller's own use."""

    id: str
    size: int
    saved_at: float
    about: dict[str, Any]


class Manifest(msgspec.Struct, frozen=True):
    """The list of values under one key."""

    entries: tuple[Entry, ...] = ()
    """Newest first."""
    pinned: str | None = None
    revision: int = 0
    """Rises with each change, so a fall shows that Redis has lost writes."""


class BlobStore:
    """The values under one key. Every method may raise `StoreUnavailable`."""

    def __init__(self, redis: Redis, key: str) -> None:
        self._redis = redis
        self._key = key
        self._was_filled = False
        self._reported: bytes | None = None

    def manifest(self) -> Manifest:
        """Read the manifest. A damaged one is logged, and lists nothing."""
        with redis_errors(self._redis):
            return self._parse(self._redis.get(self._key)) or Manifest()

    def read(self, entry: Entry) -> Arrays:
        """Read a value, migrated to today's format. Raises `Damaged` if it is changed or gone."""
        stored = np.empty(entry.size, np.uint8).data
        with redis_errors(self._redis):
            for number, key in enumerate(self._chunk_keys(entry)):
                room = stored[number * CHUNK_SIZE :][:CHUNK_SIZE]
                chunk = cast(bytes | None, self._redis.get(key))
                if chunk is None or len(chunk) != len(room):
                    raise Damaged("part of it is gone")
                room[:] = chunk
        return read_arrays(stored)

    def add(
        self,
        arrays: Arrays,
        about: dict[str, Any],
        place: Callable[[Manifest, Entry], Manifest | None],
    ) -> Manifest | None:
        """Write a value's chunks, then swap in the manifest that `place` makes for it.

        `place` is run as `edit` is in `change`. If it returns None, the chunks are deleted again.
        """
        parts = encoded_parts(arrays)
        entry = Entry(secrets.token_hex(8), sum(map(len, parts)), time.time(), about)
        keys = self._chunk_keys(entry)
        listing = None

        def edit(now: Manifest) -> Manifest | None:
            # A swap whose answer was lost is tried again.
            return now if entry in now.entries else place(now, entry)

        try:
            with redis_errors(self._redis):
                for key, chunk in zip(keys, cut(parts, CHUNK_SIZE), strict=True):
                    self._redis.set(key, chunk, ex=_UNLISTED_S)
            listing = self.change(edit, keys)
        finally:
            if listing is None or entry not in listing.entries:
                self._drop_unless_listed(keys)
        return listing

    def change(
        self, edit: Callable[[Manifest], Manifest | None], fresh: Sequence[str] = ()
    ) -> Manifest | None:
        """Compare and set: store the edited manifest and delete the values that it drops.

        `edit` runs again if another writer comes between. None from it changes nothing.
        `fresh` are the keys of any chunks that it lists for the first time.
        """

        def swap(pipeline: Any) -> Any:
            whole = self._parse(pipeline.get(self._key))
            if (new := edit(old := whole or Manifest())) is None:
                return None
            new = msgspec.structs.replace(new, revision=max(old.revision, new.revision) + 1)
            # Under the watch, so that no other writer can have listed one of them meanwhile.
            self._queue_swap(pipeline, old, new, orphans=[] if whole else self._find_chunks())
            return new

        with redis_errors(self._redis):
            swapped = self._redis.transaction(swap, self._key, *fresh, value_from_callable=True)
        return cast(Manifest | None, swapped)

    def _queue_swap(
        self, pipeline: Any, old: Manifest, new: Manifest, orphans: list[bytes]
    ) -> None:
        before = {key for entry in old.entries for key in self._chunk_keys(entry)}
        after = {key for entry in new.entries for key in self._chunk_keys(entry)}
        if (added := after - before) and pipeline.exists(*added) < len(added):
            raise StoreUnavailable("Redis lost part of a value while it was being written.")
        pipeline.multi()
        pipeline.set(self._key, b"".join(seal(msgspec.json.encode(new))))
        for orphan in orphans:
            pipeline.expire(orphan, _UNLISTED_S)
        for key in added:
            pipeline.persist(key)
        if dropped := before - after:
            pipeline.unlink(*dropped)

    def _parse(self, stored: Any) -> Manifest | None:
        """Decode a manifest. Returns None if it is damaged, or has vanished since we saw it."""
        if stored is None:
            return None if self._was_filled else Manifest()
        self._was_filled = True
        try:
            return read_json(stored, Manifest)
        except Damaged as damage:
            if stored != self._reported:
                effect = "what it listed is lost, as is any pin that no running worker puts back"
                log.error("manifest_damaged", key=self._key, cause=str(damage), effect=effect)
            self._reported = stored
            return None

    def _find_chunks(self) -> list[bytes]:
        """Scan for every chunk under our key, whether or not a manifest lists it."""
        pattern = f"{self._key}:{'[0-9a-f]' * 16}:[0-9]*"
        try:
            return list(self._redis.scan_iter(pattern, count=1000))
        except NoPermissionError:
            log.warning("chunks_left_behind", key=self._key, cause="the Redis user may not SCAN")
            return []

    def _drop_unless_listed(self, keys: list[str]) -> None:
        # Ask, since a swap whose answer was lost may have happened.
        with suppress(StoreUnavailable), redis_errors(self._redis):
            if self._redis.ttl(keys[0]) != -1:
                self._redis.unlink(*keys)

    def _chunk_keys(self, entry: Entry) -> list[str]:
        return [f"{self._key}:{entry.id}:{n}" for n in range(-(-entry.size // CHUNK_SIZE))]
