"""Pass each scored chunk to the output files, the journal and the baseline forest."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from worker.backtest.metrics.baseline import PlainForest
from worker.backtest.metrics.rule_hits import RuleHits
from worker.backtest.provenance import EventDigest
from worker.backtest.recording.alert_log import AlertLog
from worker.backtest.recording.journal import SEGMENT_FIELDS, Journal
from worker.backtest.recording.tables import ScoreFile
from worker.backtest.replay import Step
from worker.backtest.report.contour import ContourSampler
from worker.backtest.sources.chunk import Chunk
from worker.settings import Settings

_RESULT_COLUMNS = (
    "risk",
    "unaided_risk",
    "anomaly_score",
    "flagged",
    "suppressed",
    "opens_case",
    "case",
)


class Recorder:
    """Records a replay's results. Nothing here feeds back into the detector."""

    def __init__(self, folder: Path, settings: Settings, *, feedback: bool) -> None:
        self.journal = Journal(folder, feedback=feedback)
        self.alerts = AlertLog(folder / "alerts.jsonl", settings)
        self.contour_sampler = ContourSampler()
        self.digest = EventDigest()
        self.rule_hits = RuleHits(folder)
        self._plain_forest = PlainForest(settings.seed)
        self._scores = ScoreFile(folder / "scores.parquet")

    def close(self) -> None:
        with closing(self._scores):
            self.alerts.close()

    def record(self, chunk: Chunk, steps: Sequence[Step]) -> None:
        """Add a chunk, given all its steps in order."""
        self.alerts.record(steps)
        self.rule_hits.record(steps)
        for step in steps:
            self.contour_sampler.record(step)
        parts = [step.result for step in steps]
        kept = np.concatenate([part.kept for part in parts])
        chunk = chunk if kept.all() else chunk.take(kept)
        events = chunk.events
        results = {
            name: np.concatenate([getattr(it, name) for it in parts]) for name in _RESULT_COLUMNS
        }
        self._scores.add(events, results)
        self.digest.add(events, chunk.labels)
        thresholds = np.repeat([it.threshold for it in parts], [len(it.risk) for it in parts])
        self.journal.append(
            {
                "card_key": events.card,
                **{field: getattr(events, field) for field in (*SEGMENT_FIELDS, "approved")},
                "time": events.time,
                "clock": chunk.clock,
                "amount": events.amount,
                "label": chunk.labels,
                "plain_forest": self._plain_forest.score(events),
                "threshold": thresholds,
                **results,
            },
            events,
        )
