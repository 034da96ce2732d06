"""Risk and the threshold, on events without card history."""

import numpy as np
import polars as pl
import pytest

from tests.detection.traffic import DAY, START, Played, mixed, ordinary, plain, planted, play
from worker.detection.training.trainer import train

rng = np.random.default_rng


def settled(**settings):
    """Eighteen days of scores, after the ten in which profiles fill up."""
    return play(ordinary(days=28), **settings).scores.filter(pl.col("time") > START + 10 * DAY)


def later(name, frame, **columns):
    count = max(len(column) for column in columns.values())
    return planted(name, frame["time"].max() + 1 + np.arange(count), **columns)


def test_copies_of_one_event_raise_no_flood_and_a_different_event_ranks_above_them():
    copies = plain([25.0] * 3000)
    played = play(copies, later("other", copies, amount=[26.0, 3.0]))
    assert not played.of("e")["flagged"].any()
    assert played.of("other")["risk"].min() > played.of("e")["risk"].drop_nans().max()


def test_copies_of_one_event_on_one_card_raise_no_flood():
    played = play(planted("e", [START + 5] * 4000, card="c", merchant="m"))
    assert played.scores["flagged"].mean() < 0.01


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_a_refit_on_too_few_rows_waits_and_says_why(rows):
    played = Played()
    if rows:
        played.play(plain([5.0] * rows))
    training = train([played.detector.training_data(0)], None, played.settings)
    assert training.model is None
    assert training.notices[0].event == "refit_waits_for_rows"


@pytest.mark.parametrize("seed", range(3))
def test_the_most_extreme_row_is_flagged_every_time_that_it_ties(seed):
    amounts = rng(seed).uniform(5, 100, 4000).round(2)
    extreme = np.concatenate([rng(seed).choice(2000, 11, replace=False) + at for at in (0, 2000)])
    amounts[extreme] = 400
    scores = play(plain(amounts), alerts={"rate": 0.005}).scores
    assert scores["flagged"].gather(extreme[11:]).all()


def test_amounts_far_beyond_the_sample_are_flagged_in_order_of_size():
    usual = plain(rng(0).uniform(1, 500, 3000))
    far = play(usual, later("far", usual, amount=[5000.0, 1e9, 1e30])).of("far")
    assert far["flagged"].all()
    assert far["risk"].diff().drop_nulls().min() > 0


def test_one_absurd_amount_in_the_sample_does_not_hide_the_next():
    times = START + np.linspace(2, 7.9, 30) * DAY
    absurd = planted("absurd", times, amount=5e7, card=[f"c{number}" for number in range(30)])
    assert play(ordinary(), absurd).of("absurd")["flagged"].all()


def test_close_values_of_a_large_feature_stay_distinct():
    frame = plain([10.0] * 3000, stamp=1.7e9 + rng(0).integers(60, size=3000))
    played = play(frame)
    scores = played.detector.model.score_matrix(1.7e9 + np.arange(60.0)[:, None], ("stamp",))
    assert len(set(scores.anomaly_score)) == 60


def test_a_feature_that_was_constant_flags_the_event_that_changes_it():
    usual = plain(rng(0).uniform(1, 500, 3000), emulator=0.0)
    played = play(usual, later("odd", usual, amount=[200.0], emulator=[1.0]))
    assert played.alerts["odd0"].reasons[0].code == "emulator"


@pytest.mark.parametrize("distance", [-12.0, 9.0, 1e6])
def test_one_feature_planted_far_out_among_many_is_the_first_reason(distance):
    features = {f"x{number}": rng(number).normal(size=4000) for number in range(20)}
    usual = plain(rng(0).uniform(1, 500, 4000), **features)
    odd = dict.fromkeys(features, 0.3) | {"x7": distance}
    played = play(usual, later("odd", usual, amount=[200.0], **odd_columns(odd)))
    reason = played.alerts["odd0"].reasons[0]
    assert reason.code == "x7"
    assert reason.text.endswith("unusually high" if distance > 0 else "unusually low")


def odd_columns(values):
    return {name: [value] for name, value in values.items()}


def test_renaming_categories_changes_no_score_and_an_unseen_one_is_scored():
    usual = ordinary(days=3)
    frame = mixed(usual, later("new", usual, category=["unseen"], card=["c1"]))
    renamed = frame.with_columns(pl.col("category") + "-renamed")
    assert play(frame).scores["risk"].equals(play(renamed).scores["risk"])
    assert play(frame).of("new")["risk"].is_finite().all()


@pytest.mark.parametrize("rate", [0.002, 0.01, 0.05])
def test_the_flagged_share_of_ordinary_traffic_is_near_the_rate(rate):
    """At the lowest rate one seed's share is off by a tenth, either way, by chance alone."""
    shares = [settled(seed=seed, alerts={"rate": rate})["flagged"].mean() for seed in range(3)]
    assert 0.7 < np.mean(shares) / rate < 1.3


def test_a_budget_of_cases_a_day_is_kept():
    assert 0.7 < settled(alerts={"cases_per_day": 25})["opens_case"].sum() / (18 * 25) < 1.3


def test_a_fixed_anomaly_score_flags_exactly_the_events_that_reach_it():
    scores = play(ordinary(days=2), alerts={"anomaly_score": 0.6}).scores.drop_nans("risk")
    assert scores["flagged"].any()
    assert scores["flagged"].equals(scores["anomaly_score"] >= 0.6)


def test_a_reservoir_as_small_as_one_tree_needs_is_still_calibrated():
    assert 0.7 < settled(forest={"reservoir_size": 256})["flagged"].mean() / 0.002 < 1.3


def test_a_partition_without_history_knows_the_usual_amount_from_the_model():
    model = play(ordinary(days=2)).detector.model
    huge = planted("huge", START + 1 + np.arange(500), amount=1e8)
    assert play(huge, pinned=model).scores["flagged"].all()


def test_unrelated_features_share_few_splits_and_related_ones_keep_theirs():
    noise = {f"noise{number}": rng(number).normal(size=4000) for number in range(15)}
    related = {
        f"x{number}": rng(20).normal(size=4000) + noise.pop(f"noise{number}") for number in range(3)
    }
    model = play(plain(rng(21).uniform(1, 500, 4000), **noise, **related)).detector.model
    trees = model.anomaly.trees
    split_on = np.array(model.inputs)[trees.feature[np.isfinite(trees.threshold)]]
    assert 0.1 < np.isin(split_on, list(noise)).mean() < 0.3
    assert all((split_on == name).mean() > 0.1 for name in related)
