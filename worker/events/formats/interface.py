"""The encodings of a record's value. Each turns bytes into the structs of a `RecordSchema`."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from worker.arrays import Floats
from worker.events.rejections import Sieve, Skip

TOMBSTONE = Skip("tombstone")


class RegistryUnavailable(Exception):
    """Wait, and decode the same records again. None of them is at fault."""


class RegistryBusy(RegistryUnavailable):
    """The batch names more schemas than one call had time to fetch. The next call goes on."""


class Message(Protocol):
    """The parts of a Kafka message, other than its value, that decoding may need."""

    def timestamp(self) -> tuple[int, int]: ...

    def headers(self) -> Any: ...

    def topic(self) -> str | None: ...


class Format(Protocol):
    def read(
        self, values: list[bytes | None], messages: Sequence[Message], sieve: Sieve
    ) -> list[Any]:
        """One record for each value. It is None for a value that this puts in the sieve."""
        ...


def arrival_s(messages: Iterable[Message]) -> Floats:
    """Each message's Kafka timestamp, or NaN if it has none that can be a date."""
    milliseconds = np.array([message.timestamp()[1] for message in messages], np.float64)
    return np.where((milliseconds >= 0) & (milliseconds < 2**47), milliseconds / 1000, np.nan)
