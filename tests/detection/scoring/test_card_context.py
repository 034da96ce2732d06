"""What a card's recent history adds to its event's risk, and takes from it."""

import numpy as np

from tests.detection.traffic import DAY, HOUR, START, ordinary, planted, play
from worker.detection.features.matrix import Rows
from worker.detection.scoring.card_context import CardContext

NOON = START + 6 * DAY + 12 * HOUR


def test_one_busy_card_opens_a_case_but_neither_fills_the_queue_nor_makes_a_surge():
    busy = planted("busy", NOON + 20 * np.arange(600), card="c3", amount=300.0)
    huge = planted("huge", NOON + 3 * HOUR, card="c4", amount=9000.0)
    played = play(ordinary(), busy, huge)
    scores = played.of("busy")
    assert scores["flagged"][10:30].all()
    assert scores["flagged"].sum() < 150
    assert scores["risk"][150:].max() < played.of("huge")["risk"][0]
    assert "surge" not in played.notices


def test_a_new_card_is_flagged_for_a_count_that_a_known_card_is_not():
    times = NOON + 5 * DAY + 2 * HOUR * np.arange(6)
    played = play(
        ordinary(days=12), planted("new", times, card="fresh"), planted("known", times, card="c3")
    )
    assert played.of("new")["flagged"].to_list()[::5] == [False, True]
    assert not played.of("known")["flagged"].any()


def test_no_card_counts_as_new_in_the_first_days_of_a_deployment():
    assert play(ordinary(days=3)).detector.model.anomaly.context.new_card_slope == 0


def test_a_model_stored_without_a_context_only_adds_card_memory():
    names = ("card_memory", "card_events_day", "card_age_days")
    rows = Rows.from_matrix(np.array([[0.0, 9, 0], [900, 9, 0]]), names)
    assert CardContext.from_arrays({}).risk(rows, np.full(2, 4.0)).tolist() == [4, 7]
