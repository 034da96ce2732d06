"""What a backtest's sources yield."""

from dataclasses import dataclass

from worker.arrays import Bools, Floats, Ints
from worker.events.batch import EventBatch


@dataclass(frozen=True, slots=True)
class Chunk:
    """Events with the truth about them."""

    events: EventBatch
    labels: Floats
    """1 for fraud, 0 for genuine, NaN where unknown."""
    clock: Floats
    """The replay's time at each event. It never goes back; for sorted input it is `events.time`."""

    def __len__(self) -> int:
        return len(self.events)

    def take(self, rows: slice | Ints | Bools) -> "Chunk":
        return Chunk(self.events.take(rows), self.labels[rows], self.clock[rows])
