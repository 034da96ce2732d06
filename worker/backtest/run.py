"""A whole backtest: read, replay, measure and write."""

from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from worker.backtest.label_delay import Feedback
from worker.backtest.metrics.comparison import ratio
from worker.backtest.metrics.measurement import Measurement
from worker.backtest.recording.output_folder import staging
from worker.backtest.recording.recorder import Recorder
from worker.backtest.recording.tables import append_csv
from worker.backtest.replay import Replay
from worker.backtest.report.charts import contour_chart, measured_charts
from worker.backtest.report.page import Report, write_report
from worker.backtest.sources.accounting import Accounting, Progress, no_progress
from worker.backtest.sources.events import OutOfOrder, Source
from worker.backtest.sources.label_table import LabelTable
from worker.backtest.sources.span import ScoreFrom
from worker.backtest.threads import side_thread
from worker.detection.scoring.model import Model
from worker.settings import Settings


@dataclass(frozen=True)
class BacktestOptions:
    """What to replay and how, as the command line gives it."""

    source: Source
    labels: LabelTable | None = None
    """Labels from a file or topic of their own. They replace any that the events carry."""
    feedback: Feedback = field(default_factory=Feedback)
    score_from: ScoreFrom = field(default_factory=ScoreFrom)
    pinned: Model | None = None
    """A model to score with throughout, in place of refits."""
    k: int = 100
    """The k of precision@k."""
    csv: bool = False


class _BlankIsGenuine(Exception):
    """Unlabelled events turned out to count as genuine: replay, with verdicts that say so."""


def run_backtest(
    settings: Settings, options: BacktestOptions, out: Path, progress: Progress = no_progress
) -> tuple[Report, Model | None]:
    """Run a backtest and write all its outputs to `out`, or none. Also returns the last model."""
    sort, label = False, options.labels.label if options.labels else None
    while True:
        try:
            with staging(out, csv=options.csv) as folder:
                accounting = Accounting(folder, progress, label)
                finished = _replay(settings, options, accounting, sort=sort)
                progress("Measuring", None)
                return finished.write_outputs(), finished.replay.detector.model
        except OutOfOrder:
            # Checking the order first would read every file twice, and most files are sorted.
            sort = True
        except _BlankIsGenuine:
            options = replace(options, feedback=replace(options.feedback, blank_is_genuine=True))


def _replay(
    settings: Settings, options: BacktestOptions, accounting: Accounting, *, sort: bool
) -> "_FinishedReplay":
    """Replay the source once. A second thread records each chunk while the next is scored."""
    feedback, partitions = options.feedback, options.source.partition_count
    timed = feedback.own_times and not options.labels
    learns = feedback.mode != "none"
    replay = Replay(settings, feedback, partition_count=partitions, pinned=options.pinned)
    with (
        closing(Recorder(accounting.folder, settings, feedback=learns)) as recorder,
        closing(options.source.chunks(accounting, sort=sort, timed=timed)) as chunks,
        side_thread("recorder") as thread,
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
    return _FinishedReplay(settings, options, accounting, replay, recorder)


@dataclass(frozen=True)
class _FinishedReplay:
    """A replay that has ended, with all that it recorded."""

    settings: Settings
    options: BacktestOptions
    accounting: Accounting
    replay: Replay
    recorder: Recorder

    def write_outputs(self) -> Report:
        """Write metrics.json, report.html and any CSV. The recorder wrote scores and alerts."""
        folder = self.accounting.folder
        if self.options.csv:
            append_csv(
                pl.scan_parquet(folder / "scores.parquet", glob=False), folder / "scores.csv"
            )
        measurement, metrics = self._measure()
        encoded = msgspec.json.format(msgspec.json.encode(metrics))
        (folder / "metrics.json").write_bytes(encoded + b"\n")
        charts = measured_charts(measurement, metrics)
        model = self.replay.detector.model
        if charts and model and (contour := self.recorder.contour_sampler.contour(model)):
            charts["contour"] = contour_chart(contour, metrics["threshold"])
        top, rejections = self.recorder.alerts.top(), self.accounting.first_rejections
        report = Report(
            self.options.source.name, metrics, charts, top, rejections, self.replay.notices
        )
        write_report(report, self.settings, folder / "report.html")
        return report

    def _measure(self) -> tuple[Measurement, dict[str, Any]]:
        options, journal, detector = self.options, self.recorder.journal, self.replay.detector
        records, labels = self._records(), self._labels()
        # A file's row without a time gets its row number as its time, in seconds since 1970.
        numbered = 0 <= journal.latest_time < records["read"]
        dated = self.settings.input.is_mapped("time") or not numbered
        measurement = Measurement(journal, options.score_from, k=options.k, dated=dated)
        return measurement, {
            **measurement.figures(),
            "threshold": detector.threshold if detector.model else None,
            "rates": measurement.rates(detector.threshold) if detector.model else [],
            "feedback": self._feedback(measurement) if journal.feedback else None,
            "alerts_written": self.recorder.alerts.count,
            "records": records,
            "labels": labels,
            "refits": self.replay.refits,
            "pinned": options.pinned is not None,
            "model": detector.model.summary() if detector.model else None,
        }

    def _records(self) -> dict[str, Any]:
        accounting, journal = self.accounting, self.recorder.journal
        return {
            "read": accounting.events + accounting.skipped.total() + accounting.rejected.total(),
            "events": accounting.events,
            "scored": journal.scored,
            "warm_up": journal.rows - journal.scored,
            "refunds": accounting.refunds,
            "lacking": accounting.lacking(self.settings.input),
            "notes": accounting.notes,
            "repeats": accounting.events - journal.rows,
            "skipped": dict(sorted(accounting.skipped.items())),
            "rejected": dict(sorted(accounting.rejected.items())),
        }

    def _labels(self) -> dict[str, Any]:
        table, journal = self.options.labels, self.recorder.journal
        counts = (
            table.write_unused(self.accounting) if table else dict.fromkeys(LabelTable.COUNTS, 0)
        )
        return {**journal.labels, "blank_is_genuine": journal.blank_is_genuine, **counts}

    def _feedback(self, measurement: Measurement) -> dict[str, Any]:
        feedback, outcomes = self.options.feedback, self.replay.label_outcomes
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
