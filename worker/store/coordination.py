"""Small state that a deployment's workers share in Redis. Calls may raise `StoreUnavailable`."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, cast

from redis import Redis

from worker.arrays import Arrays
from worker.errors import SetupError
from worker.settings import Settings
from worker.store.blobs import BlobStore
from worker.store.codec import FORMAT, Damaged, encode
from worker.store.migrations import read_arrays
from worker.store.redis import StoreUnavailable, redis_errors, redis_key

_LEASE_S = 120
_SIGHTINGS_S = 86400


def label_blobs(redis: Redis, settings: Settings) -> BlobStore:
    """Open the store of the shared label book."""
    return BlobStore(redis, redis_key(settings, "labels"))


@contextmanager
def ranker_lease(redis: Redis, settings: Settings) -> Iterator[bool]:
    """Try to take the lease on training the ranker, and yield whether we hold it.

    A dead holder's lease expires by itself.
    """
    # redis-py's Lock releases through a Lua script. The documented Redis user may not run
    # scripts, and the demo's fakeredis can't, so the release here is a WATCH transaction.
    key, token = redis_key(settings, "ranker-lease"), secrets.token_bytes(8)

    def release(pipeline: Any) -> None:
        if pipeline.get(key) == token:
            pipeline.multi()
            pipeline.delete(key)

    with redis_errors(redis):
        held = bool(redis.set(key, token, nx=True, ex=_LEASE_S))
    try:
        yield held
    finally:
        with suppress(StoreUnavailable), redis_errors(redis):
            redis.transaction(release, key)


def require_same_secret(
    redis: Redis, settings: Settings, fingerprint: str, *, remember: bool = True
) -> None:
    """Raise `SetupError` if the card secret is not the one that built the stored history."""
    key = redis_key(settings, "input", "card-names")
    with redis_errors(redis):
        # Reading first lets a worker start on a Redis that is full.
        if remember and fingerprint and redis.get(key) is None:
            redis.set(key, fingerprint, nx=True)
        stored = redis.get(key)
    if stored not in (None, fingerprint.encode()):
        raise SetupError(
            "The card secret differs from the one that the stored history was built with: "
            "restore it, or run `fraud-worker reset` to rebuild history under the new one."
        )


def exchange_sightings(
    redis: Redis, settings: Settings, ours: Mapping[int, Arrays]
) -> dict[int, Arrays]:
    """Store which cards our partitions have seen, and return the same for all partitions."""
    # Workers write here before they read, and every few seconds. With one key for all formats, an
    # older worker would overwrite what it can't read, and stop as soon as a newer one started.
    key = redis_key(settings, "input", settings.kafka.input_topic, "sightings", FORMAT)
    with redis_errors(redis):
        if ours:
            redis.hset(key, mapping={str(p): encode(arrays) for p, arrays in ours.items()})
            redis.expire(key, _SIGHTINGS_S)
        stored = cast(dict[bytes, bytes], redis.hgetall(key))
    everyone = {}
    for partition, data in stored.items():
        with suppress(Damaged):
            everyone[int(partition)] = read_arrays(data)
    return everyone


def forget(redis: Redis, settings: Settings, *, everything: bool) -> int:
    """Delete what was built from the input; models, labels, rules and lists only with `everything`.

    Returns the number of keys deleted.
    """
    pattern = f"{settings.name}:{{{'' if everything else 'input:'}*"
    with redis_errors(redis):
        return sum(redis.unlink(key) for key in redis.scan_iter(pattern, count=1000))
