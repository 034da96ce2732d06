"""A whole backtest: read, replay, measure and write."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from worker.backtest.bounds import RunIn
from worker.backtest.charts import contour_chart, measured_charts
from worker.backtest.comparison import ratio
from worker.backtest.feedback import Feedback
from worker.backtest.intake import Intake, Progress, unwatched
from worker.backtest.metrics import Measurement
from worker.backtest.outputs import staging
from worker.backtest.replay import Replay
from worker.backtest.report import Findings, write_report
from worker.backtest.scribe import Scribe
from worker.backtest.sources import OutOfOrder, Source
from worker.backtest.tables import append_csv
from worker.backtest.truth import Truth
from worker.detection.model import Model
from worker.settings import Settings


@dataclass(frozen=True)
class Plan:
    source: Source
    truth: Truth | None = None
    """Labels from elsewhere, which replace any that the events carry."""
    feedback: Feedback = field(default_factory=Feedback)
    run_in: RunIn = field(default_factory=RunIn)
    pinned: Model | None = None
    k: int = 100
    csv: bool = False


class _OnlyFrauds(Exception):
    """Start again, and let analysts find the events without a label genuine."""


def run_backtest(
    settings: Settings, plan: Plan, out: Path, progress: Progress = unwatched
) -> tuple[Findings, Model | None]:
    """Write the outputs into `out`, all or none of them. Returns the last model too."""
    sort = False
    while True:
        try:
            with staging(out) as folder:
                backtest = _Backtest(settings, plan, folder, progress)
                backtest.play(sort=sort)
                progress("Measuring", None)
                return backtest.conclude(), backtest.replay.detector.model
        except OutOfOrder:
            # Most files are sorted, and the others soon show it, so none is read ahead to find out.
            sort = True
        except _OnlyFrauds:
            plan = replace(plan, feedback=replace(plan.feedback, blank_is_genuine=True))


class _Backtest:
    def __init__(self, settings: Settings, plan: Plan, folder: Path, progress: Progress) -> None:
        partitions = plan.source.partition_count
        self.replay = Replay(
            settings, plan.feedback, partition_count=partitions, pinned=plan.pinned
        )
        self._settings, self._plan, self._folder = settings, plan, folder
        self._intake = Intake(folder, progress)
        self._scribe = Scribe(folder, settings)
        self._journal = self._scribe.journal

    def play(self, *, sort: bool) -> None:
        """Each chunk is written down while the next one is assessed."""
        truth, feedback = self._plan.truth, self._plan.feedback
        chunks = self._plan.source.chunks(self._intake, sort=sort)
        with closing(self._scribe), closing(chunks), ThreadPoolExecutor(1, "scribe") as thread:
            writing: Future[None] = thread.submit(lambda: None)
            for read in chunks:
                chunk = truth.label(read) if truth else read
                steps = list(self.replay.steps(chunk))
                writing.result()
                writing = thread.submit(self._scribe.record, chunk, steps)
            writing.result()
        unjudged = feedback.verdict_delay_s is not None and not feedback.blank_is_genuine
        if unjudged and self._journal.blank_is_genuine and self._journal.labels["unlabelled"]:
            raise _OnlyFrauds

    def conclude(self) -> Findings:
        if self._plan.csv:
            scores = pl.scan_parquet(self._folder / "scores.parquet", glob=False)
            append_csv(scores, self._folder / "scores.csv")
        measurement, metrics = self._measure()
        encoded = msgspec.json.format(msgspec.json.encode(metrics))
        (self._folder / "metrics.json").write_bytes(encoded + b"\n")
        charts = measured_charts(measurement, metrics)
        model = self.replay.detector.model
        if charts and model and (contour := self._scribe.surveyor.contour(model)):
            charts["contour"] = contour_chart(contour, metrics["threshold"])
        top, faults = self._scribe.alerts.top(), self._intake.first_faults
        findings = Findings(
            self._plan.source.name, metrics, charts, top, faults, self.replay.happenings
        )
        write_report(findings, self._settings, self._folder / "report.html")
        return findings

    def _measure(self) -> tuple[Measurement, dict[str, Any]]:
        plan, detector = self._plan, self.replay.detector
        records, labels = self._records(), self._labels()
        fed = plan.feedback.mode != "none"
        # Rows that have no time are given their number, as seconds since 1970.
        numbered = 0 <= self._journal.latest_time < records["read"]
        dated = self._settings.input.is_mapped("time") or not numbered
        measurement = Measurement(self._journal, plan.run_in, k=plan.k, feedback=fed, dated=dated)
        return measurement, {
            **measurement.figures(),
            "threshold": detector.threshold if detector.model else None,
            "rates": measurement.rates(detector.threshold) if detector.model else [],
            "feedback": self._feedback(measurement) if fed else None,
            "alerts_written": self._scribe.alerts.count,
            "records": records,
            "labels": labels,
            "refits": self.replay.refits,
            "pinned": plan.pinned is not None,
            "model": detector.model.summary() if detector.model else None,
        }

    def _records(self) -> dict[str, Any]:
        intake, journal = self._intake, self._journal
        return {
            "read": intake.events + intake.skipped.total() + intake.rejected.total(),
            "events": intake.events,
            "scored": journal.scored,
            "warm_up": journal.rows - journal.scored,
            "refunds": intake.refunds,
            "lacking": intake.lacking(self._settings.input),
            "repeats": intake.events - journal.rows,
            "skipped": dict(sorted(intake.skipped.items())),
            "rejected": dict(sorted(intake.rejected.items())),
        }

    def _labels(self) -> dict[str, Any]:
        truth, journal = self._plan.truth, self._journal
        joining = truth.account(self._intake) if truth else dict.fromkeys(Truth.COUNTS, 0)
        return {**journal.labels, "blank_is_genuine": journal.blank_is_genuine, **joining}

    def _feedback(self, measurement: Measurement) -> dict[str, Any]:
        feedback, outcomes = self._plan.feedback, self.replay.label_outcomes
        return {
            "mode": feedback.mode,
            "verdict_delay_s": feedback.verdict_delay_s,
            "chargeback_delay_s": feedback.chargeback_delay_s,
            "delivered": outcomes.total(),
            "outcomes": dict(sorted(outcomes.items())),
            "joined_share": ratio(outcomes["joined"], outcomes["joined"] + outcomes["unmatched"]),
            "without": measurement.without_feedback(),
        }
