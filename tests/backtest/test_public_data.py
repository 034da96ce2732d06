from statistics import fmean

from tests.backtest.history import backtest
from worker.settings import load_settings


def test_real_card_fraud_is_ranked_well_without_labels(tmp_path, shared):
    runs = [
        backtest(
            tmp_path,
            shared / "data" / "ulb.parquet",
            settings=load_settings(shared / "data" / "ulb.toml", {"seed": seed}),
        ).metrics
        for seed in range(3)
    ]
    assert fmean(run["roc_auc"] for run in runs) >= 0.94
    assert fmean(run["average_precision"] for run in runs) >= 0.15
