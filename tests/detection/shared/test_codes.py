import numpy as np
import polars as pl

from tests.detection.traffic import DAY, START, ordinary, play
from worker.backtest.label_delay import Feedback


def scored(spell):
    """Frauds look ordinary, but for a failed check. The last day brings a result never seen."""
    frame, rng = ordinary(days=7, per_day=3000), np.random.default_rng(0)
    fraud = pl.Series(rng.random(len(frame)) < 0.01)
    failed = fraud | pl.Series(rng.random(len(frame)) < 0.002)
    is_novel = (pl.col("time") > START + 6 * DAY) & pl.col("id").str.ends_with("0")
    result = pl.when(failed).then(1).when(is_novel).then(2).otherwise(0).replace_strict(spell)
    frame = frame.with_columns(result.alias("codes.cvv"), label=fraud.cast(int))
    settings = {"input": {"codes": {"cvv": "cvv"}}, "alerts": {"rate": 0.02}}
    played = play(frame, feedback=Feedback(chargeback_delay_s=3600), **settings)
    return played.scores.with_columns(novel=is_novel & ~failed).tail(3000)


def test_a_code_teaches_the_ranker_whatever_its_values_are_called():
    scores = scored({0: "M", 1: "N", 2: "U"})
    assert scores.filter(label=1)["flagged"].mean() > 0.9
    assert scores.filter("novel")["cvv_fraud_rate"].max() <= 1
    assert scores.filter("novel")["flagged"].mean() < 0.05
    assert scored({0: "z", 1: "match", 2: "7"})["risk"].equals(scores["risk"])
