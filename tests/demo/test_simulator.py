import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worker.demo.attacks import ATTACKS
from worker.demo.simulator import Simulator


@cache
def month():
    simulator = Simulator(cards=1500, events=120_000, days=30)
    kinds = np.array([*simulator.attacks, "genuine"])
    return pl.concat(
        traffic.frame.with_columns(
            second=traffic.time, attack=traffic.attack, kind=kinds[traffic.attack]
        )
        for traffic in simulator
    )


def of_kind(kind):
    return month().filter(pl.col("kind") == kind)


def speeds_kmh(events):
    """From each card's previous payment in a shop, for moves of more than 200 km."""
    step = {name: pl.col(name).diff().over("card") for name in ("lat", "lon", "second")}
    km = 111 * (step["lat"] ** 2 + (step["lon"] * pl.col("lat").radians().cos()) ** 2).sqrt()
    moves = events.drop_nulls("lat").with_columns(km=km, kmh=km / step["second"] * 3600)
    return moves.filter(pl.col("km") > 200)


@settings(max_examples=15)
@given(
    cards=st.integers(1, 3000),
    events=st.integers(0, 60_000),
    days=st.floats(0.01, 400),
    seed=st.integers(0, 2**32 - 1),
)
def test_any_size_gives_exactly_the_events_asked_for_in_time_order(cards, events, days, seed):
    chunks = list(Simulator(cards=cards, events=events, days=days, seed=seed))
    ids = [name for traffic in chunks for name in traffic.frame["id"]]
    assert ids == [f"tx_{number}" for number in range(events)]
    time = np.concatenate([[0], *(traffic.time for traffic in chunks)])
    assert (np.diff(time) >= 0).all()


def test_the_seed_decides_the_traffic():
    def values(seed):
        return next(iter(Simulator(events=6000, seed=seed))).values()

    assert values(1) == values(1) != values(2)


def test_records_have_the_default_shape_are_keyed_by_card_and_hold_no_truth():
    (traffic,) = Simulator(events=6000)
    events = [json.loads(value) for value in traffic.values()]
    assert [event["card"].encode() for event in events] == traffic.keys()
    fields = "id time card amount currency merchant category country channel approved bin lat lon"
    assert {tuple(event) for event in events} == {tuple(fields.split())}
    assert traffic.labelled()["label"].sum() == (traffic.attack >= 0).sum() > 0


def test_every_kind_of_attack_recurs_and_fraud_is_rare():
    assert all(of_kind(kind)["attack"].n_unique() == 6 for kind in ATTACKS)
    assert 0.002 < (month()["attack"] >= 0).mean() < 0.01


def test_genuine_traffic_has_what_attacks_have():
    genuine = of_kind("genuine")
    assert 0.01 < 1 - genuine["approved"].mean() < 0.05
    assert 0.005 < (genuine["amount"] < 0).mean() < 0.02
    dollars = genuine.filter(currency="USD")["amount"]
    assert dollars.is_between(0, 2).sum() > len(of_kind("card testing"))
    assert (dollars > 300).sum() > len(of_kind("account takeover"))
    assert genuine["currency"].n_unique() > 4
    assert len(speeds_kmh(genuine)) > len(of_kind("impossible travel"))


def test_nights_are_quiet():
    by_hour = np.bincount((month()["second"] // 3600 % 24).cast(pl.Int64))
    assert by_hour.max() > 4 * by_hour.min()


def test_cards_return_to_their_own_merchants():
    visits = of_kind("genuine").filter(category="5411").group_by("card", "merchant").len()
    favourites = visits.group_by("card").agg(pl.col("len").max())
    assert favourites["len"].sum() > 0.55 * visits["len"].sum()


def test_only_copied_cards_travel_faster_than_an_aeroplane():
    assert speeds_kmh(of_kind("genuine"))["kmh"].max() < 1000
    too_fast = speeds_kmh(month()).filter(pl.col("kmh") > 1000, kind="impossible travel")
    assert too_fast["attack"].n_unique() == 6


def test_a_bin_attack_tries_unknown_cards_of_one_issuer_at_one_merchant():
    attacks = of_kind("BIN attack")
    assert attacks.select("attack", "bin", "merchant").n_unique() == 6
    assert not set(attacks["card"]) & set(of_kind("genuine")["card"])


def test_attacks_that_cannot_fit_are_refused():
    with pytest.raises(ValueError, match="need more than 10 events"):
        Simulator(events=10, attacks=8)
