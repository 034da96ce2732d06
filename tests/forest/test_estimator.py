import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import ensemble
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.paper import PAPER_AUC
from worker import IsolationForest
from worker.forest.grow import expected_path

ROWS = np.random.default_rng(0).standard_t(4, size=(2000, 3))
COLUMNS = dict(zip("abc", ROWS.T, strict=True))
LARGE = np.random.default_rng(1).normal(size=(60_000, 20))
"""Too large to be checked whole, or to be sampled whole."""
LAYOUTS = {
    "array": np.asarray,
    "fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    "big-endian": lambda rows: rows.astype(">f8"),
    "pandas": lambda rows: pd.concat([pd.Series(column) for column in rows.T], axis=1),
    "polars": lambda rows: pl.DataFrame([column.copy() for column in rows.T]),
}


def fit(rows=ROWS, **params):
    return IsolationForest(**{"random_state": 0} | params).fit(rows)


@pytest.fixture(scope="module")
def forest():
    return fit()


@pytest.mark.parametrize("name", PAPER_AUC)
def test_roc_auc_is_the_papers(shared, name):
    table = pl.read_parquet(shared / "data" / "paper" / f"{name}.parquet")
    table = table.sample(min(len(table), 50_000), seed=0)
    rows, labels = table.drop("label").to_numpy(), table["label"].to_numpy()
    scores = [fit(rows, random_state=seed).anomaly_score(rows) for seed in range(10)]
    mean = np.mean([roc_auc_score(labels, score) for score in scores])
    assert mean == pytest.approx(PAPER_AUC[name], abs=0.03)


@pytest.mark.parametrize("params", [{}, {"max_samples": 0.5, "max_features": 2}])
def test_scores_are_as_close_to_scikit_learns_as_its_own_seeds_are(params):
    theirs = np.array(
        [
            ensemble.IsolationForest(random_state=seed, **params).fit(ROWS).score_samples(ROWS)
            for seed in range(4)
        ]
    )
    ours = np.array([fit(random_state=seed, **params).score_samples(ROWS) for seed in range(4)])
    own_gap = np.abs(theirs - np.roll(theirs, 1, axis=0)).mean()
    assert np.abs(ours - theirs).mean() < 1.5 * own_gap


def test_the_scores_are_one_measure_in_the_papers_and_scikit_learns_signs(forest):
    score = forest.anomaly_score(ROWS)
    np.testing.assert_allclose(score, 2 ** (-forest.path_length(ROWS) / expected_path(256)))
    np.testing.assert_array_equal(forest.score_samples(ROWS), -score)
    np.testing.assert_array_equal(forest.decision_function(ROWS), 0.5 - score)
    assert forest.predict([[0, 0, 0], [40, 40, 40]]).tolist() == [1, -1]


@pytest.mark.parametrize("share", [0.005, 0.1, 0.5])
def test_contamination_is_the_share_of_outliers(share):
    assert (
        IsolationForest(contamination=share, random_state=0).fit_predict(ROWS) == -1
    ).mean() == share


def test_the_most_extreme_row_eleven_times_is_flagged_every_time():
    rows = np.vstack([np.full((11, 3), 60), ROWS[11:]])
    flagged = fit(rows, contamination=0.005).predict(rows) == -1
    assert np.flatnonzero(flagged).tolist() == list(range(11))


@pytest.mark.parametrize("contamination", ["auto", 0.005, 0.5])
@pytest.mark.parametrize("copies", [3, 77, 500])
def test_copies_of_one_row_are_no_outliers(contamination, copies):
    rows = np.ones((copies, 3))
    assert (fit(rows, contamination=contamination).predict(rows) == 1).all()


def test_a_different_row_ranks_above_500_copies():
    rows = np.vstack([[1, 2, 1], np.ones((500, 3))])
    assert np.flatnonzero(fit(rows, contamination=0.005).predict(rows) == -1).tolist() == [0]


def test_amounts_far_past_the_training_range_are_outliers():
    amounts = np.random.default_rng(0).lognormal(3.5, 0.8, (2000, 1)).clip(max=500)
    assert fit(amounts, contamination=0.005).predict([[5000], [1e9], [1e39]]).tolist() == [-1] * 3


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
@pytest.mark.parametrize("far", [[], [0], [9e18]])
def test_sixty_values_near_1_7e9_stay_distinct(dtype, far):
    rows = np.array([*range(1_700_000_000, 1_700_000_060), *far], dtype)[:, None]
    assert len(set(fit(rows).score_samples(rows[:60]))) == 60


def test_a_row_scores_the_same_as_float32_and_float64():
    narrow = ROWS.astype(np.float32)
    wide = narrow.astype(np.float64)
    assert (
        len({fit(a).score_samples(b).tobytes() for a in (narrow, wide) for b in (narrow, wide)})
        == 1
    )


def test_threads_and_chunks_change_no_score(forest):
    many = np.tile(ROWS, (5, 1))
    for method in ("score_samples", "path_length"):
        expected = np.tile(getattr(forest, method)(ROWS), 5)
        np.testing.assert_array_equal(getattr(fit(n_jobs=2), method)(many), expected)


def test_a_warm_start_adds_the_trees_that_one_fit_would_grow(forest):
    grown = fit(n_estimators=40, warm_start=True).set_params(n_estimators=100).fit(ROWS)
    np.testing.assert_array_equal(grown.score_samples(ROWS), forest.score_samples(ROWS))
    with pytest.warns(UserWarning, match="n_estimators"):
        grown.fit(ROWS + 100)
    with pytest.raises(ValueError, match="at least the 100"):
        grown.set_params(n_estimators=99).fit(ROWS)
    np.testing.assert_array_equal(grown.score_samples(ROWS), forest.score_samples(ROWS))


@pytest.mark.parametrize(
    ("given", "size"), [("auto", 256), (50, 50), (0.25, 500), (1.0, 2000), (10**6, 2000)]
)
def test_max_samples_is_a_count_a_share_or_auto(given, size):
    assert fit(max_samples=given, n_estimators=2).max_samples_ == size


@pytest.mark.parametrize("source", [np.random.RandomState, np.random.default_rng, np.int64])
def test_numpys_sources_of_randomness_decide_the_trees(source):
    one, same, other = (fit(random_state=source(s)).score_samples(ROWS[:9]) for s in (1, 1, 2))
    assert one.tolist() == same.tolist() != other.tolist()


@pytest.mark.parametrize(
    "table",
    [
        ROWS.tolist(),
        np.asfortranarray(ROWS),
        ROWS.astype(">f8"),
        pd.DataFrame(ROWS),
        pd.DataFrame(COLUMNS).astype("Float64"),
        pl.DataFrame(COLUMNS),
    ],
    ids=["lists", "fortran", "big-endian", "pandas", "nullable", "polars"],
)
def test_every_kind_of_table_gives_the_same_scores(forest, table):
    np.testing.assert_array_equal(fit(table).score_samples(table), forest.score_samples(ROWS))


@pytest.mark.parametrize("frame", [pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS)])
def test_columns_are_matched_by_name(forest, frame):
    named = fit(frame)
    assert (named.n_features_in_, named.feature_names_in_.tolist()) == (3, ["a", "b", "c"])
    np.testing.assert_array_equal(
        named.score_samples(frame[["c", "a", "b"]]), forest.score_samples(ROWS)
    )
    with pytest.raises(ValueError, match=r"Missing: \['b'\]"):
        named.predict(frame[["a", "c"]])
    assert not hasattr(named.fit(ROWS), "feature_names_in_")


@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")]
)
@pytest.mark.parametrize("method", ["fit", "predict", "path_length"])
def test_a_value_that_is_not_finite_is_named_and_harms_nothing(forest, value, word, method):
    named = fit(pd.DataFrame(COLUMNS))
    bad = pd.DataFrame(np.tile(ROWS, (3, 1)), columns=list("abc"))
    bad.loc[5000, "b"] = value
    with pytest.raises(ValueError, match=f"{word}.* row 5000, column 'b'"):
        getattr(named, method)(bad)
    np.testing.assert_array_equal(named.score_samples(ROWS), forest.score_samples(ROWS))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_large_table_is_not_copied_whole_and_gives_the_same_forest(layout):
    table, expected = layout(LARGE), fit(LARGE, n_estimators=10).score_samples(LARGE)
    fit(table, n_estimators=10).score_samples(table)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        scores = fit(table, n_estimators=10).score_samples(table)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < LARGE.nbytes / 3
    np.testing.assert_array_equal(scores, expected)


@pytest.mark.parametrize("layout", ["array", "fortran", "pandas"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_value_in_a_large_table_is_named_or_has_no_effect(layout, value):
    params, refusals = {"n_estimators": 20, "n_jobs": 2}, 0
    clean = fit(LARGE, **params)
    for first in range(50_000, 50_012):
        bad = LARGE.copy()
        bad[first::300, 7] = value
        table, place = LAYOUTS[layout](bad), f"row {first}, column 7"
        try:
            scores = fit(table, **params).score_samples(LARGE[:2000])
        except ValueError as error:
            refusals += place in str(error) or pytest.fail(str(error))
        else:
            np.testing.assert_array_equal(scores, clean.score_samples(LARGE[:2000]))
        with pytest.raises(ValueError, match=place):
            clean.predict(table)
    assert 0 < refusals < 12


def test_with_contamination_every_value_is_checked_before_the_forest_changes():
    forest = fit(LARGE, n_estimators=1, contamination=0.01)
    before, bad = forest.decision_function(LARGE), LARGE + 1
    bad[-1, -1] = np.nan
    with pytest.raises(ValueError, match="row 59999, column 19"):
        forest.fit(bad)
    np.testing.assert_array_equal(forest.decision_function(LARGE), before)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([1, 2, 3], "Reshape"),
        (np.ones((2, 2, 3)), "shape"),
        (np.ones((2, 4)), "has 4 features"),
        ([[1, 2, 3], [1, 2]], "equal length"),
        ([[1, None, 3]], "missing value in row 0, column 1"),
        (np.ma.masked_equal([[1.0, -999, 3]], -999), "missing value in row 0, column 1"),
        (pd.DataFrame({"a": [1], "b": [pd.NA], "c": [3]}), "missing value in row 0, column 'b'"),
        (np.ones((2, 3), complex), "real numbers"),
        (pd.DataFrame({"a": [1], "b": [2], "c": ["tok_a"]}), "text"),
    ],
)
def test_a_wrong_table_gets_the_cause_and_no_quoted_value(forest, table, message):
    with pytest.raises(ValueError, match=message) as caught:
        forest.predict(table)
    assert "tok_a" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(("rows", "given"), [(0, "auto"), (1, "auto"), (2000, 0.0001), (2000, 1)])
def test_too_few_rows_for_a_tree_is_explained(rows, given):
    with pytest.raises(ValueError, match="at least 2 rows"):
        fit(ROWS[:rows], max_samples=given)


def test_two_rows_fit_and_no_rows_score():
    assert fit(ROWS[:2]).anomaly_score(ROWS[:3]).tolist() == [0.5] * 3
    assert fit().predict(ROWS[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "n_estimators": [0, 2.5, True],
        "max_samples": [0, 1.5, "all", None],
        "contamination": [0, 0.6, float("nan")],
        "max_features": [0, 4, 1.1],
        "bootstrap": ["no"],
        "n_jobs": [0, 1.0],
        "random_state": [-1, "0"],
        "warm_start": [None],
        "trees": [100],
    }.items(),
)
def test_a_wrong_parameter_is_named(name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            IsolationForest().set_params(**{name: value}).fit(ROWS)


def test_scoring_before_fit_says_to_fit():
    with pytest.raises(ValueError, match="Call fit"):
        IsolationForest().predict(ROWS)


def test_it_has_scikit_learns_parameters_and_defaults():
    assert IsolationForest().get_params() == ensemble.IsolationForest().get_params()


def test_it_can_be_cloned_pickled_piped_and_searched(forest):
    for copy in (clone(forest).fit(ROWS), pickle.loads(pickle.dumps(forest))):
        np.testing.assert_array_equal(copy.score_samples(ROWS), forest.score_samples(ROWS))
    pipeline = make_pipeline(StandardScaler(), clone(forest))
    search = GridSearchCV(
        pipeline, {"isolationforest__n_estimators": [1, 100]}, scoring="roc_auc", cv=2
    )
    search.fit(ROWS, np.where(np.abs(ROWS).max(axis=1) > 4, -1, 1))
    assert search.best_params_ == {"isolationforest__n_estimators": 100}


def test_it_works_without_scikit_learn():
    script = (
        "import sys; sys.modules['sklearn'] = None; from worker import IsolationForest;"
        "print(IsolationForest(random_state=0).fit_predict([[0], [1], [2], [1], [99]])[-1])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "-1\n"


def test_one_row_scores_as_it_does_in_a_batch_and_is_checked_too(forest):
    expected = forest.score_samples(ROWS[:5]).tolist()
    assert [forest.score_samples(ROWS[i : i + 1]).item() for i in range(5)] == expected
    with pytest.raises(ValueError, match="NaN"):
        forest.score_samples(np.array([[0, np.nan, 0]]))
