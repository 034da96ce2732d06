"""No run of wrong timestamps blinds the detector or erases history, and real leaps still work."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.detection.traffic import DAY, HOUR, START, Played, mixed, ordinary, plain, planted, play
from worker.detection.clock import Clock

YEAR = 365 * DAY
CUT = START + 7 * DAY + 9 * HOUR
USUAL = ordinary(days=8, per_day=2000, cards=500)
BEFORE, AFTER = USUAL.filter(pl.col("time") < CUT), USUAL.filter(pl.col("time") >= CUT)

offsets_s = st.builds(
    lambda sign, power: sign * 10**power, st.sampled_from([-1, 1]), st.floats(3, 9.2)
)
runs = st.tuples(st.integers(1, 3000), offsets_s)


def in_turn(*frames):
    return pl.concat(frames, how="diagonal_relaxed")


def misdated(count, offset_s, name="odd"):
    """Ordinary purchases on the usual cards, from a producer whose clock is wrong."""
    return BEFORE.tail(count).with_columns(
        id=pl.format(name + "{}", pl.int_range(count)), time=pl.col("time") + offset_s
    )


def attacks(card, start=CUT + 2 * HOUR):
    """Card testing at one merchant, and a burst on one card."""
    small = {"amount": 1.0, "approved": False}
    fresh = [f"fresh{number}" for number in range(200)]
    return (
        planted("many", start + 1 + 9 * np.arange(200), card=fresh, merchant="m17", **small),
        planted("one", start + HOUR + 1 + 10 * np.arange(30), card=card, merchant="m9", **small),
    )


def assert_detects(played):
    assert played.of("many")["flagged"].mean() > 0.9
    assert played.of("one")["flagged"][9:].all()
    assert played.of("one")["card_events_5m"].max() > 15
    honest = played.of("e").tail(len(AFTER))
    assert honest["flagged"].mean() < 0.01
    assert honest["amount_vs_card"].is_finite().mean() > 0.97
    assert honest["hour_rarity"].median() > 1


@settings(max_examples=8)
@given(runs)
@example((16, 2 * HOUR))
@example((40, 20 * DAY))
@example((300, YEAR))
@example((3000, 70 * YEAR))
@example((3000, -START))
def test_a_run_of_wrong_times_leaves_detection_and_history_as_they_were(run):
    odd = misdated(*run)
    played = Played().play(in_turn(BEFORE, odd, mixed(AFTER, *attacks(odd["card"][-1]))))
    assert_detects(played)
    state = played.detector.partitions[0]
    assert state.time == pytest.approx(START + 8 * DAY, abs=3 * HOUR)
    assert len(state.profiles.to_arrays()["cards"]) == 500 + 200
    assert state.window.events_since(0) == state.events
    assert len(played.detector.training_data(0).reservoir) >= len(USUAL)


def test_two_producers_whose_clocks_differ_erase_nothing():
    turns = [
        part.with_columns(pl.col("time") + YEAR * (number % 2))
        for number, part in enumerate(BEFORE.iter_slices(40))
    ]
    played = Played().play(in_turn(*turns, mixed(AFTER, *attacks("c3"))))
    assert_detects(played)
    assert played.detector.partitions[0].clock.elapsed <= START + 9 * DAY


@pytest.mark.parametrize("offset_s", [-YEAR, 70 * YEAR])
def test_a_stream_may_begin_with_wrong_times(offset_s):
    played = Played().play(in_turn(misdated(300, offset_s), mixed(USUAL, *attacks("c3"))))
    assert_detects(played)
    assert len(played.detector.partitions[0].window.counts) > 7 * 20


@pytest.mark.parametrize("pause_s", [3 * DAY, 31 * DAY, YEAR])
def test_a_topic_that_resumes_after_a_pause_goes_on_with_its_history(pause_s):
    resumed = mixed(AFTER, *attacks("c3")).with_columns(pl.col("time") + pause_s)
    played = Played().play(in_turn(BEFORE, resumed))
    assert_detects(played)
    assert played.detector.model.facts.trained_through > CUT + pause_s
    assert played.of("e")["card_gap_s"][len(BEFORE)] > pause_s


def test_leaps_are_announced():
    played = Played().play(in_turn(BEFORE, misdated(400, 20 * DAY), AFTER), size=100)
    leaps = [it.fields["by_s"] for it in played.replay.notices if it.event == "clock_leapt"]
    assert leaps == pytest.approx([20 * DAY, -20 * DAY], abs=DAY)


def test_a_misdated_alert_does_not_hold_its_case_open():
    odd = planted("odd", CUT + YEAR, card="c3", amount=9000.0)
    later = planted("later", CUT + 10 * HOUR, card="c3", amount=9000.0)
    played = Played().play(in_turn(BEFORE, odd, mixed(AFTER, later)))
    assert played.alerts["odd0"].opens_case
    assert played.alerts["later0"].opens_case


@given(st.lists(st.tuples(st.integers(1, 400), offsets_s), max_size=6), st.integers(1, 500))
def test_wrong_times_age_history_by_at_most_a_day_for_each_run(runs, size):
    offsets = [np.zeros(3000), *(np.repeat([s, 0], [n, 100]) for n, s in runs), np.zeros(100)]
    offsets = np.concatenate(offsets)
    true = START + 60.0 * np.arange(len(offsets))
    clock = Clock()
    parts = [clock.advance(it) for it in np.split(true + offsets, range(size, len(true), size))]
    date, elapsed, running = np.concatenate(parts, axis=1)
    assert date[-1] == pytest.approx(true[-1], abs=2 * HOUR)
    assert min(np.diff(elapsed).min(), np.diff(running).min()) >= 0
    assert (elapsed <= true + len(runs) * DAY).all()
    assert running[-1] > running[-63] or any(0 < s < 2 * HOUR for _, s in runs)


def test_times_scattered_over_centuries_do_not_expire_history():
    clock = Clock()
    clock.advance(START + 60.0 * np.arange(1000))
    clock.advance(np.random.default_rng(0).uniform(0, 200 * YEAR, 1_000_000))
    assert clock.elapsed - START < 30 * DAY


def test_history_ages_again_soon_after_a_series_of_wrong_leaps():
    clock, true = Clock(), START + 60.0 * np.arange(27_200)
    clock.advance(true[:20_000])
    before = clock.advance(true[20_000] + 12 * HOUR * np.arange(3000)).elapsed[-1]
    clock.advance(true[20_000:])
    assert clock.elapsed - before > 2 * DAY


def test_wrong_times_that_run_on_for_weeks_bring_no_lasting_flood():
    odd = misdated(600, 0).with_columns(time=CUT + 1800.0 * pl.int_range(600))
    later = USUAL.head(6000).with_columns(pl.col("time") + 8 * DAY, id="later" + pl.col("id"))
    played = Played().play(in_turn(BEFORE, odd, mixed(AFTER, later, *attacks("c3"))))
    assert played.of("latere")["flagged"].mean() < 0.02


def test_a_backlog_read_one_source_after_another_ages_history_once():
    clock, month = Clock(), START + np.linspace(0, 30 * DAY, 5000)
    clock.advance(month - 30 * DAY)
    for part in np.split(month, 50):
        clock.advance(np.tile(part, 12))
    assert clock.elapsed - START == pytest.approx(30 * DAY, abs=DAY)
    assert clock.late_events > 0


@pytest.mark.parametrize("every_s", [8 * HOUR, 3 * DAY])
def test_scoring_starts_however_thin_the_stream(every_s):
    amounts = np.random.default_rng(0).uniform(10, 60, 700)
    amounts[650] = 9000
    scores = play(plain(amounts, every_s, card=[f"c{n % 3}" for n in range(700)])).scores
    assert scores["risk"].is_nan().sum() <= 256 + 64
    assert scores["flagged"][650]
    assert scores["flagged"].sum() <= 5


@pytest.mark.parametrize("every_s", [2 * HOUR, 8 * HOUR, 3 * DAY])
def test_a_thin_stream_has_its_true_rate_of_events(every_s):
    frame = plain(np.random.default_rng(0).uniform(10, 60, 700), every_s)
    pause = pl.when(pl.int_range(700) > 100).then(YEAR).otherwise(0)
    facts = play(frame.with_columns(pl.col("time") + pause)).detector.model.facts
    assert facts.events_per_day == pytest.approx(DAY / every_s, rel=0.1)


def test_a_surge_is_announced_once_though_the_clock_leaps():
    before = mixed(BEFORE, attacks("c3", CUT - DAY)[0])
    played = Played().play(before)
    assert (surges := played.notices.count("surge"))
    played.play(AFTER.with_columns(pl.col("time") + 20 * DAY))
    assert played.notices.count("surge") == surges


@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.parametrize("zone", ["Europe/London", "Asia/Kathmandu", "America/Havana"])
def test_dates_without_times_are_no_bursts_in_any_zone(zone, is_told):
    frame, first = ordinary(days=30, per_day=100, cards=60), datetime(2026, 3, 2).date()  # noqa: DTZ001
    days = ((frame["time"] - START) // DAY).to_list()
    midnights = [datetime.combine(first + timedelta(it), time(), ZoneInfo(zone)) for it in days]
    dated = frame.with_columns(time=pl.Series([it.timestamp() for it in midnights]))
    scores = play(dated, input={"time_zone": zone if is_told else "UTC"}).scores
    for feature in ("card_events_5m", "card_burst_1h", "merchant_burst", "hour"):
        assert scores[feature].is_nan().all()


def test_times_in_whole_minutes_keep_their_bursts():
    scores = play(USUAL.with_columns(pl.col("time") // 60 * 60)).scores
    assert scores["card_events_5m"].is_nan().mean() < 0.002
