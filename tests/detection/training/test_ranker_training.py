"""The label book, the joins, and the ranker that is trained on them."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from tests.detection.traffic import DAY, HOUR, START, Played, mixed, ordinary, planted, play
from worker.backtest.label_delay import Feedback
from worker.detection.explain import explain
from worker.detection.features.matrix import Rows
from worker.detection.scoring.model import Model
from worker.detection.state.labels import Label, LabelBook
from worker.events.mapping.hashing import key_of

NOON = START + 2 * DAY + 12 * HOUR
VERDICTS = Feedback(verdict_delay_s=1800)


def label(event_id, fraud, known_at=NOON, **entities):
    return Label(
        key_of(event_id), fraud, False, known_at, **{k: key_of(v) for k, v in entities.items()}
    )


def with_fraud(days=10, seed=0):
    """Fraud is somewhat large and shows in two of six features: the forest finds a little."""
    usual, rng = ordinary(days=days), np.random.default_rng(seed)
    fraud = rng.random(len(usual)) < 0.008
    shifts = [3, -3, 0, 0, 0, 0]
    features = {
        f"x{at}": rng.normal(size=len(usual)) + shift * fraud for at, shift in enumerate(shifts)
    }
    return usual.with_columns(pl.col("amount") * (1 + 2 * fraud), label=fraud, **features)


def precision(played, since=START + 5 * DAY):
    scores = played.of("e").filter(pl.col("time") > since)
    return average_precision_score(scores["label"], scores["risk"])


@pytest.fixture(scope="module")
def taught():
    novel = planted(
        "novel", START + 9.5 * DAY + 10 * np.arange(30), card="c3", amount=1.0, approved=False
    )
    return play(with_fraud(), novel, feedback=VERDICTS, alerts={"rate": 0.005})


def test_verdicts_bring_a_ranker_live_that_beats_the_forest(taught):
    assert "ranker_live" in taught.notices
    assert precision(taught) > 2 * precision(play(with_fraud()))


def test_with_a_ranker_live_ordinary_traffic_is_still_flagged_near_the_rate(taught):
    honest = taught.of("e").filter(pl.col("time") > START + 5 * DAY, label=0)
    assert 0.5 < honest["flagged"].mean() / 0.005 < 1.5


def test_a_kind_of_fraud_that_no_label_describes_is_still_flagged(taught):
    assert taught.models[taught.alerts["novel29"].model].ranker is not None
    assert taught.of("novel")["flagged"][10:].all()


def test_a_rankers_alerts_are_explained_by_what_it_learned_and_reproduce_exactly(taught):
    frauds = taught.of("e").filter(pl.col("time") > START + 8 * DAY, label=1, flagged=True)["id"]
    alerts = [taught.alerts[event_id] for event_id in frauds]
    assert np.mean([alert.reasons[0].code in ("x0", "x1") for alert in alerts]) > 0.9
    for alert in alerts:
        stored = Model.from_arrays(taught.models[alert.model].to_arrays())
        assert explain(stored, alert.features, alert.event) == (
            alert.risk,
            alert.anomaly_score,
            alert.reasons,
        )


def test_random_verdicts_cost_nothing():
    coin = random.Random(0)
    guessing = Feedback(verdict_delay_s=1800, analyst=lambda _: coin.random() < 0.5)
    played = play(with_fraud(), feedback=guessing)
    assert "ranker_held_back" in played.notices
    assert precision(played) > precision(play(with_fraud())) - 0.02


def test_a_ranker_steps_down_when_its_labels_stop_making_sense():
    coin, calls = random.Random(0), itertools.count()
    tiring = Feedback(
        1800, analyst=lambda truth: truth if next(calls) < 150 else coin.random() < 0.5
    )
    played = play(with_fraud(days=14), feedback=tiring, alerts={"rate": 0.01})
    assert "ranker_live" in played.notices
    assert "ranker_stepped_down" in played.notices
    assert played.detector.model.ranker is None


def test_changing_a_label_changes_no_score_before_it_was_known():
    frame = with_fraud(days=4)
    flipped = frame.with_columns(pl.col("label") ^ (pl.col("time") > NOON))
    first, second = (
        play(it, feedback=VERDICTS, alerts={"rate": 0.01}).scores for it in (frame, flipped)
    )
    before = pl.col("time") < NOON + 1800
    assert first.filter(before)["risk"].equals(second.filter(before)["risk"])
    assert not first["risk"].equals(second["risk"])


def test_repeats_corrections_and_unknown_ids_are_counted():
    detector = play(ordinary(days=1)).detector
    words = [
        label("e5", True),
        label("e5", True),
        label("e5", False, NOON + 1),
        label("e5", True),
        label("nobody", True),
    ]
    assert detector.add_labels(words) == dict.fromkeys(
        ["joined", "repeated", "corrected", "outdated", "unmatched"], 1
    )
    assert detector.training_data(0).examples.meta["fraud"].tolist() == [False]


def test_a_label_joins_the_features_as_they_were_when_the_event_was_scored():
    played = play(ordinary(days=2))
    played.detector.add_labels([label("e3000", True)])
    training_data, scored = played.detector.training_data(0), played.scores.filter(id="e3000")
    np.testing.assert_array_equal(
        training_data.examples.matrix(training_data.examples.names),
        scored.select(training_data.examples.names),
    )
    assert training_data.reservoir.meta["id"][training_data.fraud].tolist() == [key_of("e3000")]


def test_a_flagged_event_is_kept_for_its_label_long_after_the_others():
    played = play(
        ordinary(days=4),
        planted("big", START + DAY / 2, amount=1e6),
        history={"recent_events": 1000},
    )
    assert played.detector.add_labels([label("big0", True), label("e5", True)]) == {
        "joined": 1,
        "unmatched": 1,
    }


def test_a_label_without_an_event_counts_towards_history_until_it_is_corrected():
    played = play(ordinary(days=2))
    played.detector.add_labels([label("gone", True, card="c3", merchant="m3")] * 2)
    played.play(planted("a", NOON, card="c3", merchant="m3"))
    played.detector.add_labels([label("gone", False, NOON + 1)])
    played.play(planted("b", NOON + 2, card="c3", merchant="m3"))
    assert played.of("a").select("card_frauds", "merchant_frauds").row(0) == (1, 1)
    assert played.of("b")["card_frauds"].is_nan().all()


def test_a_label_that_comes_before_its_event_joins_without_giving_itself_away():
    played = Played()
    played.detector.add_labels([label("x0", True, card="c3")])
    examples = played.play(planted("x", NOON, card="c3")).detector.training_data(0).examples
    assert examples.meta["fraud"].tolist() == [True]
    assert np.isnan(examples.matrix(("card_frauds",))).all()


def test_after_a_card_is_cleared_only_a_clearly_worse_event_opens_a_case():
    played = play(ordinary(days=8), planted("first", START + 7.5 * DAY, card="c3", amount=1500.0))
    played.detector.add_labels([label("first0", False)])
    times = START + 9 * DAY + np.array([1, 2]) * HOUR
    played.play(mixed(planted("then", times, card="c3", amount=[1000.0, 5e9])))
    first, alike, worse = (played.alerts[name] for name in ("first0", "then0", "then1"))
    assert (alike.case_id, alike.opens_case) == (first.case_id, False)
    assert worse.opens_case


words = st.lists(st.tuples(st.integers(1, 12), st.booleans(), st.integers(0, 3)), max_size=40)


@given(words, st.randoms(use_true_random=False))
def test_books_that_heard_different_labels_merge_to_the_same_contents(words, rng):
    whole, books = LabelBook(1000), [LabelBook(1000), LabelBook(1000)]
    for known_at, (event, fraud, card) in enumerate(words):
        for book in (whole, rng.choice(books)):
            book.add(Label(event, fraud, False, known_at, card=event * (card > 0)))
    books[0].merge(books[1].to_arrays())
    assert not books[1].merge(books[0].to_arrays())
    for event in range(1, 13):
        entries = [book.get(event) for book in (whole, *books)]
        assert len({entry and entry[:6] for entry in entries}) == 1


def test_the_book_keeps_only_the_latest_labels():
    book = LabelBook(100)
    for number in range(1, 1000):
        book.add(Label(number << 20, True, True, number, card=number))
    assert len(book) <= 100
    assert book.get(999 << 20).fraud
    assert book.get(1 << 20) is None


@given(words)
def test_a_full_book_has_the_fraud_history_of_just_the_labels_that_it_kept(words):
    cards = np.arange(1, 4, dtype=np.uint64)
    events = SimpleNamespace(
        id=cards + 99, card=cards, merchant=cards, time=np.full(3, 100.0), arrived=None
    )

    def history(book):
        book.write_features(events, rows := Rows.zeros(3))
        return rows.built_in.tolist()

    full, copy = LabelBook(5), LabelBook(1000)
    for known_at, (event, fraud, card) in enumerate(words):
        full.add(Label(event, fraud, False, known_at, card=card))
        history(full)
    copy.merge(full.to_arrays())
    assert len(copy) == len(full) <= 5
    assert history(full) == history(copy)
