"""What card, merchant and BIN history is for."""

import numpy as np
import polars as pl
import pytest

from tests.detection.traffic import DAY, HOUR, START, ordinary, planted, play
from worker.detection.features.amounts import CARD_AMOUNTS
from worker.detection.features.card_profile import CARD

NOON = START + 7 * DAY + 12 * HOUR
FIVE_MINUTES = NOON + 10 * np.arange(30)


@pytest.fixture(scope="module")
def week():
    return ordinary()


def fresh_cards(count):
    return [f"fresh{number}" for number in range(count)]


def test_an_amount_is_routine_on_one_card_and_flagged_on_another(week):
    times = START + 11 * HOUR + np.arange(14) * DAY / 2
    amounts = np.random.default_rng(0).normal(900, 80, 14)
    habit = planted("habit", times, card="rich", amount=amounts, merchant="m5", category="k5")
    both = planted(
        "try", [NOON] * 2, card=["rich", "c3"], amount=900.0, merchant="m5", category="k5"
    )
    played = play(week, habit, both)
    assert played.of("try")["flagged"].to_list() == [False, True]
    assert any("average of this card's" in reason.text for reason in played.alerts["try1"].reasons)


@pytest.mark.parametrize("card", ["c3", "never-seen"])
def test_thirty_small_declines_make_one_case_opened_by_the_tenth(week, card):
    tests = planted(
        "t", FIVE_MINUTES, card=card, amount=1.0, approved=False, merchant="m9", bin="999003"
    )
    scores = play(week, tests).of("t")
    assert scores["flagged"][9:].all()
    assert scores["opens_case"].sum() == scores.filter("flagged")["case"].n_unique() == 1


def test_thirty_purchases_of_the_usual_size_in_five_minutes_are_flagged(week):
    usual = week.filter(card="c3")
    place = {field: usual[field][0] for field in ("merchant", "category")}
    played = play(
        week, planted("run", FIVE_MINUTES, card="c3", amount=usual["amount"].median(), **place)
    )
    assert played.of("run")["flagged"][15:].all()
    assert played.alerts["run20"].reasons[0].code.startswith("card_burst")


def test_fraud_then_normal_then_fraud_on_a_card_is_one_case(week):
    events = planted("x", NOON + HOUR * np.arange(3), card="c3", amount=[4000.0, 35.0, 4000.0])
    played = play(week, events)
    first, second = played.alerts["x0"], played.alerts["x2"]
    assert first.case_id == second.case_id
    assert (first.opens_case, second.opens_case) == (True, False)


def test_a_card_that_has_been_quiet_opens_a_new_case(week):
    events = planted("x", [NOON - 3 * HOUR, NOON], card="c3", amount=9000.0)
    played = play(week, events, alerts={"case_gap": "2h"})
    assert played.alerts["x0"].case_id != played.alerts["x1"].case_id


def test_impossible_travel_is_flagged_only_when_the_card_was_present(week):
    def trip(name, card, channel):
        places = {"lat": [48.9, 35.7], "lon": [2.3, 139.7], "channel": ["chip", channel]}
        return planted(name, [NOON, NOON + HOUR], card=card, **places)

    played = play(week, trip("flown", "c3", "chip"), trip("web", "c4", "online"))
    assert played.alerts["flown1"].reasons[0].code == "travel_speed"
    assert not played.of("web")["flagged"].any()


def test_a_new_card_is_not_suspicious_for_being_new(week):
    like_others = week.tail(2000).with_columns(
        id="new" + pl.col("id").str.slice(1), card="n" + pl.col("id")
    )
    played = play(week, like_others.gather_every(10))
    assert played.of("new")["flagged"].sum() <= 1


def test_a_card_has_plain_counts_and_an_age_from_its_first_event():
    scores = play(planted("e", NOON + np.array([0, 0, DAY]), card="new")).scores
    assert scores["card_age_days"].to_list() == [0, 0, 1]
    for name, days in (("card_events_day", 1), ("card_events_month", 30)):
        assert scores[name].to_list() == pytest.approx([1, 2, 1 + 2 * np.exp(-1 / days)], abs=1e-3)


def test_a_huge_amount_is_flagged_on_a_card_without_history(week):
    huge = planted(
        "huge", NOON + 600 * np.arange(20), card=fresh_cards(20), amount=2000.0, merchant="m5"
    )
    played = play(week, huge)
    assert played.of("huge")["flagged"].all()
    assert all("this card" not in reason.text for reason in played.alerts["huge0"].reasons)


def test_amounts_in_different_currencies_are_never_pooled(week):
    yen = week.sample(600, seed=0).with_columns(
        id="yen" + pl.col("id").str.slice(1),
        currency=pl.lit("JPY"),
        amount=pl.col("amount") * 150,
        time=pl.col("time") + 2 * HOUR,
    )
    scores = play(week, yen).of("yen")
    assert scores["flagged"].mean() < 0.01
    assert 0.8 < scores["amount_vs_all"].drop_nans().median() < 1.25


def test_a_refund_is_no_purchase(week):
    refunds = planted("back", FIVE_MINUTES, card="c3", amount=-900.0)
    after = planted("next", NOON + HOUR, card="c3")
    with_refunds, without = play(week, refunds, after), play(week, after)
    assert not with_refunds.of("back")["flagged"].any()
    for feature in ("amount_vs_card", "card_events_1h", "card_day_spend"):
        assert with_refunds.of("next")[feature][0] == pytest.approx(
            without.of("next")[feature][0], rel=0.01
        )


def test_dates_without_times_are_no_bursts(week):
    scores = play(week.with_columns(pl.col("time") // DAY * DAY)).scores
    assert scores["card_events_5m"].is_nan().all()
    assert scores.filter(pl.col("time") >= START + 2 * DAY)["flagged"].mean() < 0.004


@pytest.mark.parametrize("partitions", [1, 12])
@pytest.mark.parametrize("entity", ["merchant", "bin"])
def test_an_attack_across_many_cards_is_one_case(week, entity, partitions):
    spread = {
        "merchant": [f"m{number % 300}" for number in range(600)],
        "bin": [f"99900{number % 4}" for number in range(600)],
    }
    target = {"merchant": "m17", "bin": "999002"}
    columns = spread | {entity: target[entity]}
    attack = planted(
        "a", NOON + 3 * np.arange(600), card=fresh_cards(600), amount=1.0, approved=False, **columns
    )
    by_card = (pl.col("card").hash() % partitions).alias("partition")
    played = play(week.with_columns(by_card), attack.with_columns(by_card), partitions=partitions)
    flagged = played.of("a").filter("flagged")
    assert len(flagged) > 0.8 * 600
    assert flagged["case"].n_unique() == 1
    assert played.alerts[flagged["id"][-1]].reasons[0].code == f"{entity}_burst"


def test_a_card_takes_at_most_448_bytes():
    index_entries_at_most = 2 * 6 * 4
    assert CARD.itemsize + CARD_AMOUNTS.itemsize + index_entries_at_most <= 448
