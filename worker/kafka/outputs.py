"""A record to publish, and Kafka's refusal of one."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from confluent_kafka import KafkaError


class Output(NamedTuple):
    """A record to publish in a transaction."""

    topic: str
    key: str | bytes | None
    value: bytes | None
    timestamp: int = 0
    """In milliseconds; 0 is now."""
    headers: Any = None
    source: tuple[int, int] | None = None
    """The partition and offset of the record that it came from."""
    fallbacks: Callable[[], Iterable["Output | None"]] = tuple
    """Yields what may go instead if it is too large, best first. None means leave it out."""

    @property
    def size(self) -> int:
        """In bytes, without Kafka's framing."""
        parts = [self.key, self.value, *(part for header in self.headers or () for part in header)]
        return sum(len(it.encode() if isinstance(it, str) else it) for it in parts if it)


class Refusal(NamedTuple):
    """A batch that Kafka refused because of one record, without saying which."""

    error: KafkaError
    suspects: list[Output]
    """The refused batch, all of one topic."""
