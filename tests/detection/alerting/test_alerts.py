import msgspec
import numpy as np
import pytest

from tests.detection.traffic import DAY, START, ordinary, planted, play
from worker.detection.explain import explain, look_up
from worker.detection.scoring.model import Model
from worker.events.mapping.hashing import key_of


@pytest.fixture(scope="module")
def played():
    usual = ordinary(days=3).with_columns(
        stamp=1.7e9 + np.random.default_rng(0).normal(size=12_000)
    )
    large = planted("large", START + 2.5 * DAY, card="c3", amount=9120.4, merchant="m88")
    return play(usual, large, alerts={"rate": 0.02})


def test_an_alert_has_the_published_format(played):
    alert = msgspec.json.decode(msgspec.json.encode(played.alerts["large0"]))
    assert list(alert) == [
        *("schema", "alert_id", "case_id", "opens_case", "risk", "anomaly_score"),
        *("event", "reasons", "features", "model", "source"),
    ]
    assert alert["event"] == {
        "id": "large0",
        "time": "2026-03-04T12:00:00Z",
        "card": "c3",
        "amount": 9120.4,
        "currency": "USD",
        "merchant": "m88",
        "approved": True,
    }
    assert alert["reasons"][0]["text"].startswith("9,120.40 USD is ")


def test_every_alert_has_its_own_id_and_one_to_three_different_reasons(played):
    alerts = played.alerts.values()
    assert len({alert.alert_id for alert in alerts}) == len(alerts) > 100
    for alert in alerts:
        assert 1 <= len({reason.text for reason in alert.reasons}) == len(alert.reasons) <= 3


def test_an_alerts_id_depends_on_the_deployments_name(played):
    large = planted("large", START + 2.5 * DAY, amount=9120.4)
    ids = [
        play(large, pinned=played.detector.model, name=name).alerts["large0"].alert_id
        for name in ("fraud-worker", "shadow")
    ]
    assert played.alerts["large0"].alert_id == ids[0] != ids[1]


def test_an_alerts_own_features_and_stored_model_give_exactly_its_scores_and_reasons(played):
    stored = {name: Model.from_arrays(model.to_arrays()) for name, model in played.models.items()}
    for alert in played.alerts.values():
        features = msgspec.json.decode(msgspec.json.encode(alert.features))
        assert stored[alert.model].name == alert.model
        explained = explain(stored[alert.model], features, alert.event)
        assert explained == (alert.risk, alert.anomaly_score, alert.reasons)


def test_a_recent_event_says_why_it_was_not_flagged(played):
    state = played.detector.partitions[0]
    calm = played.scores.filter(flagged=False)["id"][-1]
    assert "was below the threshold of 1.70" in look_up(state, key_of(calm)).outcome
    assert "warm-up" in look_up(state, key_of("e0")).outcome
    assert look_up(state, key_of("never sent")) is None
