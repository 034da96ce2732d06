import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from worker.backtest.metrics.ranking import Ranking

tied_scores = st.sampled_from([0.0, 0.5, 1.0]) | st.floats(-10, 10)


@given(st.lists(st.tuples(tied_scores, st.booleans()), min_size=2), st.integers(1, 5))
def test_ranking_metrics_agree_with_scikit_learn_in_any_number_of_parts(events, parts):
    scores, fraud = map(np.array, zip(*events, strict=True))
    assume(0 < fraud.sum() < len(fraud))
    ranking = Ranking(scores[fraud])
    for part in np.array_split(scores, parts):
        ranking.add(part)
    assert ranking.average_precision() == pytest.approx(average_precision_score(fraud, scores))
    assert ranking.roc_auc() == pytest.approx(roc_auc_score(fraud, scores))


def test_frauds_that_tie_at_the_cut_share_the_places_left():
    ranking = Ranking(np.array([2.0, 3.0, 1.0]))
    ranking.add(np.array([3.0, 2.0, 2.0, 2.0, 2.0, 1.0]))
    assert ranking.chances(2).tolist() == [0.25, 1, 0]


@pytest.mark.parametrize("frauds", [0, 3])
def test_one_class_alone_has_no_roc_auc(frauds):
    ranking = Ranking(np.ones(frauds))
    ranking.add(np.ones(3))
    assert ranking.roc_auc() is None
