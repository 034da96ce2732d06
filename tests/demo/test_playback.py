import numpy as np
import polars as pl

from worker.demo.playback import Chargebacks
from worker.demo.simulator import Traffic
from worker.times import DAY


def traffic(*events):
    ids, days, attacks, approved = zip(*events, strict=True)
    frame = pl.DataFrame({"id": ids, "approved": approved})
    return Traffic(frame, np.array(days, float) * DAY, np.array(attacks))


def test_each_approved_fraud_is_charged_back_once_after_a_week():
    chargebacks = Chargebacks()
    steps = [
        traffic(("paid", 1, 0, True), ("declined", 1, 0, False), ("genuine", 1, -1, True)),
        traffic(("later", 7.9, 1, True)),
        traffic(("a", 8.5, -1, True)),
        traffic(("b", 30, -1, True)),
    ]
    sent = [list(chargebacks.due_after(step)) for step in steps]
    assert [[label.id for label in labels] for labels in sent] == [[], [], ["paid"], ["later"]]
    (label,) = sent[2]
    assert (label.fraud, label.source, label.known_at.timestamp()) == (True, "chargeback", 8 * DAY)
