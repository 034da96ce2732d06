"""The interface of every format: it parses record values into a `RecordSchema`'s structs."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from worker.arrays import Floats
from worker.events.rejections import DroppedRows, Skip

TOMBSTONE = Skip("tombstone")


class RegistryUnavailable(Exception):
    """The Schema Registry is down. Wait and decode the same records again; reject none."""


class RegistryBusy(RegistryUnavailable):
    """The batch needs more schemas than one call had time to fetch. Call again for the rest."""


class Message(Protocol):
    """The parts of a Kafka message, other than its value, that decoding may need."""

    def timestamp(self) -> tuple[int, int]: ...

    def headers(self) -> Any: ...

    def topic(self) -> str | None: ...


class Format(Protocol):
    def read(
        self, values: list[bytes | None], messages: Sequence[Message], dropped: DroppedRows
    ) -> list[Any]:
        """Parse each value to a struct. A rejected or skipped one is None, and is in `dropped`."""
        ...


def arrival_s(messages: Iterable[Message]) -> Floats:
    """Each message's Kafka timestamp in seconds, or NaN if it is missing or out of range."""
    milliseconds = np.array([message.timestamp()[1] for message in messages], np.float64)
    return np.where((milliseconds >= 0) & (milliseconds < 2**47), milliseconds / 1000, np.nan)
