from types import SimpleNamespace

import numpy as np
import pytest

from worker.backtest.report.charts import contour_chart
from worker.backtest.report.contour import ContourSampler

COLUMNS = ("a", "b", "follows_a")


def risk_of(rows, columns):
    return SimpleNamespace(risk=rows @ np.array([1.0, 0.5, 0.1]))


@pytest.fixture(scope="module")
def rows():
    a, b = np.random.default_rng(0).exponential(size=(2, 1000))
    return np.column_stack([a, b, 2 * a])


@pytest.fixture(scope="module")
def contour(rows):
    def take(chosen):
        return SimpleNamespace(matrix=lambda columns: rows[chosen])

    result = SimpleNamespace(
        model=SimpleNamespace(score_matrix=risk_of),
        events=SimpleNamespace(id=np.arange(len(rows), dtype=np.uint64)),
        flagged=risk_of(rows, COLUMNS).risk > 4,
        feature_rows=SimpleNamespace(take=take),
        columns=COLUMNS,
    )
    sampler = ContourSampler()
    sampler.record(SimpleNamespace(result=result, labels=np.zeros(len(rows))))
    return sampler.contour(result.model)


def test_two_features_vary_and_the_rest_stay_at_the_median_of_unflagged_events(rows, contour):
    assert (contour.x.name, contour.y.name) == ("a", "b")
    median = np.median(rows[risk_of(rows, COLUMNS).risk <= 4, 2])
    expected = contour.x.values() + 0.5 * contour.y.values()[:, None] + 0.1 * median
    assert contour.risk == pytest.approx(expected)


@pytest.mark.parametrize(("margin", "drawn"), [(-1, True), (1, False)])
def test_the_threshold_is_drawn_only_if_the_shading_reaches_it(contour, margin, drawn):
    traces = contour_chart(contour, contour.risk.max() + margin)["data"]
    assert ("Threshold" in [trace.get("name") for trace in traces]) == drawn
