"""A detector learns nothing from a broken feed, and resumes when it is mended or accepted."""

from functools import cache

import numpy as np
import polars as pl

from tests.detection.traffic import DAY, START, Played, batch, ordinary, play
from worker.backtest.run import BacktestOptions, run_backtest
from worker.backtest.sources.events import FileSource
from worker.backtest.sources.span import Span
from worker.detection.detector import Detector
from worker.detection.partition import PartitionState
from worker.settings import Settings
from worker.stream.monitoring.feed_health import DRIFTED_PSI, RecentInputs

TRAFFIC = ordinary(days=9, per_day=5000).with_columns(age=pl.col("time") % 7)
day = (pl.col("time") - START) / DAY
BROKEN = day.is_between(4, 6, "left")
NULL = TRAFFIC.with_columns(pl.when(~BROKEN).then(pl.col("merchant", "age")))
CENTS = TRAFFIC.with_columns(pl.col("amount") * pl.when(BROKEN).then(100).otherwise(1))


@cache
def intact():
    return play(TRAFFIC)


def faults(played):
    found = (it for it in played.replay.notices if it.event.startswith("feed_"))
    return [(it.event, it.fields["field"]) for it in found]


def learned_share(played):
    """Of each sample, the share that comes from the broken days."""
    data = played.detector.training_data(0)
    times = (it.meta["time"] for it in (data.reservoir, data.sample.rows))
    return [np.mean((it >= START + 4 * DAY) & (it < START + 6 * DAY)) for it in times]


def test_no_refit_is_made_and_no_row_is_kept_while_fields_are_null():
    played = Played().play(NULL.filter(day < 4.4))
    refits = played.replay.refits
    played.play(NULL.filter(day.is_between(4.4, 6, "left")))
    assert (played.replay.refits, played.detector.feed.refits_held > 0) == (refits, True)
    played.play(NULL.filter(day >= 6))
    assert played.replay.refits > refits
    fields = ("merchant", "features.age")
    expected = [(event, it) for event in ("feed_broken", "feed_recovered") for it in fields]
    assert sorted(faults(played)) == sorted(expected)
    assert max(learned_share(played)) < 0.03 < 0.15 < min(learned_share(intact()))
    assert played.scores["risk"].equals(play(NULL, size=1237).scores["risk"])


def test_amounts_in_cents_flag_only_the_first_cards_and_leave_the_usual_amounts():
    def figures(played):
        cases = played.scores.filter(BROKEN)["opens_case"].sum()
        return cases, played.scores.filter(day > 6.5)["amount_vs_card"].drop_nans().median()

    held, unheld = figures(play(CENTS)), figures(play(CENTS, history={"feed_hold": 0}))
    usual = figures(intact())[1]
    assert held[0] < 550 < 1400 < unheld[0]  # Of 1,500 cards. The jump shows after 550 events.
    assert unheld[1] < 0.7 * usual < 0.9 * usual < held[1]


def test_a_field_that_stays_away_is_accepted_and_refits_resume():
    gone = TRAFFIC.with_columns(pl.when(day < 3).then(pl.col("bin")))
    played = play(gone)
    assert faults(played) == [("feed_broken", "bin"), ("feed_change_accepted", "bin")]
    assert played.detector.model.facts.trained_through > START + 6.5 * DAY


def test_a_worker_that_takes_over_a_partition_goes_on_holding():
    played = Played().play(NULL.filter(day < 5))
    heir = Detector(played.settings)
    heir.adopt(0, PartitionState.from_arrays(played.detector.snapshot(0), played.settings, 1))
    assert heir.feed.faults() == [("merchant", "vanished"), ("features.age", "vanished")]


def test_only_the_input_that_has_moved_shows_drift():
    inputs, played = RecentInputs(), Played().play(TRAFFIC.filter(day < 6))
    events = batch(TRAFFIC.filter(day >= 6).with_columns(pl.col("age") / 3))
    for start in range(0, len(events), 300):
        inputs.observe(played.detector.score(events.take(slice(start, start + 300))))
    assert [name for name, psi in inputs.psi().items() if psi > DRIFTED_PSI] == ["age"]


def test_a_backtest_says_that_the_feed_broke(tmp_path):
    NULL.filter(day.is_between(3, 4.6)).drop("age").write_parquet(tmp_path / "events.parquet")
    source = FileSource([tmp_path / "events.parquet"], Settings(), Span())
    report, _ = run_backtest(Settings(), BacktestOptions(source), tmp_path / "out")
    (note,) = report.metrics["records"]["notes"]
    assert note.startswith("The feed broke, first by 2026-03-06T")
    assert " in merchant." in note
