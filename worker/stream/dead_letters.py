"""Dead letters for rejected records, and the streak of rejections that stops the worker."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import msgspec
import numpy as np

from worker.arrays import Ints
from worker.events.rejections import Rejection
from worker.kafka.outputs import Output
from worker.settings import Settings
from worker.stream.trimming import shortened


def dead_letter(rejection: Rejection, settings: Settings, topic: str | None = None) -> Output:
    """Build a dead letter that says where the record is and what is wrong with it.

    The record's own bytes are left out, since they may hold a card number. `topic` is where it was
    read, if not on the input topic.
    """
    place = {"partition": rejection.partition, "offset": rejection.offset}
    letter = {
        "schema": 1,
        "source": {"topic": topic or settings.kafka.input_topic, **place},
        "cause": rejection.cause,
        "detail": rejection.detail,
    }
    source = rejection.partition, rejection.offset
    whole = Output(
        settings.kafka.dead_letter_topic, None, msgspec.json.encode(letter), source=source
    )
    return whole._replace(fallbacks=partial(shortened, whole, letter))


@dataclass(frozen=True)
class Streak:
    """A partition's rejections since its last good event.

    It is committed beside the offset. Otherwise each restart would let another streak through.
    """

    length: int = 0
    first_offset: int = 0

    @classmethod
    def from_metadata(cls, metadata: str | None) -> Self:
        match = re.fullmatch(r"rejected (\d+) from (\d+)", metadata or "")
        return cls(int(match[1]), int(match[2])) if match else cls()

    @property
    def metadata(self) -> str:
        return f"rejected {self.length} from {self.first_offset}" if self.length else ""

    def after(
        self, good: Ints, rejected: Sequence[Rejection], limit: int
    ) -> tuple["Streak", Rejection | None]:
        """Return the streak after the partition's next good offsets and rejections, both sorted.

        If it reaches a `limit` above 0, it ends at that rejection, which is returned too.
        """
        length, first_offset, good_passed = self.length, self.first_offset, 0
        good_before = np.searchsorted(good, [it.offset for it in rejected], "right").tolist()
        for rejection, passed in zip(rejected, good_before, strict=True):
            if passed > good_passed or not length:
                length, first_offset, good_passed = 0, rejection.offset, passed
            length += 1
            if 0 < limit <= length:
                return Streak(length, first_offset), rejection
        return Streak() if len(good) > good_passed else Streak(length, first_offset), None

    def complaint(self, last: Rejection, topic: str) -> str:
        return (
            f"{self.length:,} records in a row were rejected, from offset {self.first_offset} of "
            f"{topic} partition {last.partition} ({last.cause}: {last.detail}). Correct the input "
            "settings or the producer, or set kafka.max_rejections_in_a_row = 0 to pass them."
        )
