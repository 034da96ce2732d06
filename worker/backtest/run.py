"""A whole backtest: read, replay, measure and write."""

from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from worker.backtest.metrics.comparison import ratio
from worker.backtest.metrics.measurement import Measurement
from worker.backtest.plan import Plan
from worker.backtest.recording.output_folder import staging
from worker.backtest.recording.recorder import Recorder
from worker.backtest.recording.tables import append_csv
from worker.backtest.replay import Replay
from worker.backtest.report.charts import contour_chart, measured_charts
from worker.backtest.report.page import Findings, write_report
from worker.backtest.sources.accounting import Intake, Progress, unwatched
from worker.backtest.sources.events import OutOfOrder
from worker.backtest.sources.labels import Truth
from worker.backtest.threads import side_thread
from worker.detection.scoring.model import Model
from worker.settings import Settings


@dataclass(frozen=True)
class Outcome:
    settings: Settings
    plan: Plan
    intake: Intake
    replay: Replay
    recorder: Recorder

    def conclude(self) -> Findings:
        """Write the outputs that the scribe has not."""
        folder = self.intake.folder
        if self.plan.csv:
            append_csv(
                pl.scan_parquet(folder / "scores.parquet", glob=False), folder / "scores.csv"
            )
        measurement, metrics = self._measure()
        encoded = msgspec.json.format(msgspec.json.encode(metrics))
        (folder / "metrics.json").write_bytes(encoded + b"\n")
        charts = measured_charts(measurement, metrics)
        model = self.replay.detector.model
        if charts and model and (contour := self.recorder.surveyor.contour(model)):
            charts["contour"] = contour_chart(contour, metrics["threshold"])
        top, faults = self.recorder.alerts.top(), self.intake.first_faults
        findings = Findings(
            self.plan.source.name, metrics, charts, top, faults, self.replay.happenings
        )
        write_report(findings, self.settings, folder / "report.html")
        return findings

    def _measure(self) -> tuple[Measurement, dict[str, Any]]:
        plan, journal, detector = self.plan, self.recorder.journal, self.replay.detector
        records, labels = self._records(), self._labels()
        # Rows that have no time are given their number, as seconds since 1970.
        numbered = 0 <= journal.latest_time < records["read"]
        dated = self.settings.input.is_mapped("time") or not numbered
        measurement = Measurement(journal, plan.run_in, k=plan.k, dated=dated)
        return measurement, {
            **measurement.figures(),
            "threshold": detector.threshold if detector.model else None,
            "rates": measurement.rates(detector.threshold) if detector.model else [],
            "feedback": self._feedback(measurement) if journal.feedback else None,
            "alerts_written": self.recorder.alerts.count,
            "records": records,
            "labels": labels,
            "refits": self.replay.refits,
            "pinned": plan.pinned is not None,
            "model": detector.model.summary() if detector.model else None,
        }

    def _records(self) -> dict[str, Any]:
        intake, journal = self.intake, self.recorder.journal
        return {
            "read": intake.events + intake.skipped.total() + intake.rejected.total(),
            "events": intake.events,
            "scored": journal.scored,
            "warm_up": journal.rows - journal.scored,
            "refunds": intake.refunds,
            "lacking": intake.lacking(self.settings.input),
            "notes": intake.notes,
            "repeats": intake.events - journal.rows,
            "skipped": dict(sorted(intake.skipped.items())),
            "rejected": dict(sorted(intake.rejected.items())),
        }

    def _labels(self) -> dict[str, Any]:
        truth, journal = self.plan.truth, self.recorder.journal
        joining = truth.account(self.intake) if truth else dict.fromkeys(Truth.COUNTS, 0)
        return {**journal.labels, "blank_is_genuine": journal.blank_is_genuine, **joining}

    def _feedback(self, measurement: Measurement) -> dict[str, Any]:
        feedback, outcomes = self.plan.feedback, self.replay.label_outcomes
        return {
            "mode": feedback.mode,
            "own_verdict_times": feedback.own_verdict_times,
            "own_chargeback_times": feedback.own_chargeback_times,
            "verdict_delay_s": feedback.verdict_delay_s,
            "chargeback_delay_s": feedback.chargeback_delay_s,
            "known_at": dict(self.replay.label_timings),
            "delivered": outcomes.total(),
            "outcomes": dict(sorted(outcomes.items())),
            "joined_share": ratio(outcomes["joined"], outcomes["joined"] + outcomes["unmatched"]),
            "without": measurement.without_feedback(),
        }


class _BlankIsGenuine(Exception):
    """Start again, and let analysts find the events without a label genuine."""


def run_backtest(
    settings: Settings, plan: Plan, out: Path, progress: Progress = unwatched
) -> tuple[Findings, Model | None]:
    """Write the outputs into `out`, all or none of them. Returns the last model too."""
    sort, label = False, plan.truth.label if plan.truth else None
    while True:
        try:
            with staging(out, csv=plan.csv) as folder:
                outcome = _play(settings, plan, Intake(folder, progress, label), sort=sort)
                progress("Measuring", None)
                return outcome.conclude(), outcome.replay.detector.model
        except OutOfOrder:
            # Most files are sorted, and the others soon show it, so none is read ahead to find out.
            sort = True
        except _BlankIsGenuine:
            plan = replace(plan, feedback=replace(plan.feedback, blank_is_genuine=True))


def _play(settings: Settings, plan: Plan, intake: Intake, *, sort: bool) -> Outcome:
    """Each chunk is written down while the next one is assessed."""
    feedback, partitions = plan.feedback, plan.source.partition_count
    timed = feedback.own_times and not plan.truth
    replay = Replay(settings, feedback, partition_count=partitions, pinned=plan.pinned)
    with (
        closing(Recorder(intake.folder, settings, feedback=feedback.mode != "none")) as recorder,
        closing(plan.source.chunks(intake, sort=sort, timed=timed)) as chunks,
        side_thread("scribe") as thread,
    ):
        writing: Future[None] = thread.submit(lambda: None)
        for chunk in chunks:
            steps = list(replay.steps(chunk))
            writing.result()
            writing = thread.submit(recorder.record, chunk, steps)
        writing.result()
    skipped_blanks = feedback.verdict_delay_s is not None and not feedback.blank_is_genuine
    if skipped_blanks and recorder.journal.blank_is_genuine:
        raise _BlankIsGenuine
    return Outcome(settings, plan, intake, replay, recorder)
