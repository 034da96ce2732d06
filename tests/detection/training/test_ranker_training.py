"""The label book, the joins, and the ranker that is trained on them."""

import itertools
import random
from dataclasses import replace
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
from worker.detection.state.training_sample import is_last_copy
from worker.detection.training.trainer import train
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


def labelled(detector):
    """The training sample's rows that have a label."""
    rows = detector.training_data(0).sample.rows
    return rows.unpack(np.flatnonzero(is_last_copy(rows.meta) & rows.meta["labelled"]))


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


def test_the_forests_alerts_queue_just_above_the_threshold_and_leave_the_top_to_the_ranker(taught):
    model = taught.models[taught.alerts["novel29"].model]
    features = taught.alerts["novel29"].features
    rows = Rows.from_matrix(np.array([list(features.values())] * 3), tuple(features))
    threshold = model.threshold(taught.settings.alerts)
    ordinary, rare, extreme = model.forest_part(rows, np.array([threshold + 0.9, 5, 50]))
    assert ordinary == 0
    assert threshold < rare < extreme < threshold + 0.1


def test_the_forest_keeps_its_quota_in_a_model_pinned_under_a_stricter_rate(taught):
    model = taught.models[taught.alerts["novel29"].model]
    frame = with_fraud(days=2).filter(~pl.col("label"))
    odd = planted("odd", NOON, card="c3", amount=40.0, x5=1e6)
    assert play(frame, odd, pinned=model, alerts={"rate": 1e-4}).of("odd")["flagged"].all()


def test_an_oddity_that_was_cleared_is_not_raised_again_but_a_far_worse_one_is(taught):
    model = taught.models[taught.alerts["novel29"].model]
    frame = with_fraud(days=2).filter(~pl.col("label")).drop("label")
    played = play(frame, planted("odd", NOON, card="c3", x5=30.0), pinned=model)
    played.detector.add_labels([label("odd0", False)])
    played.play(
        planted(
            "again",
            NOON + DAY + np.arange(3) * HOUR,
            card=["c3", "c4", "c3"],
            x5=[30.0, 30.0, 1e25],
        )
    )
    assert played.of("odd")["flagged"].all()
    assert played.of("again")["flagged"].to_list() == [False, True, True]


def test_chargebacks_teach_what_the_forest_misses_when_no_recent_event_is_that_old(monkeypatch):
    monkeypatch.setattr("worker.detection.state.training_sample.MOST_ROWS", 15_000)
    usual = ordinary(days=11)
    frame = usual.with_columns(label=(pl.col("merchant") == "m7") | (pl.col("merchant") == "m90"))
    played = play(frame, feedback=Feedback(None, 2 * DAY), history={"recent_events": 1000})
    assert precision(played, START + 10 * DAY) > 0.7
    rates = played.scores.tail(4000).group_by("label").agg(pl.median("merchant_fraud_rate"))
    assert dict(rates.rows())[1] > 5 * dict(rates.rows())[0]


@pytest.mark.parametrize("wrong", [0.5, 1])
def test_random_or_reversed_verdicts_bring_no_ranker_live(wrong):
    coin = random.Random(0)
    guessing = Feedback(verdict_delay_s=1800, analyst=lambda it: it ^ (coin.random() < wrong))
    played = play(with_fraud(), feedback=guessing)
    assert "ranker_held_back" in played.notices
    assert not any(model.ranker for model in played.models.values())


def test_verdicts_that_stop_making_sense_are_ignored():
    coin, calls = random.Random(0), itertools.count()
    tiring = Feedback(
        1800, analyst=lambda truth: truth if next(calls) < 150 else coin.random() < 0.5
    )
    played = play(with_fraud(days=14), feedback=tiring, alerts={"rate": 0.01})
    assert "ranker_live" in played.notices
    assert "verdicts_ignored" in played.notices
    late = START + 11 * DAY
    assert precision(played, late) > precision(play(with_fraud(days=14)), late)


def test_a_ranker_steps_down_when_its_record_is_far_worse_than_the_forests(taught):
    data, model = taught.detector.training_data(0), taught.detector.model
    rows = data.sample.rows.take(np.arange(len(data.sample.rows)))
    rows.meta["unaided_risk"] = rows.meta["risk"] + 10 * rows.meta["fraud"]
    rows.meta["risk"][rows.meta["fraud"]], rows.meta["flagged"] = 0, False
    data = replace(data, sample=data.sample._replace(rows=rows), label_counts={1: (99, 99)})
    successor, notices = train([data], model, taught.settings)
    assert (successor.ranker, notices[-1].event) == (None, "ranker_stepped_down")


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
    assert labelled(detector).meta["fraud"].tolist() == [False]


def test_a_label_joins_the_features_as_they_were_when_the_event_was_scored():
    played = play(ordinary(days=2))
    played.detector.add_labels([label("e3000", True)])
    training_data, scored = played.detector.training_data(0), played.scores.filter(id="e3000")
    rows = labelled(played.detector)
    np.testing.assert_allclose(rows.matrix(rows.names), scored.select(rows.names), rtol=0.001)
    assert training_data.reservoir.meta["id"][training_data.fraud].tolist() == [key_of("e3000")]


def test_a_flagged_event_is_kept_for_its_label_long_after_the_others(monkeypatch):
    monkeypatch.setattr("worker.detection.state.training_sample.MOST_ROWS", 100)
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
    examples = labelled(played.play(planted("x", NOON, card="c3")).detector)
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
            book.add([Label(event, fraud, False, known_at, card=event * (card > 0))])
    books[0].merge(books[1].to_arrays())
    assert not books[1].merge(books[0].to_arrays()).ahead
    for event in range(1, 13):
        entries = [book.get(event) for book in (whole, *books)]
        assert len({entry and entry[:6] for entry in entries}) == 1


def test_a_file_of_labels_with_one_time_is_kept_whole_though_it_overflows_the_book():
    book = LabelBook(100)
    for number in range(1, 300):
        book.add([Label(number << 20, True, True, NOON, card=number)])
    assert len(book) == 299


def test_books_that_have_read_settled_labels_again_have_nothing_to_tell_each_other():
    books = LabelBook(100), LabelBook(100)
    for book, number in itertools.product(books, [*range(1, 103), 1, 2]):
        book.add([Label(number << 20, True, True, number, card=number)])
    assert not books[0].merge(books[1].to_arrays()).ahead


def test_the_book_keeps_only_the_latest_labels():
    book = LabelBook(100)
    for number in range(1, 1000):
        book.add([Label(number << 20, True, True, number, card=number)])
    assert len(book) <= 100
    assert book.get(999 << 20).fraud
    assert book.get(1 << 20) is None


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 3)), max_size=40))
def test_a_full_book_keeps_the_fraud_history_of_the_labels_that_it_dropped(words):
    cards = np.arange(1, 4, dtype=np.uint64)
    events = SimpleNamespace(
        id=cards + 99, card=cards, merchant=cards, time=np.full(3, 60.0 * DAY), arrived=None
    )

    def history(book):
        book.write_features(events, rows := Rows.zeros(3))
        return pytest.approx(rows.built_in.ravel().tolist(), abs=2e-3)

    full, roomy, restarted = LabelBook(5), LabelBook(1000), LabelBook(5)
    labels = [Label(n + 1, it[0], False, n * DAY, card=it[1]) for n, it in enumerate(words)]
    for book, one in itertools.product((full, roomy), labels):
        book.add([one])
    restarted.merge(full.to_arrays())
    for one in labels:  # A worker that starts reads the whole feedback topic again.
        restarted.add([one])
    assert len(full) <= 5
    assert history(full).expected == history(roomy)
    assert history(restarted).expected == history(roomy)
