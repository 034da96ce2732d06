"""The tables, recent events, reservoir and calibration, each against a plain model of it."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from worker.detection.features.matrix import Rows, joined
from worker.detection.scoring.calibration import Calibration
from worker.detection.state.recent_events import RecentEvents
from worker.detection.state.reservoir import SLICES, SLICES_A_DAY, Reservoir
from worker.native.hash_table import ABSENT, Table, record
from worker.native.splitmix import uniform_hash

# Keys that differ only in their low bits all collide.
batches = st.lists(st.lists(st.integers(1, 400), min_size=1, max_size=60), max_size=25)


def rows_with(ids):
    rows = Rows.zeros(len(ids))
    rows.meta["id"] = rows.custom[:, 0] = ids
    return rows


@given(batches)
def test_a_table_counts_as_a_dictionary_with_expiry_would(batches):
    table, model = Table(record(("count", "i8")), limit=10**6, idle_s=5), {}
    for now, keys in enumerate(batches):
        slots = table.slots(np.array(keys, np.uint64), np.full(len(keys), float(now)))
        for key, slot in zip(keys, slots, strict=True):
            count, touched = model.get(key, (0, now))
            model[key] = (count if now - touched <= 5 else 0) + 1, now
            table.records["count"][slot] += 1
            assert table.records["count"][slot] == model[key][0]


def test_a_table_holds_little_more_than_its_live_records():
    table = Table(record(), limit=10**6, idle_s=40)
    keys = np.random.default_rng(0).integers(1, 2**63, 50_000, np.uint64)
    for now, part in enumerate(np.split(keys, 500)):
        table.slots(part, np.full(100, float(now)))
        assert len(table) <= 5300


def test_a_full_table_drops_the_least_recently_touched():
    table = Table(record(), limit=1000)
    keys = np.random.default_rng(0).integers(1, 2**63, 20_000, np.uint64)
    for now, part in enumerate(np.split(keys, 200)):
        table.slots(part, np.full(100, float(now)))
    assert len(table) <= 1100
    assert (table.find(keys[-900:]) != ABSENT).all()


@given(batches)
def test_recent_events_are_exactly_the_latest_distinct_ids(batches):
    recent, model = RecentEvents(64), []
    for ids in batches:
        recent.add(rows_with(ids))
        for key in ids:
            model += [] if key in model[-64:] else [key]
    assert recent.oldest_first().custom[:, 0].tolist() == model[-64:]
    everything = np.arange(1, 401, dtype=np.uint64)
    assert set(everything[recent.find(everything) != ABSENT].tolist()) == set(model[-64:])


@settings(max_examples=40)
@given(st.integers(0, 99), st.integers(1, 900), st.integers(0, 29))
def test_the_reservoir_holds_the_smallest_priorities_of_every_span(seed, size, days_back):
    rng, reservoir = np.random.default_rng(seed), Reservoir(50)
    rows = rows_with(np.arange(1, 6001))
    rows.meta["slice"] = np.sort(rng.integers(2 * SLICES, size=6000))
    rows.meta["priority"] = uniform_hash(rows.meta["id"], seed)
    for start in range(0, 6000, size):
        part = rows.take(np.arange(start, min(start + size, 6000)))
        reservoir.offer(
            part, np.arange(len(part)), np.ones(len(part), bool), now := part.meta["slice"][-1]
        )
    since = (now // SLICES_A_DAY - days_back) * SLICES_A_DAY
    held, every = (
        np.sort(it["priority"][it["slice"] >= since])[:50]
        for it in (reservoir.needed_rows(now).meta, rows.meta)
    )
    assert held.tolist() == every.tolist()
    assert reservoir._count < 1500


def test_rows_that_a_reservoir_has_given_out_are_not_changed_by_later_offers():
    reservoir, rows = Reservoir(50), rows_with(np.arange(1, 3001))
    rows.meta["priority"] = uniform_hash(rows.meta["id"], 0)
    rows.meta["slice"] = np.arange(3000) // 2
    given_out = []
    for step, part in enumerate(map(rows.take, np.split(np.arange(3000), 100))):
        reservoir.offer(
            part, np.arange(len(part)), np.ones(30, bool), now := part.meta["slice"][-1]
        )
        if step % 40 == 10:
            given_out.append((held := reservoir.needed_rows(now), held.custom.copy()))
    assert all(np.array_equal(held.custom, copy) for held, copy in given_out)
    assert all(np.array_equal(held.custom[:, 0], held.meta["id"]) for held, _ in given_out)


@given(st.lists(st.integers(-50, 50), min_size=1, max_size=400), st.booleans())
def test_risk_rises_with_the_score_and_never_ties_beyond_the_sample(sample, heavy_tail):
    calibration = Calibration.fit(np.array(sample, float), 1.0)
    risk = calibration.risk(np.arange(-60.0, 90), heavy_tail=heavy_tail)
    assert risk.min() >= 0
    assert np.diff(risk).min() >= 0
    assert np.diff(risk[-35:]).min() > 0


def test_risk_is_minus_log_of_the_share_that_scores_as_high():
    calibration = Calibration.fit(np.random.default_rng(0).exponential(size=100_000), 1.0)
    shares = np.array([0.5, 0.01, 0.001, 0.0001])
    assert np.allclose(calibration.risk(-np.log(shares)), -np.log10(shares), atol=0.15)


def test_rows_with_different_features_join_by_name():
    first = Rows.from_matrix(np.array([[1.0, 2.0]]), ("a", "amount"))
    second = Rows.from_matrix(np.array([[3.0, 4.0]]), ("b", "a"))
    values = joined([first, second]).matrix(("a", "b", "amount"))
    np.testing.assert_array_equal(values, [[1, np.nan, 2], [4, 3, np.nan]])


def test_the_largest_reservoir_maps_memory_only_as_rows_come():
    reservoir = Reservoir(2000 * 16384)
    rows = rows_with(np.arange(1, 4)).with_custom(("amount", *map(str, range(512))))
    reservoir.offer(rows, np.arange(len(rows)), np.ones(3, bool), 0)
    assert reservoir.needed_rows(0).custom[:, 0].tolist() == [1, 2, 3]
    assert reservoir._buffer.custom.nbytes < 2**30
