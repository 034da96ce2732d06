"""Outputs that a topic refuses, and commits that keep failing."""

import json

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from tests.stream.rig import until
from tests.stream.traffic import FLAG_ALL, changed, traffic, trained_model
from worker.detection.alerting.alerts import Alert, Source
from worker.kafka.clients import group_consumer
from worker.kafka.outputs import Output
from worker.kafka.transactions import Outcome, Transactions
from worker.stream.trimming import alert_output


def published(rig, topic):
    return [json.loads(record.value()) for record in rig.read(topic)]


@pytest.mark.parametrize("limit", [2500, 700])
def test_every_alert_is_published_once_whatever_the_topic_takes(rig, kafka, limit):
    rig.pin(trained_model())
    records = traffic(2000)[:60]
    records[30] = changed(records[30], **dict.fromkeys(("id", "card", "merchant"), "m" * 500))
    rig.send(records)
    topic = kafka.create_topic(f"{rig.name}-limited", max_message_bytes=limit)
    assert rig.run(FLAG_ALL | {"kafka.alerts_topic": topic})["flagged"] == 60
    alerts = published(rig, topic)
    assert [alert["source"]["offset"] for alert in alerts] == list(range(60))
    assert alerts[30]["event"]["id"] == ("m" * 128 + "…" if limit > 700 else "…")
    if limit > 700:
        assert [at for at, alert in enumerate(alerts) if "trimmed" in alert] == [30]


def test_a_compacted_topic_gets_dead_letters_with_keys_that_keep_them_all(rig, kafka):
    rig.send([(None, b"{"), (None, b"["), traffic(2000)[0]])
    topic = kafka.create_topic(f"{rig.name}-compacted", cleanup_policy="compact")
    assert rig.run({"kafka.dead_letter_topic": topic})["rejected"] == 2
    assert [letter["source"]["offset"] for letter in published(rig, topic)] == [0, 1]
    assert len({record.key() for record in rig.read(topic)}) == 2


@pytest.fixture
def member(rig):
    consumer = group_consumer(rig.settings)
    consumer.subscribe([rig.input])
    until(lambda: consumer.poll(0.05) or consumer.assignment())
    yield consumer
    consumer.close()


def test_an_alert_of_over_a_megabyte_goes_without_its_features(rig, member):
    features = {f"{number}" + "\N{GRINNING FACE}" * 500: 1.0 for number in range(530)}
    alert = Alert(
        1, "a", "c", True, 1.0, 1.0, {"id": "large"}, [], features, None, Source("in", 0, 0)
    )
    outputs, offsets = [alert_output(alert, rig.alerts_topic)], [TopicPartition(rig.input, 0, 1)]
    transactions = Transactions(rig.settings, [rig.alerts_topic], lambda: False)
    for outcome in (Outcome.ABORTED, Outcome.COMMITTED):
        assert transactions.open()
        assert transactions.commit(outputs, offsets, member.consumer_group_metadata()) is outcome
    (found,) = published(rig, rig.alerts_topic)
    assert (found["event"], found["features"], found["trimmed"]) == ({"id": "large"}, {}, True)
    assert transactions.amended == {"trimmed": 1}


def test_an_abortable_error_at_commit_is_aborted_and_hinders_until_one_succeeds(
    rig, member, monkeypatch
):
    faults, aborts = [True], []

    class Failing(Producer):
        def commit_transaction(self, timeout_s):
            if faults:
                raise KafkaException(KafkaError(KafkaError.UNKNOWN, "odd", txn_requires_abort=True))
            super().commit_transaction(timeout_s)

        def abort_transaction(self, timeout_s):
            super().abort_transaction(timeout_s)
            aborts.append(True)

    monkeypatch.setattr("worker.kafka.transactions.Producer", Failing)
    transactions = Transactions(rig.settings, [rig.alerts_topic], lambda: False)

    def commit():
        member.poll(0.2)
        assert transactions.open()
        outputs, offsets = [Output(rig.alerts_topic, None, b"1")], [TopicPartition(rig.input, 0, 1)]
        return transactions.commit(outputs, offsets, member.consumer_group_metadata())

    assert (commit(), aborts, transactions.fault) == (Outcome.ABORTED, [True], None)
    until(lambda: commit() and transactions.fault)
    assert "odd" in transactions.fault
    faults.clear()
    assert (commit(), transactions.fault) == (Outcome.COMMITTED, None)
    assert published(rig, rig.alerts_topic) == [1]
