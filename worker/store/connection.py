"""The Redis client, its failures and the names of our keys."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from redis import Redis
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, ReadOnlyError, RedisError, ResponseError
from redis.retry import Retry

from worker.errors import SetupError
from worker.settings import Settings

log = structlog.get_logger()

_TIMEOUT_S = 3.0


class StoreUnavailable(SetupError):
    """A running worker goes on without Redis and tries again later. A command exits."""

    def __init__(self, message: str, *, unreachable: bool = False) -> None:
        super().__init__(message)
        self.unreachable = unreachable
        """False if Redis answered with a refusal, as it does when it is full."""


def connect(settings: Settings) -> Redis:
    """A thread-safe client that has answered once. No call on it blocks for long."""
    try:
        redis = Redis.from_url(
            settings.redis.url.get_secret_value(),
            socket_timeout=_TIMEOUT_S,
            socket_connect_timeout=_TIMEOUT_S,
            retry=Retry(NoBackoff(), retries=1),
        )
        redis.ping()
    except (ValueError, TypeError):
        # The parser's own message may quote the password.
        raise SetupError(
            "Wrong setting redis.url: write redis://[:password@]host:port/0."
        ) from None
    except AuthenticationError:
        raise SetupError("Redis refused the user or password: correct redis.url.") from None
    except RedisError as error:
        raise SetupError(f"Can't reach Redis: start it, or correct redis.url ({error})") from None
    return redis


@contextmanager
def reaching(redis: Redis) -> Iterator[None]:
    """Turn any failure of the calls inside into `StoreUnavailable`."""
    try:
        yield
    except RedisError as error:
        if isinstance(error, ReadOnlyError):
            # A demoted primary keeps its connections open. Its address leads to the new one.
            redis.connection_pool.disconnect(inuse_connections=False)
        # For a pipeline, redis-py quotes the command, data included, before the cause.
        cause = str(error).rpartition("caused error: ")[2]
        raise StoreUnavailable(
            f"Redis failed: {cause}", unreachable=not isinstance(error, ResponseError)
        ) from None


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
