"""The ranker's training sample is bounded, even over time, and keeps its labels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.detection.traffic import DAY
from worker.detection.features.matrix import Rows
from worker.detection.state import training_sample
from worker.detection.state.labels import Label, LabelBook
from worker.detection.state.packed_rows import PackedRows
from worker.detection.state.training_sample import TrainingSample, importance, is_last_copy
from worker.detection.training.examples import draw_examples
from worker.native.splitmix import uniform_hash

HORIZON_S = 120 * DAY
PARTITIONS = 100
CAPACITY = training_sample.MOST_ROWS // PARTITIONS


def scored(days, per_day, first_day=0, names=("amount",)):
    rng, count = np.random.default_rng(first_day), days * per_day
    rows = Rows.zeros(count, names)
    meta = rows.meta
    meta["id"] = rng.integers(1, 2**63, count)
    meta["elapsed"] = (first_day + np.arange(count) / per_day) * DAY
    meta["priority"] = uniform_hash(meta["id"], 0)
    meta["risk"] = meta["unaided_risk"] = -np.log10(rng.random(count))
    meta["importance"] = importance(meta["risk"].astype(float))
    return rows


def filled(rows, size=1000, sample=None):
    sample = TrainingSample(PARTITIONS, HORIZON_S) if sample is None else sample
    for start in range(0, len(rows), size):
        batch = rows.view(slice(start, start + size))
        sample.offer(batch, np.arange(len(batch)), batch.meta["elapsed"][-1])
    return sample


def charge_back(sample, rows, delays_s, joined_at=None):
    """Label those of the rows that the sample holds, each after its delay."""
    book = LabelBook(10**6)
    for at, delay_s in zip(sample.find(rows.meta["id"].copy()), delays_s, strict=True):
        if at >= 0:
            row = sample.take(np.array([at]))
            known_at = row.meta["elapsed"][0] + delay_s
            book.add([Label(int(row.meta["id"][0]), True, True, known_at)])
            now = known_at if joined_at is None else joined_at
            sample.label(row, book, now, now)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(100, 3000), st.sampled_from([300, 8192]))
def test_it_is_bounded_and_its_rows_stand_for_the_events_of_each_month(per_day, size):
    sample = filled(scored(90, per_day), size)
    assert CAPACITY / 2 < len(sample) <= CAPACITY
    examples = draw_examples([sample.view(90 * DAY)], HORIZON_S)
    months = np.bincount((examples.age_s // (30.001 * DAY)).astype(int), examples.events)
    assert months == pytest.approx([30 * per_day] * 3, rel=0.15)


@given(st.lists(st.floats(-1e15, 1e15) | st.just(np.nan), min_size=1, max_size=200))
def test_packed_features_keep_three_digits_their_order_and_their_gaps(numbers):
    rows, every = Rows.zeros(len(numbers)), np.arange(len(numbers))
    rows.built_in[:] = values = np.sort(numbers).round(3)[:, None]
    packed = PackedRows.of(rows)
    unpacked = packed.unpack(every)
    np.testing.assert_allclose(unpacked.built_in[:, -1:], values, rtol=0.001)
    assert not (np.diff(unpacked.built_in[:, 0]) < 0).any()
    assert np.array_equal(PackedRows.of(unpacked).built_in, packed.built_in)


def test_a_packed_block_of_another_releases_features_is_read_by_name():
    rows = Rows.from_matrix(np.array([[5.0, 7.0]]), ("hour", "amount"))
    arrays = PackedRows.of(rows).to_arrays()
    older = arrays | {"derived": arrays["derived"][:, 1:].copy(), "names": arrays["names"][1:]}
    read = PackedRows.from_arrays(older).unpack(np.arange(1))
    assert read.matrix(("hour", "amount")).tolist() == [[5, 7]]


def test_wide_rows_keep_within_the_bound_in_bytes():
    names = ("amount", *(f"x{number}" for number in range(500)))
    rows = filled(scored(10, 300, names=names)).view(10 * DAY).rows
    size = rows.meta.nbytes + rows.built_in.nbytes + rows.custom.nbytes
    assert 0.4 < size * PARTITIONS / training_sample.MOST_BYTES < 1


def test_old_rows_expire_and_the_sample_grows_back_when_traffic_falls():
    sample = filled(scored(30, 3000))
    sample = filled(scored(400, 20, first_day=30), 20, sample)
    view = sample.view(430 * DAY)
    assert view.rows.meta["elapsed"].min() > 260 * DAY
    assert np.count_nonzero(view.rows.meta["elapsed"] > 420 * DAY) > 150


def test_a_label_stays_with_its_row_through_thinning_and_a_restore():
    rows = scored(10, 300)
    frauds, sample = rows.take(np.arange(0, 3000, 10)), filled(rows)
    charge_back(sample, frauds, np.zeros(300))
    restored = TrainingSample(PARTITIONS, HORIZON_S)
    restored.load(filled(scored(10, 1000, first_day=10), sample=sample).to_arrays(20 * DAY))
    meta = restored.view(20 * DAY).rows.meta
    meta = meta[is_last_copy(meta)]
    assert meta["fraud"].tolist() == np.isin(meta["id"], frauds.meta["id"]).tolist()
    assert 50 < meta["fraud"].sum() < 300


@pytest.mark.parametrize("joined_at", [None, 40 * DAY])
def test_chargebacks_that_are_read_all_at_once_count_from_their_own_times(joined_at):
    rows = scored(40, 100)
    sample = filled(rows, sample=TrainingSample(1, HORIZON_S))
    frauds = rows.take(np.arange(0, 4000, 20))
    reported = frauds if joined_at else frauds.take(frauds.meta["elapsed"] <= 31 * DAY)
    charge_back(sample, reported, np.full(len(reported), 10 * DAY), joined_at)
    examples = draw_examples([sample.view(40 * DAY)], HORIZON_S)
    assert examples.frauds == 156
    assert (examples.reported == (examples.age_s >= 10 * DAY)).all()


def test_the_odds_of_fraud_are_the_same_at_every_age_though_chargebacks_come_late():
    rows, rng = scored(100, 300), np.random.default_rng(1)
    sample = filled(rows, sample=TrainingSample(1, HORIZON_S))
    delays_s = rng.uniform(1, 40, len(rows)) * DAY
    is_reported = (rng.random(len(rows)) < 0.05) & (rows.meta["elapsed"] + delays_s < 100 * DAY)
    charge_back(sample, rows.take(is_reported), delays_s[is_reported])
    examples = draw_examples([sample.view(100 * DAY)], HORIZON_S)
    spans = (examples.age_s // (25.001 * DAY)).astype(int)
    frauds, events = (np.bincount(spans, examples.weights * it) for it in (examples.fraud, 1))
    assert frauds / events == pytest.approx([0.05] * 4, rel=0.25)
