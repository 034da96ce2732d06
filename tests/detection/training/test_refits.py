"""What refits learn and what they don't, and how they follow event time."""

import numpy as np
import polars as pl
import pytest

from tests.detection.traffic import DAY, HOUR, START, Played, mixed, ordinary, plain, planted, play
from worker.detection.partition import PartitionState
from worker.detection.training.schedule import WARM_UP_EVENTS

ATTACK = START + 7 * DAY + 10 * HOUR
YEAR_2099 = 4_070_908_801


def attack_on(usual, kind, start=ATTACK):
    """A fifth of all traffic for six hours."""
    during = usual.filter(pl.col("time").is_between(start, start + 6 * HOUR))
    times = during["time"].gather_every(4).to_numpy() + 1
    name = f"a{int(start // DAY)}x"
    if kind == "declines":
        cards = [f"{name}{number}" for number in range(len(times))]
        return planted(name, times, card=cards, amount=1.5, approved=False, merchant="m17")
    victims = usual.sample(len(times), seed=1).select("card", "merchant", "category", "bin")
    amounts = np.random.default_rng(1).uniform(800, 2000, len(times))
    return planted(name, times, amount=amounts, **victims.to_dict())


def last_hour(played, start=ATTACK):
    return played.of(f"a{int(start // DAY)}x").filter(pl.col("time") > start + 5 * HOUR)


@pytest.mark.parametrize("per_day", [1000, 10_000])
@pytest.mark.parametrize("kind", ["declines", "large"])
def test_a_long_attack_is_announced_and_still_flagged_in_its_last_hour(kind, per_day):
    usual = ordinary(per_day=per_day, cards=per_day // 3)
    played = play(usual, attack_on(usual, kind))
    assert last_hour(played)["flagged"].mean() >= 0.9
    assert "surge" in played.notices


@pytest.mark.parametrize("kind", ["declines", "large"])
def test_an_attack_that_is_over_has_taught_the_model_nothing(kind):
    usual, again = ordinary(days=12, per_day=8000), ATTACK + 4 * DAY
    played = play(usual, attack_on(usual, kind), attack_on(usual, kind, again))
    between = played.of("e").filter(pl.col("time").is_between(ATTACK + 2 * DAY, again))
    assert between["flagged"].mean() > 0.0005
    assert last_hour(played, again)["flagged"].mean() >= 0.9


def test_an_attack_that_returns_the_next_day_is_no_pattern():
    usual, starts = ordinary(days=11), [ATTACK + day * DAY for day in (0, 1, 3)]
    played = play(usual, *(attack_on(usual, "large", start) for start in starts))
    assert all(last_hour(played, start)["flagged"].mean() >= 0.9 for start in starts)


def test_nightly_billing_is_learned_without_hiding_card_testing():
    cards, usual = [f"c{number}" for number in range(200)], ordinary()
    nights = [
        planted(
            f"night{day}x",
            START + day * DAY + HOUR + 2 * np.arange(200),
            card=cards,
            merchant="club",
        )
        for day in range(3, 8)
    ]
    played = play(usual, *nights, attack_on(usual, "declines"))
    assert played.of("night3x")["flagged"].mean() > 0.5
    assert played.of("night7x")["flagged"].mean() < 0.02
    assert last_hour(played)["flagged"].mean() >= 0.9


def test_an_attack_during_warm_up_does_not_set_the_threshold():
    early = planted(
        "early", START + 9 * HOUR + 9 * np.arange(40), card="c1", amount=1.0, approved=False
    )
    scores = play(ordinary(days=25, per_day=400, cards=150), early).of("e")
    assert scores["flagged"].mean() > 0.001


@pytest.mark.parametrize("per_day", [2000, 10_000])
@pytest.mark.parametrize("history_days", [7, 32])
def test_prices_that_double_for_good_are_learned_within_three_days(history_days, per_day):
    change = START + history_days * DAY
    usual = ordinary(days=history_days + 7, per_day=per_day, cards=per_day // 2)
    doubled = usual.with_columns(pl.col("amount") * (1 + (pl.col("time") > change)))
    played = play(doubled)
    after = played.scores.filter(pl.col("time") > change + 3 * DAY)
    assert "lasting_change_learned" in played.notices
    assert after["flagged"].mean() < 0.004
    # It hasn't gone blind either. The top 2% are counted, as there are too few alerts to tell by.
    assert (after["risk"] > 1.7).mean() > 0.01
    assert after.filter(pl.col("time") < change + 4 * DAY)["flagged"].mean() < 0.004


def test_dearer_weekends_are_a_rhythm_and_no_lasting_change():
    is_weekend = (pl.col("time") - START) // DAY % 7 >= 5
    usual = ordinary(days=35, per_day=3000)
    played = play(usual.with_columns(pl.col("amount") * (1 + 0.6 * is_weekend)))
    settled = START + 14 * DAY
    later = [notice.event for notice in played.replay.notices if notice.time > settled]
    assert "lasting_change_learned" not in later
    assert 0.6 < played.scores.filter(pl.col("time") > settled)["flagged"].mean() / 0.002 < 1.5


def test_only_the_warm_up_goes_unscored():
    risk = play(ordinary(days=1), size=10_000).scores["risk"]
    assert risk[:WARM_UP_EVENTS].is_nan().all()
    assert risk[WARM_UP_EVENTS:].is_finite().all()


@pytest.mark.parametrize(
    ("every_s", "unscored"), [(60, WARM_UP_EVENTS), (HOUR, 256), (4 * HOUR, 256)]
)
def test_warm_up_ends_on_a_slow_stream(every_s, unscored):
    scores = play(plain(np.random.default_rng(0).uniform(1, 99, 1200), every_s)).scores
    assert unscored <= scores["risk"].is_nan().sum() <= unscored + 64


@pytest.mark.parametrize("misdated", [1, 40])
@pytest.mark.parametrize("place", [0, 9000])
def test_events_dated_2099_expire_nobody_and_stall_no_refit(place, misdated):
    usual = ordinary()
    odd = planted("odd", [YEAR_2099] * misdated, card="c3", merchant="m3")
    frame = pl.concat([usual[:place], odd, usual[place:]], how="diagonal_relaxed")
    played, clean = Played().play(frame), play(usual)
    late, clean_late = (it.of("e").tail(4000) for it in (played, clean))
    assert played.detector.model.facts.trained_through == pytest.approx(
        START + 8 * DAY, abs=2 * DAY
    )
    assert played.detector.model.facts.sample_rows > 20_000
    assert np.corrcoef(late["risk"], clean_late["risk"])[0, 1] > 0.9
    assert late["card_gap_s"].equals(clean_late["card_gap_s"])


def test_a_late_event_is_scored_without_harming_history():
    usual, next_one = ordinary(), planted("next", START + 8 * DAY + 60, card="c3")
    late = planted("late", START - 20 * DAY + 60, card="c3")
    played = Played().play(pl.concat([usual, late, next_one], how="diagonal_relaxed"))
    clean = play(usual, next_one).of("next")
    assert played.of("late")["risk"].is_finite().all()
    for feature in ("card_gap_s", "card_events_1h", "card_day_events"):
        assert played.of("next")[feature][0] == pytest.approx(clean[feature][0], rel=0.05)


def test_an_id_seen_again_counts_once():
    usual = ordinary(days=2)
    assert play(usual, usual.gather_every(3)).scores.equals(play(usual).scores)


def test_an_idle_card_is_forgotten():
    visits = planted("visit", START + np.array([1, 2, 3, 7 * DAY]), card="rare")
    scores = play(ordinary(), visits, history={"idle_expiry": "5d"}).of("visit")
    assert scores["amount_vs_card"].is_nan().to_list() == [True, True, False, True]


@pytest.mark.parametrize("partitions", [1, 3])
def test_batch_size_changes_no_result(partitions):
    frame = ordinary(days=40, per_day=150, cards=60).with_columns(
        partition=pl.col("card").hash() % partitions
    )
    options = {"partitions": partitions, "history": {"idle_expiry": "1d"}, "alerts": {"rate": 0.02}}
    whole, small = play(frame, size=10**6, **options), play(frame, size=37, **options)
    assert whole.scores.equals(small.scores)
    assert whole.alerts == small.alerts


def test_batch_size_changes_no_model_of_a_first_busy_hour():
    frame = plain(np.random.default_rng(0).lognormal(3, 1, 80_000), every_s=0.04)
    whole, small = (play(frame, size=size).detector.model for size in (10**6, 700))
    assert whole.facts == small.facts
    assert whole.facts.events_per_day == pytest.approx(DAY / 0.04, rel=0.02)


def test_a_feature_with_a_built_in_name_keeps_a_column_of_its_own():
    values = np.random.default_rng(0).random((3, 500))
    frame = plain(values[0], **{"hour": values[1], "features.hour": values[2]})
    scores = play(frame.with_columns(partition=pl.int_range(500) % 2), partitions=2).scores
    assert scores["amount"].to_list() == values[0].tolist()
    assert scores["features.hour"].to_list() == values[1].tolist()
    assert scores["features.features.hour"].to_list() == values[2].tolist()


def restarted(played, pinned=None, **settings):
    again = Played(pinned=pinned, **settings)
    again.detector.use(played.detector.model)
    again.detector.adopt(
        0, PartitionState.from_arrays(played.detector.snapshot(0), again.settings, 1)
    )
    return again


def test_a_restored_partition_goes_on_exactly_as_it_would_have():
    frame = ordinary(days=4)
    model = play(frame).detector.model
    unbroken = Played(pinned=model).play(frame[:9000])
    restored = restarted(unbroken, pinned=model).play(frame[8000:])
    assert restored.scores.equals(unbroken.play(frame[9000:]).scores[9000:])


def test_a_changed_rate_takes_effect_at_once():
    frame = ordinary(days=4)
    after = restarted(play(frame[:12_000]), alerts={"rate": 0.05}).play(frame[12_000:12_500])
    assert after.scores["flagged"].sum() > 10
    assert after.scores["flagged"].equals(after.scores["risk"] >= -np.log10(0.05))


def test_a_changed_feature_list_takes_effect_and_keeps_card_history():
    frame, rng = ordinary(days=6), np.random.default_rng(0)
    before = play(
        frame[:20_000].with_columns(old=rng.normal(500, 1, 20_000)), input={"features": ["old"]}
    )
    later = frame[20_000:].with_columns(new=rng.normal(-9, 1, 4000))
    odd = planted("odd", later["time"][2000], card="c3", new=50.0)
    after = restarted(before, input={"features": ["new"]}).play(mixed(later, odd))
    assert "old" not in after.detector.model.inputs
    assert after.alerts["odd0"].reasons[0].code == "new"
    assert after.scores["flagged"].mean() < 0.006
    assert after.scores["amount_vs_card"][:100].is_finite().mean() > 0.95


def test_a_changed_window_keeps_the_sample():
    frame = ordinary(days=4)
    after = restarted(play(frame[:15_000]), forest={"window": "10d"}).play(frame[15_000:])
    assert after.detector.model.suits(after.settings)
    assert after.detector.model.facts.sample_rows > 14_000


def test_a_model_from_a_backtest_is_not_replaced_by_one_from_a_few_live_events():
    frame = ordinary(days=9)
    model = play(frame[:32_000]).detector.model
    live = Played()
    live.detector.use(model)
    assert live.play(frame[32_000:33_000]).detector.model is model
