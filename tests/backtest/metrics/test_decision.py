"""Intervals, rates, weeks, segments and features. Money has a file of its own."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from tests.backtest.history import traffic
from tests.backtest.metrics.by_hand import measured
from worker.backtest.metrics.decision import decision_figures
from worker.backtest.metrics.weeks import weeks
from worker.backtest.money_terms import MoneyTerms
from worker.times import DAY, WEEK

MONDAY = 4 * DAY


def decide(folder, **columns):
    folder.mkdir(exist_ok=True)
    return decision_figures(measured(folder, **columns, threshold=3), MoneyTerms(1), 3, DAY)


@pytest.mark.parametrize("unit", ["card", "day"])
def test_an_interval_is_as_wide_as_its_cards_or_days_warrant_however_many_their_events(
    tmp_path, unit
):
    # Of 100 units with 20 frauds each, half are caught whole: ±1.96 × √(¼ / 100) is ±0.098.
    owner = np.repeat(np.arange(1, 101), 20)
    where = {"card_key": owner} if unit == "card" else {"time": owner * DAY}
    within = decide(tmp_path, label=np.ones(2000), flagged=owner % 2, **where)["intervals"]
    assert within["resampled_by"] == unit
    assert within["recall"] == pytest.approx([0.402, 0.598], abs=0.025)


def test_the_interval_of_average_precision_matches_its_spread_over_fresh_histories(tmp_path):
    def history(seed):
        rng = np.random.default_rng(seed)
        label = np.repeat(rng.random(2000) < 0.05, 3)
        risk = np.repeat(rng.exponential(0.5, 2000), 3) + label
        return {"label": label, "risk": risk, "card_key": np.repeat(np.arange(1, 2001), 3)}

    def average_precision(label, risk, card_key):
        ranked = label[::3][np.argsort(-risk[::3])]
        return (ranked.cumsum() / np.arange(1, 2001))[ranked].mean()

    spread = np.std([average_precision(**history(seed)) for seed in range(200)])
    low, high = decide(tmp_path, **history(0))["intervals"]["average_precision"]
    assert low < average_precision(**history(0)) < high
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.3)


def test_frauds_on_a_few_cards_give_no_interval(tmp_path):
    found = decide(tmp_path, label=np.ones(90), card_key=np.arange(90) % 9 + 1, amount=1)
    assert (found["intervals"], found["money"]["net_interval"]) == (None, None)


def test_rates_go_down_until_one_analyst_could_cope(tmp_path):
    risk = np.repeat([4.1, 5.5, 6.5], [300, 30, 3])
    found = decide(tmp_path, risk=risk, time=np.linspace(0, DAY, 333))
    lowest = [(row["rate"], row["cases_per_day"]) for row in found["rates"][:5]]
    assert lowest == [(1e-6, 3), (1e-5, 33), (2e-5, 33), (5e-5, 33), (1e-4, 333)]


def test_a_week_is_overshot_only_well_beyond_its_budget_and_beyond_chance(tmp_path):
    sizes, false_alerts = [1000, 1000, 1000, 100], [10, 19, 21, 3]
    flagged = np.concatenate([np.arange(n) < k for n, k in zip(sizes, false_alerts, strict=True)])
    label = np.zeros(3100)
    flagged[900:1000] = label[900:1000] = 1
    time = MONDAY + np.repeat([0, WEEK, 3 * WEEK - 1, 3 * WEEK], sizes)
    found = weeks(measured(tmp_path, time=time, flagged=flagged, label=label, threshold=2))
    assert [(it["start"], it["not_fraud"], it["budget"], it["overshot"]) for it in found] == [
        ("1970-01-05", 10, 9, False),
        ("1970-01-12", 19, 10, False),
        ("1970-01-19", 21, 10, True),
        ("1970-01-26", 3, 1, False),
    ]


def test_a_weeks_budget_follows_the_threshold(tmp_path):
    threshold = np.repeat([1, 2], 100)
    (week,) = weeks(measured(tmp_path, threshold=threshold))
    assert week["budget"] == 11


def test_segments_agree_with_the_scores_and_add_up_to_the_whole(plain):
    metrics = plain.metrics
    rows = plain.scores.hstack(traffic()["label", "channel"]).drop_nulls("risk")
    assert metrics["segments"].keys() >= {"channel", "category", "amount"}
    for segment in metrics["segments"]["channel"]:
        own = rows.filter(channel=segment["value"])
        assert (segment["events"], segment["alerts"]) == (len(own), own["flagged"].sum())
        assert segment["recall"] == own.filter(label=1)["flagged"].mean()
    whole = [*map(metrics.get, ("events", "alerts", "frauds")), metrics["money"]["prevented"]]
    for listed in metrics["segments"].values():
        sums = pl.DataFrame(listed)["events", "alerts", "frauds", "prevented"].sum().row(0)
        assert sums == pytest.approx(whole, abs=0.1)


def test_features_and_cases_agree_with_the_alerts(plain):
    frauds = set(traffic().filter(label=1)["id"])
    codes = [(it["event"]["id"], {one["code"] for one in it["reasons"]}) for it in plain.alerts]
    named = Counter(code for _, listed in codes for code in listed - {"combination"})
    features = plain.metrics["features"]
    assert {it["name"]: it["alerts"] for it in features} == named
    best = features[0]
    assert best["frauds"] == sum(best["name"] in own and at in frauds for at, own in codes) > 0
    cases = pl.read_csv(plain.folder / "cases.csv", schema_overrides={"case_id": pl.String})
    assert dict(cases["case_id", "alerts"].rows()) == Counter(it["case_id"] for it in plain.alerts)
    assert cases["frauds"].sum() == plain.metrics["frauds_caught"]
