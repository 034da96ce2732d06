"""From a finished replay to metrics.json and the report."""

from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from worker.backtest.charts import contour_chart, measured_charts
from worker.backtest.comparison import ratio
from worker.backtest.intake import Intake
from worker.backtest.metrics import Measurement
from worker.backtest.plan import Plan
from worker.backtest.replay import Replay
from worker.backtest.report import Findings, write_report
from worker.backtest.scribe import Scribe
from worker.backtest.tables import append_csv
from worker.backtest.truth import Truth
from worker.settings import Settings


@dataclass(frozen=True)
class Outcome:
    settings: Settings
    plan: Plan
    intake: Intake
    replay: Replay
    scribe: Scribe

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
        if charts and model and (contour := self.scribe.surveyor.contour(model)):
            charts["contour"] = contour_chart(contour, metrics["threshold"])
        top, faults = self.scribe.alerts.top(), self.intake.first_faults
        findings = Findings(
            self.plan.source.name, metrics, charts, top, faults, self.replay.happenings
        )
        write_report(findings, self.settings, folder / "report.html")
        return findings

    def _measure(self) -> tuple[Measurement, dict[str, Any]]:
        plan, journal, detector = self.plan, self.scribe.journal, self.replay.detector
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
            "alerts_written": self.scribe.alerts.count,
            "records": records,
            "labels": labels,
            "refits": self.replay.refits,
            "pinned": plan.pinned is not None,
            "model": detector.model.summary() if detector.model else None,
        }

    def _records(self) -> dict[str, Any]:
        intake, journal = self.intake, self.scribe.journal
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
        truth, journal = self.plan.truth, self.scribe.journal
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
