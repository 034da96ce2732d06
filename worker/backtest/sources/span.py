"""Where a backtest starts and stops reading, and where it starts measuring."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from worker.errors import SetupError
from worker.settings.section import seconds


@dataclass(frozen=True)
class Bound:
    """An event time, one offset for every partition, or offsets by partition. Empty: no limit."""

    time: float | None = None
    offset: int | None = None
    offsets: dict[int, int] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str | None, option: str) -> "Bound":
        if text is None:
            return cls()
        text = text.strip()
        if re.fullmatch(r"[0-9]{1,18}", text):
            return cls(offset=int(text))
        if re.fullmatch(r"[0-9]{1,9}=[0-9]{1,18}(, ?[0-9]{1,9}=[0-9]{1,18})*", text):
            pairs = (pair.split("=") for pair in text.split(","))
            return cls(offsets={int(partition): int(offset) for partition, offset in pairs})
        return cls(time=_instant(text, f"{option} as an offset, as 0=500,1=420, or"))

    @property
    def has_offsets(self) -> bool:
        return self.offset is not None or bool(self.offsets)

    def offset_in(self, partition: int) -> int | None:
        return self.offsets.get(partition, self.offset)


@dataclass(frozen=True)
class Span:
    """The part of a source to replay: from `start` up to, but without, `stop`."""

    start: Bound = field(default_factory=Bound)
    stop: Bound = field(default_factory=Bound)

    def __post_init__(self) -> None:
        start, stop = self.start.offset or 0, self.stop.offset
        if self.times[0] >= self.times[1] or (stop is not None and start >= stop):
            raise SetupError("--to must come after --from.")

    @property
    def times(self) -> tuple[float, float]:
        start, stop = self.start.time, self.stop.time
        return -math.inf if start is None else start, math.inf if stop is None else stop


@dataclass(frozen=True)
class ScoreFrom:
    """`--score-from`: where the metrics start. Earlier events are still scored and learned from."""

    time: float | None = None
    duration_s: float = 0.0
    share: float = 0.0

    @classmethod
    def parse(cls, text: str | None, default: datetime | None = None) -> "ScoreFrom":
        if text is None:
            return cls(time=default.timestamp() if default else None)
        text = text.strip().lower()
        if re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)? ?%", text):
            return cls(share=float(text[:-1]) / 100)
        if re.fullmatch(r"[0-9]+(\.[0-9]+)? ?[smhdw]", text):
            return cls(duration_s=seconds(text))
        advice = "--score-from as a duration such as 30d, as a share such as 25%, or"
        return cls(time=_instant(text.upper(), advice))

    def resolve(self, clock_at: Callable[[int], float], events: int) -> float:
        """The time at which measuring starts. `clock_at` gives the clock at an event's row."""
        if self.time is not None:
            return self.time
        return clock_at(int(events * self.share)) + self.duration_s if events else 0.0


def _instant(text: str, advice: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise SetupError(f"Write {advice} as a time such as 2026-03-09T14:00:00Z.") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
