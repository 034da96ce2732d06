"""A whole backtest: read, replay, measure and write."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from worker.backtest.alert_log import AlertLog
from worker.backtest.bounds import RunIn
from worker.backtest.charts import contour_chart, measured_charts
from worker.backtest.chunk import Chunk
from worker.backtest.comparison import ratio
from worker.backtest.contour import Surveyor
from worker.backtest.feedback import Feedback
from worker.backtest.intake import Intake, Progress, unwatched
from worker.backtest.journal import Journal
from worker.backtest.metrics import Measurement
from worker.backtest.outputs import staging
from worker.backtest.replay import Replay, Step
from worker.backtest.report import Findings, write_report
from worker.backtest.sources import OutOfOrder, Source
from worker.backtest.tables import write_scores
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
        self._journal = Journal(folder, settings.seed)
        self._alerts = AlertLog(folder / "alerts.jsonl", settings)
        self._surveyor = Surveyor()

    def play(self, *, sort: bool) -> None:
        truth = self._plan.truth
        with closing(self._alerts), ThreadPoolExecutor(1, "scribe") as scribe:
            writing: Future[None] = scribe.submit(lambda: None)
            for read in filter(len, self._plan.source.chunks(self._intake, sort=sort)):
                chunk = truth.label(read) if truth else read
                steps = list(self.replay.steps(chunk))
                writing.result()
                writing = scribe.submit(self._record, chunk, steps)
            writing.result()
        feedback = self._plan.feedback
        if feedback.verdict_delay_s is not None and not feedback.blank_is_genuine:
            counted = self._label_counts()
            if counted["blank_is_genuine"] and counted["unlabelled"]:
                raise _OnlyFrauds

    def _record(self, chunk: Chunk, steps: list[Step]) -> None:
        """Nothing here reaches the detector, so it overlaps the next chunk's detection."""
        for step in steps:
            self._alerts.record(step)
            self._surveyor.record(step)
        self._journal.record(chunk, [step.assessment for step in steps])

    def conclude(self) -> Findings:
        names = ("scores.parquet", "scores.csv")[: 1 + self._plan.csv]
        with ThreadPoolExecutor(1, "scribe") as scribe:
            rows = self._journal.scan()
            writings = [scribe.submit(write_scores, rows, self._folder / name) for name in names]
            findings = self._report()
            for writing in writings:
                writing.result()
        return findings

    def _report(self) -> Findings:
        measurement, metrics = self._measure()
        encoded = msgspec.json.format(msgspec.json.encode(metrics))
        (self._folder / "metrics.json").write_bytes(encoded + b"\n")
        charts = measured_charts(measurement, metrics)
        model = self.replay.detector.model
        if charts and model and (contour := self._surveyor.contour(model)):
            charts["contour"] = contour_chart(contour, metrics["threshold"])
        top, faults = self._alerts.top(), self._intake.first_faults
        findings = Findings(
            self._plan.source.name, metrics, charts, top, faults, self.replay.happenings
        )
        write_report(findings, self._settings, self._folder / "report.html")
        return findings

    def _measure(self) -> tuple[Measurement, dict[str, Any]]:
        plan, detector = self._plan, self.replay.detector
        records, labels = self._records(), self._labels()
        fed = plan.feedback.mode != "none"
        measurement = Measurement(
            self._journal,
            plan.run_in,
            k=plan.k,
            blank_is_genuine=labels["blank_is_genuine"],
            feedback=fed,
            dated=self._dated(records["read"]),
        )
        return measurement, {
            **measurement.figures(),
            "threshold": detector.threshold if detector.model else None,
            "rates": measurement.rates(detector.threshold) if detector.model else [],
            "feedback": self._feedback(measurement) if fed else None,
            "alerts_written": self._alerts.count,
            "records": records,
            "labels": labels,
            "refits": self.replay.refits,
            "pinned": plan.pinned is not None,
            "model": detector.model.summary() if detector.model else None,
        }

    def _dated(self, rows: int) -> bool:
        """Rows that have no time are given their number, as seconds since 1970."""
        last = self._journal.scan().select(pl.col("time").max()).collect().item()
        return self._settings.input.is_mapped("time") or last is None or last >= rows

    def _records(self) -> dict[str, Any]:
        intake, journal = self._intake, self._journal
        scored = journal.scan().select(pl.col("risk").count()).collect().item()
        return {
            "read": intake.events + intake.skipped.total() + intake.rejected.total(),
            "events": intake.events,
            "scored": scored,
            "warm_up": journal.rows - scored,
            "refunds": intake.refunds,
            "lacking": intake.lacking(self._settings.input),
            "repeats": intake.events - journal.rows,
            "skipped": dict(sorted(intake.skipped.items())),
            "rejected": dict(sorted(intake.rejected.items())),
        }

    def _labels(self) -> dict[str, Any]:
        truth = self._plan.truth
        joining = truth.account(self._intake) if truth else dict.fromkeys(Truth.COUNTS, 0)
        return self._label_counts() | joining

    def _label_counts(self) -> dict[str, Any]:
        label = pl.col("label")
        counts = self._journal.scan().select(
            fraud=(label == 1).sum(), genuine=(label == 0).sum(), unlabelled=label.null_count()
        )
        counted = counts.collect().row(0, named=True)
        # Labels that only ever say "fraud" are a list of frauds, like one of chargebacks.
        return counted | {"blank_is_genuine": counted["fraud"] > 0 and not counted["genuine"]}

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
