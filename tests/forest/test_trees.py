import io
import os
import platform
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worker.forest.grow import grow
from worker.forest.trees import Trees

ROWS = np.random.default_rng(0).normal(size=(1000, 5)).astype(np.float32)


@pytest.fixture(scope="module")
def trees():
    return grow(ROWS, trees=30, sample_size=256, seed=0)


def follow(trees, row):
    """The total and the contributions, one node at a time."""
    total, moves, root = 0.0, np.zeros(len(row)), 0
    for size in trees.size.tolist():
        node = root
        while (child := root + int(trees.left[node])) != node:
            child += int(row[trees.feature[node]] > trees.threshold[node])
            moves[trees.feature[node]] += trees.value[child] - trees.value[node]
            node = child
        total += trees.value[node]
        root += size
    return total, moves


def on_splits(trees, count):
    splits = np.flatnonzero(np.isfinite(trees.threshold))[:count]
    rows = ROWS[:count].copy()
    rows[np.arange(count), trees.feature[splits]] = trees.threshold[splits]
    return rows


@settings(max_examples=40)
@given(
    count=st.integers(0, 300),
    inputs=st.integers(1, 40),
    sample_size=st.sampled_from([1, 2, 3, 16, 256, 1000]),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 2**32),
)
def test_kernels_agree_with_a_plain_walk(count, inputs, sample_size, dtype, seed):
    rows = np.random.default_rng(seed).normal(size=(1000, inputs)).round(1).astype(dtype)
    trees = grow(rows, trees=4, sample_size=sample_size, seed=seed)
    expected = [follow(trees, row) for row in rows[:count]]
    assert trees.total(rows[:count]).tolist() == [total for total, _ in expected]
    moves = np.reshape([moves for _, moves in expected], (count, inputs))
    np.testing.assert_allclose(trees.contributions(rows[:count]), moves, atol=1e-9)


@pytest.mark.parametrize("batch", [1, 19, 20, 25, 64, 127, 129, 512])
def test_a_rows_results_do_not_depend_on_its_batch(trees, batch):
    rows = on_splits(trees, 1000)
    for measure in (trees.total, trees.contributions):
        pieces = [measure(rows[begin : begin + batch]) for begin in range(0, len(rows), batch)]
        np.testing.assert_array_equal(np.concatenate(pieces), measure(rows))


def test_a_value_equal_to_a_split_goes_left_before_and_after_a_snapshot(trees):
    rows = on_splits(trees, 200)
    saved = io.BytesIO()
    np.savez(saved, allow_pickle=False, **trees.to_arrays())
    restored = Trees.from_arrays(dict(np.load(io.BytesIO(saved.getvalue()))))
    expected = [follow(trees, row)[0] for row in rows]
    assert trees.total(rows).tolist() == restored.total(rows).tolist() == expected


def test_infinite_inputs_follow_the_outermost_paths(trees):
    rows = np.where(ROWS[:200] > 0, np.inf, -np.inf).astype(np.float32)
    assert trees.total(rows).tolist() == [follow(trees, row)[0] for row in rows]


def test_thresholds_can_be_mapped_to_another_scale(trees):
    expected = trees.total(ROWS)
    scaled = replace(trees, threshold=trees.threshold * 4)
    np.testing.assert_array_equal(scaled.total(ROWS * 4), expected)


@pytest.mark.parametrize("feature", range(5))
def test_a_feature_planted_far_out_shortens_the_path_most(trees, feature):
    row = np.zeros((1, 5), np.float32)
    row[0, feature] = 50
    assert trees.contributions(row).argmin() == feature


def test_rows_that_the_kernels_would_misread_are_refused(trees):
    for measure in (trees.total, trees.contributions):
        with pytest.raises(ValueError, match="read 5 inputs"):
            measure(ROWS[:, :4])
        with pytest.raises(TypeError, match="float32 rows"):
            measure(ROWS.astype(np.float64))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 instruction set")
def test_a_processor_without_wide_vectors_gives_the_same_totals(trees, tmp_path):
    np.savez(tmp_path / "in.npz", rows=ROWS, **trees.to_arrays())
    script = (
        "import numpy as np; from worker.forest.lanes import LANES; assert LANES == 64;"
        "from worker.forest.trees import Trees; saved = dict(np.load('in.npz'));"
        "np.save('out.npy', Trees.from_arrays(saved).total(saved['rows']))"
    )
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | generic, cwd=tmp_path, check=True
    )
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), trees.total(ROWS))
