"""A label counts from when it was known, however early the detector hears of it."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.detection.traffic import DAY, HOUR, START, batch, ordinary, planted, play
from tests.detection.training.test_ranker_training import labelled
from worker.backtest.label_delay import Feedback
from worker.detection.detector import Detector
from worker.detection.features.catalog import NAMES
from worker.detection.features.matrix import Rows
from worker.detection.state.label_entries import FORGOTTEN, NEW
from worker.detection.state.labels import Label, LabelBook
from worker.events.mapping.hashing import key_of
from worker.settings import Settings

# Quiet frauds and rates depend on the model, which a backlog has at other moments.
HISTORY = tuple(
    name for name in NAMES if name.endswith(("card_frauds", "merchant_frauds", "_fraud_days"))
)
DELAY_S = 5 * HOUR


@pytest.fixture(scope="module")
def frame():
    usual = ordinary(days=3, per_day=1500, cards=100)
    return usual.with_columns(label=np.random.default_rng(0).random(len(usual)) < 0.02)


@pytest.fixture(scope="module")
def in_a_backtest(frame):
    scores = play(frame, feedback=Feedback(chargeback_delay_s=DELAY_S)).scores
    assert scores.filter(label=1)["card_frauds"].is_finite().sum() > 10
    return scores.select(HISTORY).to_numpy()


def chargebacks(frame, *entities):
    return [
        Label(
            key_of(it["id"]), True, True, it["time"] + DELAY_S, *(key_of(it[e]) for e in entities)
        )
        for it in frame.filter("label").iter_rows(named=True)
    ]


def detector_of(*partitions):
    detector = Detector(Settings(), 2)
    for partition in partitions:
        detector.adopt(partition)
    return detector


def histories(detector, events):
    pieces = detector.pieces(events, punctual=False)
    return np.vstack([detector.score(piece).feature_rows.matrix(HISTORY) for piece in pieces])


@pytest.mark.parametrize("entities", [(), ("card", "merchant")])
def test_labels_ahead_of_a_backlog_give_the_features_of_a_backtest(frame, in_a_backtest, entities):
    detector = detector_of(0)
    detector.add_labels(chargebacks(frame, *entities))
    np.testing.assert_array_equal(histories(detector, batch(frame)), in_a_backtest)
    examples = labelled(detector).matrix(HISTORY)
    np.testing.assert_allclose(examples, in_a_backtest[frame["label"].to_numpy()], rtol=0.001)


def test_a_partition_far_behind_sees_nothing_later_in_a_peers_book(frame, in_a_backtest):
    is_behind = (frame["card"].str.slice(1).cast(int) % 2 == 1).to_numpy()
    frame = frame.with_columns(partition=is_behind.astype(int))
    ahead, behind = detector_of(0), detector_of(1)
    histories(ahead, batch(frame.filter(~is_behind)))
    ahead.add_labels(chargebacks(frame))
    behind.merge_labels(ahead.labels.to_arrays())
    seen = histories(behind, batch(frame.filter(is_behind)))
    np.testing.assert_array_equal(seen, in_a_backtest[is_behind])


def card_frauds(book, times, arrived=None):
    events = replace(batch(planted("e", times, card="c")), arrived=arrived)
    book.write_features(events, rows := Rows.zeros(len(events)))
    return rows.matrix(("card_frauds",))[:, 0]


def test_a_verdict_given_now_counts_for_old_events_that_are_sent_after_it():
    book, now = LabelBook(10), START + 900.0 * DAY
    book.add([Label(1, True, False, now, card=key_of("c"), sent_at=now)])
    assert card_frauds(book, [START, START], np.array([now - 1, now + 1])).tolist() == [0, 1]


def test_a_chargeback_that_repeats_a_verdict_does_not_put_it_off():
    book = LabelBook(10)
    book.add([Label(1, True, False, START, card=key_of("c"))])
    book.add([Label(1, True, True, START + 30 * DAY)])
    assert card_frauds(book, [START - 1, START + 1]).tolist() == [0, 1]


words = st.tuples(st.integers(1, 30), st.booleans(), st.integers(0, 20), st.sampled_from("cdef"))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(words, max_size=60))
def test_an_event_sees_exactly_the_frauds_known_by_its_time(words):
    book, times = LabelBook(100), START + DAY * np.arange(21.0)
    for event, fraud, day, card in words:
        book.add([Label(event, fraud, False, START + day * DAY, card=key_of(card))])
        seen = card_frauds(book, times)
        entries = [book.get(key) for key in book.ids.tolist()]
        known = [it.counts_from for it in entries if it.fraud and it.card == key_of("c")]
        faded = [sum(math.exp((at - now) / 14 / DAY) for at in known if at <= now) for now in times]
        assert seen == pytest.approx(faded, abs=1e-3)


def test_a_forgotten_cards_labels_and_settled_frauds_go_and_no_merge_brings_them_back():
    card, other = key_of("gone"), key_of("stays")
    book, peer = LabelBook(10), LabelBook(10)
    for number in range(1, 31):
        label = Label(key_of(str(number)), True, True, number, card if number % 2 else other)
        book.add([label])
        peer.add([label])
    assert card in book.to_arrays()["settled_cards"]["key"]
    fresh = LabelBook(10)
    for it in (book, fresh):
        it.forget({card: 100.0})
        assert it.merge(peer.to_arrays()).ahead
        _, outcomes = it.add([Label(at, True, True, at, card) for at in (99, 101)])
        assert outcomes.tolist() == [FORGOTTEN, NEW]
        stored = b"".join(array.tobytes() for array in it.to_arrays().values())
        assert [np.uint64(key).tobytes() in stored for key in (card, other)] == [False, True]


@settings(max_examples=60)
@given(st.lists(words, min_size=1, max_size=60))
def test_labels_that_come_together_leave_the_book_as_they_would_one_by_one(words):
    labels = [Label(n, fraud, n % 2, START + day * DAY, key_of(it)) for n, fraud, day, it in words]
    single, whole, times = LabelBook(100), LabelBook(100), START + DAY * np.arange(21.0)
    assert [single.add([it])[1].item() for it in labels] == whole.add(labels)[1].tolist()
    assert single.to_arrays()["entries"].tobytes() == whole.to_arrays()["entries"].tobytes()
    assert card_frauds(single, times).tolist() == card_frauds(whole, times).tolist()
