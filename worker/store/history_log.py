"""Exchange blocks of shared history through Redis, as one numbered log.

A writer takes the next free number with SET NX, so the log needs no command that snapshots don't.
It is short-lived: the snapshot of partition 0 holds all that came before.
"""

from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple, cast

from redis import Redis

from worker.arrays import Arrays
from worker.settings import Settings
from worker.store.codec import FORMAT, Damaged, decode, encode
from worker.store.redis import StoreUnavailable, redis_errors, redis_key

MOST_BYTES = 64 << 20
"""A worker keeps this much of its blocks in Redis, and as much that Redis has not yet taken."""
_LEAST_KEPT_S = 600
_MOST_BEHIND = 50_000
_READ_AT_ONCE = 256
_OPENING_KEPT_S = 86400


class Received(NamedTuple):
    blocks: list[Arrays]
    next_block: int


class HistoryLog:
    """Use it from one thread at a time. Every method may raise `StoreUnavailable`."""

    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis = redis
        self._key = redis_key(settings, "input", settings.kafka.input_topic, "shared", FORMAT)
        self._kept_s = int(max(_LEAST_KEPT_S, 3 * settings.redis.snapshot_every))
        self._unsent: deque[bytes] = deque()
        self._written: deque[tuple[int, int]] = deque(maxlen=_MOST_BEHIND)
        self._written_bytes = 0

    def read(self, next_block: int) -> Received:
        blocks: list[Arrays] = []
        with redis_errors(self._redis):
            return Received(blocks, self._read(next_block, blocks))

    def exchange(self, next_block: int, ours: Arrays) -> Received:
        """Append our block, unless it is empty, and return the others from `next_block` on."""
        if ours:
            self._unsent.append(encode(ours))
            while len(self._unsent) > 1 and sum(map(len, self._unsent)) > MOST_BYTES:
                self._unsent.popleft()
        blocks, number = self.read(next_block)
        try:
            with redis_errors(self._redis):
                while self._unsent:
                    number = number + 1 if self._write(number) else self._read(number, blocks)
        except StoreUnavailable:
            if number == next_block:  # Otherwise a full Redis would keep us from reading too.
                raise
        return Received(blocks, number)

    def first_to_open(self, case_id: str, alert_id: str) -> bool:
        """Whether no other alert has claimed to open this case."""
        key = f"{self._key}:opened:{case_id}"
        with redis_errors(self._redis):
            if self._redis.set(key, alert_id, nx=True, ex=_OPENING_KEPT_S):
                return True
            return self._redis.get(key) == alert_id.encode()

    def _read(self, number: int, blocks: list[Arrays]) -> int:
        """Read on to the first free number. A block below the head that is missing has expired."""
        head = int(cast(bytes | None, self._redis.get(f"{self._key}:head")) or 0)
        number = max(number, head - _MOST_BEHIND)
        while True:
            pipeline: Any = self._redis.pipeline(transaction=False)
            for wanted in range(number, max(head, number) + 1)[:_READ_AT_ONCE]:
                pipeline.get(f"{self._key}:{wanted}")
            for stored in pipeline.execute():
                if stored is None and number >= head:
                    return number
                number += 1
                with suppress(Damaged):
                    blocks += [decode(stored)[1]] if stored else []

    def _write(self, number: int) -> bool:
        """Store our oldest unsent block under this number. False if that is taken."""
        if not self._redis.set(f"{self._key}:{number}", self._unsent[0], nx=True, ex=self._kept_s):
            return False
        if len(self._written) == _MOST_BEHIND:
            self._written_bytes -= self._written.popleft()[1]
        self._written.append((number, size := len(self._unsent.popleft())))
        self._written_bytes += size
        self._redis.set(f"{self._key}:head", number + 1)
        while self._written_bytes > MOST_BYTES and len(self._written) > 1:
            oldest, size = self._written.popleft()
            self._written_bytes -= size
            self._redis.unlink(f"{self._key}:{oldest}")
        return True
