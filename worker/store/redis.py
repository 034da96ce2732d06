"""Connect to one Redis, a primary behind Sentinels or a cluster; name our keys; report failures."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast
from urllib.parse import urlsplit

import structlog
from redis import Redis, RedisCluster, Sentinel, SSLConnection
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import parse_url
from redis.exceptions import (
    AuthenticationError,
    ClusterDownError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
)
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from worker.errors import SetupError
from worker.settings import Settings
from worker.settings.servers import RedisSettings
from worker.tls import tls_advice

log = structlog.get_logger()

_TIMEOUT_S = 3.0
_FAILURES = (RedisError, RedisClusterException)
_TLS_SETTINGS = {"url": "redis.url", "authority": "redis.ca_file", "certificate": "redis.cert_file"}


class StoreUnavailable(SetupError):
    """A running worker goes on without Redis and tries again later. A command exits."""

    def __init__(self, message: str, *, unreachable: bool = False) -> None:
        super().__init__(message)
        self.unreachable = unreachable
        """False if Redis answered with a refusal, as it does when it is full."""


def connect(settings: Settings) -> Redis:
    """Return a thread-safe client that has answered once. No call on it blocks for long."""
    try:
        return client_for(settings.redis)
    except _FAILURES as error:
        raise SetupError(_advice(error)) from None


@contextmanager
def redis_errors(redis: Redis) -> Iterator[None]:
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
    """Build a key under the deployment's name. Keys that extend it share its cluster slot."""
    return f"{settings.name}:{{{':'.join(map(str, group))}}}"


def report_eviction(redis: Redis) -> None:
    """Warn if the server may drop our keys when it is full."""
    with redis_errors(redis):
        try:
            memory = redis.info("memory")
        except ResponseError:
            return  # Restricted users may not ask.
    policy = memory.get("maxmemory_policy", "")
    if memory.get("maxmemory") and policy.startswith("allkeys"):
        advice = "set maxmemory-policy to noeviction, or snapshots and models may vanish"
        log.warning("redis_may_evict", policy=policy, advice=advice)


def client_for(settings: RedisSettings) -> Redis:
    """Create a client and ping it. A cluster's client has the same methods for all that we do."""
    try:
        options = _options(settings)
        redis = _through_sentinels(settings, options) if settings.sentinels else Redis(**options)
        redis.ping()
    except (ValueError, TypeError):
        # The parser's own message may quote the password.
        raise SetupError(
            "Wrong setting redis.url: write redis://[user:password@]host:port/0, or rediss:// "
            "for TLS. A password with any of / ? # % is best given as redis.password."
        ) from None
    mode = _mode(redis)
    if mode == "sentinel":
        raise SetupError(
            "redis.url leads to a Sentinel: list it in redis.sentinels, and put the primary's "
            "name in place of the URL's host."
        )
    if mode != "cluster":
        return redis
    redis.close()
    options.pop("db", None)
    cluster = RedisCluster(**options, dynamic_startup_nodes=False)
    renew_startup_nodes(cluster)
    return cast(Redis, cluster)


def renew_startup_nodes(cluster: RedisCluster) -> None:
    """Have the client ask both the configured address and the known nodes where the slots are.

    redis-py keeps one or the other. Without the first it never finds a cluster whose nodes have all
    moved, and without the others it misses the failover of the configured node.
    """
    nodes = [*cluster.startup_nodes, *cluster.get_nodes()]  # type: ignore[no-untyped-call]
    cluster.nodes_manager.startup_nodes = {
        it.name: ClusterNode(it.host, it.port)  # type: ignore[no-untyped-call]
        for it in nodes
    }


def _options(settings: RedisSettings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "socket_timeout": _TIMEOUT_S,
        "socket_connect_timeout": _TIMEOUT_S,
        "retry": Retry(NoBackoff(), retries=1),
        **parse_url(settings.url.get_secret_value()),  # type: ignore[no-untyped-call]
    }
    optional = {
        "ssl": options.pop("connection_class", None) is SSLConnection,
        "unix_socket_path": options.pop("path", None),
        "password": settings.passwords()[0],
        "ssl_ca_certs": settings.ca_file,
        "ssl_certfile": settings.cert_file,
        "ssl_keyfile": settings.key_file,
    }
    return options | {name: value for name, value in optional.items() if value}


def _through_sentinels(settings: RedisSettings, options: dict[str, Any]) -> Redis:
    """Find the primary through Sentinels, which share its TLS settings but have their own login."""
    # The parsed host is in lower case, and a primary's name need not be.
    name = urlsplit(settings.url.get_secret_value()).netloc.rpartition("@")[2].partition(":")[0]
    transport = {key: it for key, it in options.items() if key.startswith(("ssl", "socket_"))}
    login = {"username": settings.sentinel_user, "password": settings.passwords()[1]}
    addresses = (address.rpartition(":") for address in settings.sentinels)
    sentinels = Sentinel(
        [(host.strip("[]"), int(port)) for host, _, port in addresses],
        sentinel_kwargs=transport | login,
    )
    without_address = {key: it for key, it in options.items() if key not in ("host", "port")}
    return cast(Redis, sentinels.master_for(name, **without_address))


def _mode(redis: Redis) -> str:
    """Ask whether the server is standalone, a Sentinel or in a cluster.

    HELLO needs no permission, unlike INFO. A proxy may not know it.
    """
    with suppress(ResponseError):
        reply = redis.execute_command("HELLO")  # type: ignore[no-untyped-call]
        facts = (
            reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
        )
        return str(facts.get(b"mode", b"").decode())
    return ""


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
    if _caused_by_tls(error):
        return f"TLS with Redis failed: check redis.url, ca_file and cert_file ({error})"
    return f"Can't reach Redis: start it, or correct redis.url; rediss:// is for TLS ({error})"


def _caused_by_tls(error: BaseException | None) -> bool:
    """Whether an error of the ssl module lies behind this one. redis-py wraps them in its own."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error is not None
