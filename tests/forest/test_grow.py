import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from worker.forest.grow import expected_path, grow

ROWS = np.random.default_rng(0).normal(size=(2000, 6)).astype(np.float32)


def roots(trees):
    return trees.size.cumsum() - trees.size


def check_subtree(trees, node, rows, depth, limit):
    assert trees.value[node] == pytest.approx(depth + expected_path(len(rows)))
    splittable = depth < limit and (rows != rows[0]).any()
    assert (trees.left[node] != node) == splittable
    if splittable:
        right = rows[:, trees.feature[node]] > trees.threshold[node]
        assert 0 < right.sum() < len(rows)
        check_subtree(trees, trees.left[node], rows[~right], depth + 1, limit)
        check_subtree(trees, trees.left[node] + 1, rows[right], depth + 1, limit)


@st.composite
def awkward_rows(draw):
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    info = np.finfo(dtype)
    edges = [0, -0.0, info.smallest_subnormal, 1, 1 + info.eps, info.max, info.min]
    values = st.sampled_from(edges) | st.floats(-1e6, 1e6, width=32)
    return draw(arrays(dtype, st.tuples(st.integers(1, 40), st.integers(1, 4)), elements=values))


def test_expected_path_is_the_papers_formula():
    assert [expected_path(size) for size in (0, 1, 2)] == [0, 0, 1]
    assert expected_path(256) == pytest.approx(2 * (math.log(255) + 0.5772156649) - 2 * 255 / 256)


@settings(max_examples=200)
@given(rows=awkward_rows(), seed=st.integers(0, 2**64))
def test_a_tree_splits_until_one_row_identical_rows_or_the_height_limit(rows, seed):
    trees = grow(rows, trees=1, sample_size=256, seed=seed)
    check_subtree(trees, 0, rows, 0, math.ceil(math.log2(len(rows))))


def test_splits_are_uniform_over_the_varying_features_and_their_ranges():
    rows = np.float32([[5, 0, 5, 10], [5, 1, 5, 30]])
    trees = grow(rows, trees=4000, sample_size=2, seed=0)
    feature, threshold = trees.feature[roots(trees)], trees.threshold[roots(trees)]
    assert np.bincount(feature) == pytest.approx([0, 2000, 0, 2000], rel=0.06)
    for column in (1, 3):
        counts, _ = np.histogram(threshold[feature == column], bins=4, range=rows[:, column])
        assert counts == pytest.approx([500] * 4, rel=0.15)


@pytest.mark.parametrize(("bootstrap", "alike"), [(False, 0), (True, 1 / 4)])
def test_each_tree_draws_its_own_rows_uniformly(bootstrap, alike):
    # A tree on two of these rows splits on the own column of one of them.
    trees = grow(
        np.eye(4, dtype=np.float32), trees=8000, sample_size=2, seed=0, bootstrap=bootstrap
    )
    assert (trees.size == 1).mean() == pytest.approx(alike, rel=0.1)
    drawn = np.bincount(trees.feature[roots(trees)[trees.size > 1]])
    assert drawn / drawn.sum() == pytest.approx([1 / 4] * 4, rel=0.1)


def test_each_tree_keeps_to_its_own_draw_of_features():
    trees = grow(ROWS, trees=50, sample_size=256, seed=0, features=2)
    used = np.split(
        np.where(np.isinf(trees.threshold), -1, trees.feature.astype(int)), roots(trees)[1:]
    )
    draws = {frozenset(features.tolist()) - {-1} for features in used}
    assert {len(draw) for draw in draws} == {2}
    assert len(draws) > 10


def test_one_seed_gives_the_same_distinct_trees_on_one_thread_and_two():
    one, two = (grow(ROWS, trees=25, sample_size=256, seed=3, threads=n) for n in (1, 2))
    np.testing.assert_equal(one.to_arrays(), two.to_arrays())
    other = grow(ROWS, trees=25, sample_size=256, seed=4)
    assert len({*one.threshold[roots(one)], *other.threshold[roots(other)]}) == 50


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_rows_give_finite_paths(count):
    trees = grow(ROWS[:count], trees=10, sample_size=256, seed=0)
    assert (trees.total(ROWS) == 10 * (count - 1)).all()


def test_no_rows_is_an_error_that_says_so():
    with pytest.raises(ValueError, match=r"shape \(0, 6\)"):
        grow(ROWS[:0], trees=10, sample_size=256, seed=0)


def test_a_large_sample_takes_memory_for_the_nodes_it_has_not_those_it_could_have():
    rows = np.random.default_rng(0).normal(size=(200_000, 2)).astype(np.float32)
    grow(ROWS, trees=1, sample_size=2, seed=0)
    tracemalloc.start()
    try:
        trees = grow(rows, trees=20, sample_size=len(rows), seed=0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert trees.height.max() == 18
    assert peak < 40e6
