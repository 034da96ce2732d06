from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.detection.traffic import batch, ordinary
from worker.detection.detector import Detector
from worker.detection.shared import history
from worker.detection.shared.attacks import Attacks
from worker.detection.shared.history import SharedHistory
from worker.detection.shared.moved_cards import MovedCards
from worker.settings import Settings

SETTINGS = Settings(history={"recent_events": 1000, "flagged_events": 1000})
FRAME = ordinary(days=1, per_day=900, cards=200)
EVENTS = batch(FRAME.with_columns(partition=pl.col("card").hash(1) % 2))
SHARED = ("amount_vs_all", "amount_vs_merchant", "merchant_cards", "merchant_burst", "bin_cards")


def worker(*partitions):
    detector = Detector(SETTINGS, 2)
    detector.shared.unsent = []
    for partition in partitions:
        detector.adopt(partition)
    return detector


def features(detector, events, names=SHARED):
    return detector.score(events).feature_rows.matrix(names)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(size=st.integers(20, 500), repeats=st.integers(1, 3))
def test_a_worker_behind_counts_as_one_worker_would_however_often_blocks_repeat(size, repeats):
    ahead, behind, blocks = worker(0), worker(1), []
    theirs, ours = (EVENTS.take(EVENTS.partition == number) for number in (0, 1))
    for at in range(0, len(theirs), size):
        ahead.score(theirs.take(slice(at, at + size)))
        blocks += [ahead.shared.take_block()] * repeats
    behind.shared.receive(blocks)
    behind.shared = SharedHistory.from_arrays(behind.shared.to_arrays(), SETTINGS)
    found = [features(behind, ours.take(slice(at, at + size))) for at in range(0, len(ours), size)]
    expected = features(worker(0, 1), EVENTS)[EVENTS.partition == 1]
    np.testing.assert_array_equal(np.vstack(found), expected)


def purchases(detector):
    return detector.shared.to_arrays()["usuals"]["weight"].max()


def test_a_replayed_partition_adds_nothing():
    detector = worker(0, 1)
    detector.score(EVENTS)
    detector.shared.advance({0: len(EVENTS), 1: len(EVENTS)})
    before, _ = purchases(detector), detector.shared.take_block()
    detector.release(1)
    detector.adopt(1)
    assert detector.score(EVENTS.take(EVENTS.partition == 1)).repeats == 0
    assert purchases(detector) == before > 800
    assert not detector.shared.take_block()


def test_an_idle_worker_counts_what_it_has_no_room_to_keep_waiting(monkeypatch):
    monkeypatch.setattr(history, "MOST_WAITING", 100)
    busy, idle = worker(0, 1), worker()
    busy.score(EVENTS)
    idle.shared.receive([busy.shared.take_block()])
    assert len(idle.shared.to_arrays()["waiting"]) == 50
    assert purchases(idle) == FRAME[:-50]["approved"].sum()


def test_a_worker_far_behind_moves_nobodys_clock():
    live, late = worker(0), worker(1)
    live.score(EVENTS.take(EVENTS.partition == 0))
    date = live.shared.clock.date
    late.score(EVENTS.take((EVENTS.partition == 1) & (EVENTS.time < date - 7200)))
    live.shared.receive([late.shared.take_block()])
    before, last = purchases(live), EVENTS.take(EVENTS.partition == 0).take(slice(-1, None))
    live.score(replace(last, id=last.id + np.uint64(2**40)))
    assert live.shared.clock.date >= date
    assert purchases(live) > before + 200


def test_workers_that_open_one_attack_on_either_side_of_midnight_come_to_agree():
    one, other = Attacks(86400), Attacks(86400)
    opened = one.join([5], 1, 86399, 86399), other.join([5], 2, 86400, 86400)
    changes = one.take_changes(), other.take_changes()
    one.merge(changes[1])
    other.merge(changes[0])
    cases = {it.join([5], 3, 86500, 86500).case for it in (one, other)}
    assert cases == {min(it.case for it in opened)}
    assert one.join([5], 4, 3 * 86400, 3 * 86400).opener == 4


def test_one_wrong_timestamp_does_not_open_an_attack_again():
    attacks = Attacks(86400)
    joined = [attacks.join([5], n, time, 10) for n, time in enumerate((10, 11, 10**8, 12), 1)]
    assert {(it.case, it.opener) for it in joined} == {(joined[0].case, 1)}


@pytest.mark.parametrize("source", ["own partition", "snapshot", "block"])
def test_a_card_that_moves_takes_its_profile_along(source):
    names = ("card_events_month", "card_purchases", "category_rarity", "card_gap_s")
    staying = replace(EVENTS, partition=EVENTS.partition * 0)
    old = worker(0, 1)
    new = old if source == "own partition" else worker(1)
    old.moved, new.moved = MovedCards(sends=True), MovedCards(sends=True)
    old.score(staying.take(slice(600)))
    if source == "snapshot":
        new.moved.add(old.partitions[0].profiles.to_arrays())
    elif source == "block":
        new.moved.add(old.moved.take_changes())
    moved = EVENTS.partition[600:] == 1
    expected = features(worker(0), staying, names)[600:][moved]
    found = features(new, EVENTS.take(slice(600, None)).take(moved), names)
    np.testing.assert_array_equal(found, expected)
