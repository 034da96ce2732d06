"""Set up deployments with a backlog, and time how fast a worker drains it."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import TopicPartition

from benchmarks.live.contender import Contender, our_arguments, peer_arguments
from tests.servers import Kafka, Redis
from tests.stream.rig import Rig
from worker.demo.simulator import EVENTS_PER_CARD_DAY, Simulator

USUAL_CARDS = 5000
_WATCH_EVERY_S = 0.02
_TIMEOUT_S = 900

Record = tuple[bytes | None, bytes]


class Drain(NamedTuple):
    """What one worker took to work through a backlog."""

    events: int
    seconds: float
    cpu_s: float
    peak_mb: float
    counts: dict
    """The contender's last log line."""

    @property
    def rate(self) -> float:
        return self.events / self.seconds


Pair = tuple[Drain, Drain]


def simulate(events: int, cards: int = USUAL_CARDS) -> Simulator:
    return Simulator(cards=cards, events=events, days=events / cards / EVENTS_PER_CARD_DAY)


def records_of(chunks: Iterable) -> Iterator[Record]:
    for chunk in chunks:
        yield from zip(chunk.keys(), chunk.values(), strict=True)


@dataclass
class Bench:
    kafka: Kafka
    redis: Redis
    logs: Path
    events: int
    rounds: int
    """How many times each of two compared backlogs is drained."""
    live_s: float
    """How long each run with live traffic lasts."""
    data: Path
    quix_python: Path | None
    _sent: dict[int, Rig] = field(default_factory=dict)

    def rig(self, partitions: int = 1, overrides: dict | None = None, config=None) -> Rig:
        return Rig(self.kafka, self.redis, self.logs, partitions, overrides, config)

    def sent(self, one_in: int = 1) -> Rig:
        """A deployment that holds the usual traffic, or its first part, and is never run."""
        if one_in not in self._sent:
            self._sent[one_in] = rig = self.rig()
            rig.send(islice(records_of(simulate(self.events)), self.events // one_in))
        return self._sent[one_in]

    def ours(self, rig: Rig, *flags: str) -> Contender:
        return Contender(rig, [*our_arguments(rig), *flags], self.logs)

    def peer(self, rig: Rig, name: str, *python: Path) -> Contender:
        return Contender(rig, peer_arguments(rig, name, *python), self.logs)

    def warm_up(self) -> None:
        """Let numba and Java compile, so that the first contender doesn't pay for either."""
        self.again(self.sent(4))

    def usual(self) -> Drain:
        """Our worker on one partition: the rate that most others are compared with."""
        return self.again(self.sent())

    def in_turns(self, first: Callable[[], Drain], second: Callable[[], Drain]) -> list[Pair]:
        """Run the two alternately, so that drift in the machine's speed affects both alike."""
        return [(first(), second()) for _ in range(self.rounds)]

    def again(self, sent: Rig, *peer: str | Path, overrides: dict | None = None) -> Drain:
        """Drain the input topic of `sent` with a new consumer group and empty state."""
        flags = {"kafka.input_topic": sent.input, **(overrides or {})}
        with self.rig(sent.partitions, flags, sent.config) as rig:
            drain = self.drain(rig, *peer)
        rig.redis.flushall()
        return drain

    def drain(self, rig: Rig, *peer: str | Path) -> Drain:
        """Time from the assignment of partitions until the group has committed the last record."""
        events = sum(rig.ends()) - sum(rig.committed())
        watch = CommitWatch(rig)
        contender = self.peer(rig, *peer) if peer else self.ours(rig)
        contender.await_assignment()
        start, cpu_before_s = time.perf_counter(), contender.cpu_s()
        watch.await_end(contender)
        seconds, cpu_s = time.perf_counter() - start, contender.cpu_s() - cpu_before_s
        drain = Drain(events, seconds, cpu_s, contender.memory_mb(), contender.stop())
        handled = drain.counts["records"] if peer else _scored_or_warm_up(drain.counts)
        assert handled == events, f"{handled} of {events} events were handled: {drain.counts}"
        return drain


def _scored_or_warm_up(counts: dict) -> int:
    assert counts["warm_up"] <= 2000, f"too many events went unscored: {counts}"
    return counts["scored"] + counts["warm_up"]


class CommitWatch:
    """Waits for a group to commit all that its topic holds now."""

    def __init__(self, rig: Rig) -> None:
        # A read_committed client would wait for each open transaction, then back off.
        self._consumer = rig.consumer(isolation_level="read_uncommitted")
        self._places = [TopicPartition(rig.input, number) for number in range(rig.partitions)]
        self._end = sum(rig.ends())

    def await_end(self, contender: Contender) -> None:
        deadline = time.monotonic() + _TIMEOUT_S
        while self._committed() < self._end:
            assert contender.alive, contender.text[-3000:]
            assert time.monotonic() < deadline, "the backlog was not drained"
            time.sleep(_WATCH_EVERY_S)

    def _committed(self) -> int:
        return sum(max(0, place.offset) for place in self._consumer.committed(self._places, 30))
