import numpy as np
import polars as pl

from worker.demo.scorecard import Kind, Period, Scorecard
from worker.demo.simulator import Traffic

RANKERS = {"plain": False, "taught": True}


def scorecard_of(*chunks):
    scorecard = Scorecard(["testing", "takeover", "testing"])
    for attack in chunks:
        frame = pl.DataFrame({"id": range(len(attack))})
        scorecard.add_traffic(Traffic(frame, np.zeros(len(attack)), np.array(attack)))
    return scorecard


def alert(number, model="plain"):
    return {"event": {"id": f"tx_{number}", "time": f"time {number}"}, "model": model}


def test_an_attack_is_caught_only_by_an_alert_on_one_of_its_own_events():
    scorecard = scorecard_of([-1, 0, 0, 0], [-1, 1, 2, 2])
    scorecard.add_alerts([alert(0), alert(2), alert(3), alert(4)], RANKERS)
    assert scorecard.kinds() == [Kind("testing", 2, 1, 5, 2), Kind("takeover", 1, 0, 1, 0)]
    assert [scorecard.is_fraud(alert(number)) for number in (4, 5)] == [False, True]


def test_the_periods_part_at_the_first_alert_of_a_model_with_a_ranker():
    scorecard = scorecard_of([-1, 0, 0, 0], [-1, 1, 2, 2])
    scorecard.add_alerts([alert(0, model=None), alert(1)], RANKERS)
    assert scorecard.periods() == (Period(alerts=2, true_alerts=1, frauds=6), Period())
    scorecard.add_alerts([alert(7, "taught"), alert(5, "taught")], RANKERS)
    assert scorecard.periods() == (Period(2, 1, 3), Period(2, 2, 3))
    assert scorecard.ranker_time == "time 5"


def test_a_ranker_that_has_stepped_down_gets_neither_credit_nor_blame():
    scorecard = scorecard_of([-1, 0, 0, 0], [-1, 1, 2, 2])
    scorecard.add_alerts([alert(1, "taught"), alert(4), alert(5)], RANKERS)
    assert scorecard.periods() == (Period(2, 1, 3), Period(1, 1, 3))
