"""The connection to Redis, its failures and the names of our keys."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from redis import Redis, RedisCluster
from redis.exceptions import (
    AuthenticationError,
    ClusterDownError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
)
from redis.sentinel import MasterNotFoundError

from worker.errors import SetupError
from worker.settings import Settings
from worker.store.clients import client_for, renew_startup_nodes
from worker.tls import tls_advice

log = structlog.get_logger()

_FAILURES = (RedisError, RedisClusterException)
_TLS_SETTINGS = {"url": "redis.url", "authority": "redis.ca_file", "certificate": "redis.cert_file"}


class StoreUnavailable(SetupError):
    """A running worker goes on without Redis and tries again later. A command exits."""

    def __init__(self, message: str, *, unreachable: bool = False) -> None:
        super().__init__(message)
        self.unreachable = unreachable
        """False if Redis answered with a refusal, as it does when it is full."""


def connect(settings: Settings) -> Redis:
    """A thread-safe client that has answered once. No call on it blocks for long."""
    try:
        return client_for(settings.redis)
    except _FAILURES as error:
        raise SetupError(_advice(error)) from None


def _advice(error: Exception) -> str:
    if isinstance(error, AuthenticationError):
        return "Redis refused the user or password: correct redis.url or redis.password."
    if advice := tls_advice(error, **_TLS_SETTINGS):
        return f"TLS with Redis failed: {advice}"
    if isinstance(error, MasterNotFoundError):
        # For each Sentinel that failed, it quotes the client whole and then the error.
        unfound, _, failures = str(error).partition(" : ")
        cause = f" ({failures.rpartition(': ')[2]})" if failures else ""
        return f"{unfound}: check redis.url, redis.sentinels and their password{cause}."
    if "ssl" in str(error).lower():
        return f"TLS with Redis failed: check redis.url, ca_file and cert_file ({error})"
    return f"Can't reach Redis: start it, or correct redis.url; rediss:// is for TLS ({error})"


@contextmanager
def reaching(redis: Redis) -> Iterator[None]:
    """Turn any failure of the calls inside into `StoreUnavailable`."""
    try:
        yield
    except _FAILURES as error:
        if isinstance(error, ReadOnlyError) and isinstance(redis, Redis):
            # A demoted primary keeps its connections open. Its address leads to the new one.
            redis.connection_pool.disconnect(inuse_connections=False)
        if isinstance(redis, RedisCluster):
            renew_startup_nodes(redis)
        # For a pipeline, redis-py quotes the command, data included, before the cause.
        cause = tls_advice(error, **_TLS_SETTINGS) or str(error).rpartition("caused error: ")[2]
        refused = isinstance(error, ResponseError) and not isinstance(error, ClusterDownError)
        raise StoreUnavailable(f"Redis failed: {cause}", unreachable=not refused) from None


def redis_key(settings: Settings, *group: str | int) -> str:
    """A key under the deployment's name. Keys that extend it lie in its cluster slot."""
    return f"{settings.name}:{{{':'.join(map(str, group))}}}"


def report_eviction(redis: Redis) -> None:
    """Warn if the server may drop our keys when it is full."""
    with reaching(redis):
        try:
            memory = redis.info("memory")
        except ResponseError:
            return  # Restricted users may not ask.
    policy = memory.get("maxmemory_policy", "")
    if memory.get("maxmemory") and policy.startswith("allkeys"):
        advice = "set maxmemory-policy to noeviction, or snapshots and models may vanish"
        log.warning("redis_may_evict", policy=policy, advice=advice)
