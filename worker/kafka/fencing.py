"""End the transaction that a dead worker left open, sooner than the broker would.

An open transaction holds up every reader of committed records. Only a producer with the same
`transactional.id` can end it early, so workers list their ids in Redis.
"""

import threading
import time
from contextlib import suppress
from typing import cast

import structlog
from confluent_kafka import KafkaException, Producer
from redis import Redis

from worker.errors import SetupError
from worker.kafka.clients import new_client, transactional_config
from worker.settings import Settings
from worker.store.redis import StoreUnavailable, redis_errors, redis_key

log = structlog.get_logger()

_BEAT_S = 1.0
_ALIVE_S = 3
_LISTED_S = 60
_FENCE_FOR_S = 30.0
"""After that, the broker has timed the transaction out."""


class Heartbeat:
    """Sends our producer's heartbeat to Redis, and fences producers whose heartbeat has stopped.

    It has a thread of its own, so that a slow commit is not taken for a death. Fencing a live
    worker by mistake is safe: its commit fails, and it opens a new producer.
    """

    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis, self._settings = redis, settings
        self._key = redis_key(settings, "producers")
        self._ours: str | None = None
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None

    def register(self, transactional_id: str) -> None:
        """Send heartbeats for this id from now on, in place of our last one."""
        self._ours = transactional_id
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
            self._thread.start()
        self._wake.set()

    def close(self) -> None:
        self._ours = None
        self._wake.set()

    def _run(self) -> None:
        # An id must be silent twice in a row, because every id is silent after a Redis outage.
        suspects: set[str] = set()
        while ours := self._ours:
            try:
                with redis_errors(self._redis):
                    suspects = self._beat(ours, suspects)
            except StoreUnavailable:
                suspects = set()
            self._wake.wait(_BEAT_S)
            self._wake.clear()

    def _beat(self, ours: str, suspects: set[str]) -> set[str]:
        """Renew our heartbeat, fence the suspects that are still silent, and return new ones."""
        redis, key = self._redis, self._key
        redis.set(f"{key}:{ours}", 1, ex=_ALIVE_S)
        listed = {name.decode() for name in cast(dict[bytes, bytes], redis.hgetall(key))} | {ours}
        silent = {name for name in listed if not redis.exists(f"{key}:{name}")}
        if dead := silent & suspects:
            redis.delete(key)  # The documented Redis user has no HDEL.
        redis.hset(key, mapping=dict.fromkeys(listed - dead, 1))
        redis.expire(key, _LISTED_S)
        for name in dead:
            fence(self._settings, name)
        return silent - dead


def fence(settings: Settings, transactional_id: str) -> None:
    """Have Kafka abort whatever is open under this id. It returns at once, and may fail quietly."""

    def take_over() -> None:
        config = transactional_config(settings) | {"transactional.id": transactional_id}
        producer = new_client(Producer, config | {"log_level": 0})
        deadline = time.monotonic() + _FENCE_FOR_S
        while time.monotonic() < deadline:
            try:
                producer.init_transactions(_BEAT_S)
            except KafkaException as error:
                if not error.args[0].retriable():
                    return
            else:
                log.info("producer_fenced", transactional_id=transactional_id)
                return

    def quietly() -> None:
        with suppress(SetupError):
            take_over()

    threading.Thread(target=quietly, name="fence", daemon=True).start()
