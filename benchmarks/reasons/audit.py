"""Raise alerts on a file, and judge the reasons of a random sample of them."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from benchmarks.reasons.claims import judge
from benchmarks.reasons.history import History
from worker.backtest.label_delay import Feedback
from worker.backtest.replay import Replay
from worker.backtest.sources.chunk import Chunk
from worker.detection.alerting.alerts import Alert, build_alerts
from worker.events.card_names import CardNames
from worker.events.files.reader import read_events
from worker.settings import Settings, load_settings


@dataclass(frozen=True)
class Audit:
    table: pl.DataFrame
    """The raw rows, in order of time."""
    mapping: Mapping[str, Any]
    """Their `[input]` table."""
    feedback: Feedback = field(default_factory=Feedback)
    partitions: int = 1
    rate: float = 0.002

    def alerts(self) -> list[Alert]:
        settings = load_settings(None, {"input": self.mapping, "alerts": {"rate": self.rate}})
        replay = Replay(settings, self.feedback, partition_count=self.partitions)
        steps = replay.play(self._chunks(settings))
        return [alert for step in steps for alert in build_alerts(step.result, settings, "")]

    def judged(self, alerts: list[Alert], count: int, seed: int = 0) -> pl.DataFrame:
        """A row for each reason of `count` alerts: its `alert`, `text`, `claim` and `is_true`."""
        fields = ("time", "card", "merchant", "category", "amount", "label")
        columns = {
            it.replace("label", "fraud"): self.mapping[it] for it in fields if it in self.mapping
        }
        history = History(self.table, columns)
        delays = self.feedback.verdict_delay_s, self.feedback.chargeback_delay_s
        history.confirm([alert.source.offset for alert in alerts], *delays)
        reasons = [
            (alert.source.offset, reason.text, *judge(reason.text, history.at(alert.source.offset)))
            for alert in random.Random(seed).sample(alerts, min(count, len(alerts)))
            for reason in alert.reasons
        ]
        return pl.DataFrame(reasons, ["alert", "text", "claim", "is_true"], orient="row")

    def _chunks(self, settings: Settings) -> Iterator[Chunk]:
        with TemporaryDirectory() as folder:
            self.table.write_parquet(file := Path(folder, "events.parquet"))
            cards = CardNames(settings.input, may_number=True)
            for part in read_events([file], settings.input, cards):
                if events := part.events:
                    spread = (events.card >> np.uint64(8)).astype(np.int64) % self.partitions
                    yield Chunk(replace(events, partition=spread), part.labels, events.time)
