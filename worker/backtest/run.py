"""A whole backtest: read, replay, measure and write."""

from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from worker.backtest.intake import Intake, Progress, unwatched
from worker.backtest.outcome import Outcome
from worker.backtest.outputs import staging
from worker.backtest.plan import Plan
from worker.backtest.replay import Replay
from worker.backtest.report import Findings
from worker.backtest.scribe import Scribe
from worker.backtest.sources import OutOfOrder
from worker.backtest.threads import side_thread
from worker.detection.model import Model
from worker.settings import Settings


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
        closing(Scribe(intake.folder, settings, feedback=feedback.mode != "none")) as scribe,
        closing(plan.source.chunks(intake, sort=sort, timed=timed)) as chunks,
        side_thread("scribe") as thread,
    ):
        writing: Future[None] = thread.submit(lambda: None)
        for chunk in chunks:
            steps = list(replay.steps(chunk))
            writing.result()
            writing = thread.submit(scribe.record, chunk, steps)
        writing.result()
    skipped_blanks = feedback.verdict_delay_s is not None and not feedback.blank_is_genuine
    if skipped_blanks and scribe.journal.blank_is_genuine:
        raise _BlankIsGenuine
    return Outcome(settings, plan, intake, replay, scribe)
