import numpy as np
import pytest
from sklearn import metrics as reference

from tests.backtest.history import backtest, traffic
from tests.backtest.metrics.by_hand import measured
from worker.backtest.sources.span import ScoreFrom
from worker.times import DAY


def measure(folder, **columns):
    return measured(folder, **columns).figures()


def scored(result, first_row=0):
    return result.scores.hstack(traffic()["label", "amount"])[first_row:].drop_nulls("risk")


def test_the_metrics_agree_with_scikit_learn(plain):
    rows, metrics = scored(plain), plain.metrics
    expected = {
        "average_precision": reference.average_precision_score(rows["label"], rows["risk"]),
        "roc_auc": reference.roc_auc_score(rows["label"], rows["risk"]),
        "precision": reference.precision_score(rows["label"], rows["flagged"]),
        "recall": reference.recall_score(rows["label"], rows["flagged"]),
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert metrics["baselines"]["largest_amount"]["average_precision"] == pytest.approx(
        reference.average_precision_score(rows["label"], rows["amount"])
    )
    assert metrics["baselines"]["random"]["precision"] == pytest.approx(rows["label"].mean())


def test_the_outputs_agree_with_each_other(plain):
    flagged, metrics = plain.scores.filter("flagged"), plain.metrics
    assert [alert["event"]["id"] for alert in plain.alerts] == flagged["id"].to_list()
    assert metrics["alerts"] == len(flagged) > 0
    assert metrics["cases"]["count"] == len({alert["case_id"] for alert in plain.alerts})
    assert metrics["records"]["warm_up"] == plain.scores["risk"].null_count() > 0
    (in_force,) = (row for row in metrics["rates"] if row["in_force"])
    assert (in_force["rate"], in_force["alerts"]) == (0.002, len(flagged))


def test_events_before_score_from_are_learned_from_but_not_measured(tmp_path, plain):
    result = backtest(tmp_path, traffic(), score_from=ScoreFrom.parse("2025-01-09"))
    rows = scored(result, traffic()["time"].search_sorted("2025-01-09"))
    assert result.scores.equals(plain.scores)
    assert result.metrics["events"] == len(rows) < plain.metrics["events"]
    assert result.metrics["average_precision"] == pytest.approx(
        reference.average_precision_score(rows["label"], rows["risk"])
    )


def test_without_labels_there_are_volumes_and_no_accuracy(tmp_path, plain):
    metrics = backtest(tmp_path, traffic().drop("label")).metrics
    assert metrics["alerts_per_day"] == plain.metrics["alerts_per_day"]
    unknown = ("frauds", "precision", "recall", "roc_auc", "precision_at_k", "baselines")
    assert [metrics[name] for name in unknown] == [None] * len(unknown)


def test_rows_without_a_time_give_no_figures_per_day(tmp_path):
    metrics = backtest(tmp_path, traffic()["amount", "label"]).metrics
    assert (metrics["dated"], metrics["alerts_per_day"]) == (False, None)


def test_value_is_never_added_across_currencies(tmp_path):
    figures = measure(
        tmp_path,
        label=[1, 1, 1, 1, 0],
        amount=[30, 10, -500, 1_000_000, 99],
        currency=[1, 1, 1, 2, 1],
        flagged=[True, False, False, False, True],
    )
    assert figures["fraud_value_caught"] == (0.75 * 3 + 0 * 1) / 4
    assert figures["false_alerts_per_fraud"] == 1


def test_time_to_first_alert_runs_from_a_cards_first_fraud_to_its_first_caught_one(tmp_path):
    figures = measure(
        tmp_path,
        time=[0, 100, 200, 700, 800, 900],
        card_key=[1, 1, 2, 1, 3, 1],
        label=[0, 1, 1, 1, 1, 1],
        flagged=[True, False, True, True, False, True],
    )
    assert figures["time_to_first_alert"] == {
        "cards_with_fraud": 3,
        "cards_caught": 2,
        "caught_at_first_fraud": 1,
        "median_s": 300,
        "p90_s": 540,
    }


@pytest.mark.parametrize(("genuine", "precision"), [(10, 1), (9, 0.5), (0, 0.5)])
def test_an_alert_without_a_label_is_false_only_if_a_tenth_of_the_labels_say_fraud(
    tmp_path, genuine, precision
):
    label, flagged = [1, np.nan, *[0] * genuine], [True, True, *[False] * genuine]
    figures = measure(tmp_path, label=label, flagged=flagged)
    assert (figures["alerts"], figures["precision"]) == (2, precision)


def test_one_event_dated_decades_ahead_adds_a_week_at_most(tmp_path):
    assert measure(tmp_path, time=[0, DAY, 3 * DAY, 30_000 * DAY])["days"] == 3 + 7
