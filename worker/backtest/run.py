"""A whole backtest: read, replay, measure and write."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from worker.backtest.label_delay import Feedback
from worker.backtest.metrics.comparison import ratio
from worker.backtest.metrics.decision import decision_figures
from worker.backtest.metrics.features import leading_features
from worker.backtest.metrics.measurement import Measurement, iso
from worker.backtest.money_terms import MoneyTerms
from worker.backtest.provenance import FileHashes, provenance
from worker.backtest.recording.output_folder import staging
from worker.backtest.recording.recorder import Recorder
from worker.backtest.recording.tables import append_csv, write_cases
from worker.backtest.replay import Replay
from worker.backtest.report.charts import Chart, contour_chart, measured_charts
from worker.backtest.report.decision_charts import decision_charts
from worker.backtest.report.page import Report, write_report
from worker.backtest.sources.accounting import Accounting, Progress, no_progress
from worker.backtest.sources.events import OutOfOrder, Source
from worker.backtest.sources.label_table import LabelTable
from worker.backtest.sources.span import ScoreFrom
from worker.backtest.threads import writing_behind
from worker.card_numbers import redacted
from worker.detection.alerting.conditions import Lists
from worker.detection.alerting.rules import RuleSet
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
    money: MoneyTerms = field(default_factory=MoneyTerms)
    other_files: Mapping[Path, str] = field(default_factory=dict)
    """For the provenance: each file that is read beside the events, with its role."""
    as_given: Mapping[str, Any] = field(default_factory=dict)
    """For the provenance: the command's options that shape the result, by their names."""
    lists: Lists = field(default_factory=dict)
    """The lists that the rules test."""


class _BlankIsGenuine(Exception):
    """Unlabelled events turned out to count as genuine: replay, with verdicts that say so."""


def run_backtest(
    settings: Settings, options: BacktestOptions, out: Path, progress: Progress = no_progress
) -> tuple[Report, Model | None]:
    """Run a backtest and write all its outputs to `out`, or none. Also returns the last model."""
    sort, label = False, options.labels.label if options.labels else None
    roles = dict.fromkeys(options.source.files, "events") | dict(options.other_files)
    while True:
        try:
            with staging(out, csv=options.csv) as folder, FileHashes(roles) as files:
                accounting = Accounting(folder, progress, label)
                finished = _replay(settings, options, accounting, sort=sort)
                progress("Measuring", None)
                return finished.write_outputs(files), finished.replay.detector.model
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
    replay.detector.policy.rules = RuleSet(settings.alerts.rules, settings.input, options.lists)
    with (
        closing(Recorder(accounting.folder, settings, feedback=learns)) as recorder,
        closing(options.source.chunks(accounting, sort=sort, timed=timed)) as chunks,
        writing_behind(recorder.record) as record,
    ):
        for chunk in chunks:
            record(chunk, list(replay.steps(chunk)))
    skipped_blanks = feedback.verdict_delay_s is not None and not feedback.blank_is_genuine
    if skipped_blanks and recorder.journal.blank_is_genuine:
        raise _BlankIsGenuine
    return _FinishedReplay(settings, options, accounting, replay, recorder)


def _write_json(contents: dict[str, Any], path: Path) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(contents)) + b"\n")


@dataclass(frozen=True)
class _FinishedReplay:
    """A replay that has ended, with all that it recorded."""

    settings: Settings
    options: BacktestOptions
    accounting: Accounting
    replay: Replay
    recorder: Recorder

    def write_outputs(self, files: FileHashes) -> Report:
        """Write all but the scores and the alerts, which the recorder wrote."""
        folder, log = self.accounting.folder, self.recorder.alerts
        if self.options.csv:
            append_csv(
                pl.scan_parquet(folder / "scores.parquet", glob=False), folder / "scores.csv"
            )
        self._note_broken_feeds()
        measurement, metrics = self._measure()
        alerts = measurement.alerts_from_the_start.hstack(log.outlines())
        write_cases(alerts, folder / "cases.csv")
        metrics["features"] = leading_features(alerts[len(alerts) - len(measurement.alerts) :])
        _write_json(metrics, folder / "metrics.json")
        origin = provenance(self.settings, self.options.as_given, self._input(files))
        _write_json(origin, folder / "provenance.json")
        charts, rejections = self._charts(measurement, metrics), self.accounting.first_rejections
        name, notices = self.options.source.name, self.replay.notices
        report = Report(
            name, metrics, origin, charts, log.top(), log.sentences, rejections, notices
        )
        write_report(report, folder / "report.html")
        return report

    def _charts(self, measurement: Measurement, metrics: dict[str, Any]) -> dict[str, Chart]:
        charts, model = measured_charts(measurement, metrics), self.replay.detector.model
        if charts and model and (contour := self.recorder.contour_sampler.contour(model)):
            charts["contour"] = contour_chart(contour, metrics["threshold"])
        return charts | decision_charts(metrics)

    def _input(self, files: FileHashes) -> dict[str, Any]:
        spans = self.accounting.offsets.items()
        return {
            "source": redacted(self.options.source.name),
            "files": files.result(),
            "lists": {" on ".join(use): it.digest() for use, it in self.options.lists.items()},
            "offsets": {str(at): [span.start, max(span.start, span.stop)] for at, span in spans},
            **self.recorder.digest.hashes(),
        }

    def _measure(self) -> tuple[Measurement, dict[str, Any]]:
        options, journal, detector = self.options, self.recorder.journal, self.replay.detector
        records, labels = self._records(), self._labels()
        # A file's row without a time gets its row number as its time, in seconds since 1970.
        numbered = 0 <= journal.latest_time < records["read"]
        dated = self.settings.input.is_mapped("time") or not numbered
        measurement = Measurement(journal, options.score_from, k=options.k, dated=dated)
        threshold = detector.threshold if detector.model else None
        return measurement, {
            **measurement.figures(),
            "threshold": threshold,
            **decision_figures(
                measurement, options.money, threshold, self.settings.alerts.case_gap
            ),
            "feedback": self._feedback(measurement) if journal.feedback else None,
            "rules": self._rules(measurement),
            "alerts_written": self.recorder.alerts.count,
            "records": records,
            "labels": labels,
            "refits": self.replay.refits,
            "pinned": options.pinned is not None,
            "model": detector.model.summary() if detector.model else None,
        }

    def _note_broken_feeds(self) -> None:
        broken = [it for it in self.replay.notices if it.event == "feed_broken"]
        if fields := list(dict.fromkeys(str(it.fields["field"]) for it in broken)):
            self.accounting.notes.append(
                f"The feed broke, first by {iso(broken[0].time)}, in {', '.join(fields[:5])}"
                f"{' and more' * (len(fields) > 5)}. "
                "Learning stops then, for up to history.feed_hold."
            )

    def _rules(self, measurement: Measurement) -> list[dict[str, Any]]:
        rules, journal = self.replay.detector.policy.rules, self.recorder.journal
        self.accounting.notes += [problem.sentence for problem in rules.problems()]
        hits = self.recorder.rule_hits
        return hits.figures(rules, measurement.first_row, journal.blank_is_genuine)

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
