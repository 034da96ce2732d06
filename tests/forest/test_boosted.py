import lightgbm
import numpy as np
import pytest

from worker.forest.boosted import from_lightgbm

SETTINGS = {
    "objective": "binary",
    "max_depth": 6,
    "num_leaves": 24,
    "num_threads": 1,
    "verbose": -1,
}


@pytest.fixture(scope="module")
def rows():
    rows = np.random.default_rng(0).normal(size=(3000, 6)).astype(np.float32)
    rows[:, 1] = rows[:, 1].round()
    rows[:, 2] = np.exp(8 * rows[:, 2])
    rows[:, 5] = 7
    return rows


def train(rows, rounds=100, categorical="auto", **settings):
    noise = np.random.default_rng(1).normal(size=len(rows))
    labels = rows[:, 0] + (rows[:, 1] == 0) + (rows[:, 2] > 3) + noise > 1.5
    data = lightgbm.Dataset(rows, labels, categorical_feature=categorical)
    return lightgbm.train(SETTINGS | settings, data, rounds)


@pytest.fixture(scope="module")
def booster(rows):
    return train(rows)


@pytest.mark.parametrize("count", [1, 7, 3000])
def test_totals_equal_lightgbms_raw_output(booster, rows, count):
    trees = from_lightgbm(booster.model_to_string())
    assert len(trees) == 100
    expected = booster.predict(rows[:count], raw_score=True, num_threads=1)
    np.testing.assert_array_equal(trees.total(rows[:count]), expected)


@pytest.mark.parametrize("towards", [-np.inf, None, np.inf])
def test_values_at_and_next_to_a_split_go_lightgbms_way(booster, rows, towards):
    trees = from_lightgbm(booster.model_to_string())
    splits = np.isfinite(trees.threshold)
    values = trees.threshold[splits]
    probes = rows[: len(values)].copy()
    probes[np.arange(len(values)), trees.feature[splits]] = (
        values if towards is None else np.nextafter(values, towards)
    )
    expected = booster.predict(probes, raw_score=True, num_threads=1)
    np.testing.assert_array_equal(trees.total(probes), expected)


def test_a_model_of_a_single_leaf_scores_its_constant(rows):
    booster = train(rows, min_data_in_leaf=len(rows))
    trees = from_lightgbm(booster.model_to_string())
    assert trees.size.tolist() == [1]
    np.testing.assert_array_equal(trees.total(rows), booster.predict(rows, raw_score=True))
    assert not trees.contributions(rows).any()


def test_contributions_add_up_to_the_total_and_skip_unused_inputs(booster, rows):
    trees = from_lightgbm(booster.model_to_string())
    roots = trees.value[trees.size.cumsum() - trees.size].sum()
    moves = trees.contributions(rows)
    np.testing.assert_allclose(roots + moves.sum(axis=1), trees.total(rows), atol=1e-9)
    assert np.abs(moves).mean(axis=0).argmax() == 0
    assert not moves[:, 5].any()


@pytest.mark.parametrize(
    "settings",
    [
        {"categorical": [1]},
        {"zero_as_missing": True},
        {"linear_tree": True},
        {"objective": "multiclass", "num_class": 2},
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5},
    ],
)
def test_a_model_that_would_score_differently_is_refused(rows, settings):
    rows = np.column_stack([rows[:, 0], np.abs(rows[:, 1]), rows[:, 3]])
    with pytest.raises(ValueError, match="exported"):
        from_lightgbm(train(rows, rounds=3, **settings).model_to_string())
