import json
import time
from datetime import UTC, datetime

import polars as pl
import pytest

from tests.stream.rig import anonymous, until
from tests.stream.traffic import FLAG_ALL, changed, traffic, trained_model
from worker.stream.monitoring.status import OUTCOMES
from worker.tools.send import send_file

CARD_NUMBER = "4111111111111111"


def test_every_record_of_a_first_backlog_has_one_outcome_and_warm_up_is_short(make_rig):
    rig = make_rig(3)
    records = traffic(30_000)
    rig.send([*records, *records[-5:], (b"a", None), (b"b", b"{")])
    counts = rig.run()
    assert counts["records"] == 30_007 == sum(counts[outcome] for outcome in OUTCOMES)
    assert (counts["repeated"], counts["skipped"], counts["rejected"]) == (5, 1, 1)
    assert 0 < counts["warm_up"] <= 1500
    assert counts["flagged"] == len(rig.alerts()) > 0
    assert all(
        it.key().decode() == json.loads(it.value())["event"]["card"]
        for it in rig.read(rig.alerts_topic)
    )


def test_bad_records_are_dead_lettered_by_position_and_their_neighbours_scored(rig):
    rig.pin(trained_model())
    good = traffic(2000)
    cut_off = f'{{"card": "{CARD_NUMBER}", "amo'.encode()
    bad = [(CARD_NUMBER, cut_off), (b"k", b'{"card": "\xff\xfe", "amount": 1}')]
    rig.send([good[0], bad[0], good[1], (b"k", None), bad[1], good[2]], headers={"a": CARD_NUMBER})
    counts = rig.run()
    assert (counts["scored"], counts["skipped"], counts["rejected"]) == (3, 1, 2)
    assert [letter["source"]["offset"] for letter in rig.dead_letters()] == [1, 4]
    for letter in rig.read(rig.dead_letter_topic):
        assert (letter.key(), letter.headers()) == (None, None)
        assert b"4111" not in letter.value()


def test_after_a_restart_the_first_event_is_scored_and_nothing_is_replayed(rig):
    records = traffic(4000)
    rig.send(records[:3000])
    rig.run()
    rig.send(records[3000:])
    counts = rig.run()
    assert (counts["scored"], counts["warm_up"], counts["replayed"]) == (1000, 0, 0)


def test_stopping_or_rebalancing_before_any_record_is_clean(make_rig, logs):
    rig = make_rig(2)
    first = rig.thread().await_ready()
    second = rig.thread()
    until(lambda: logs("partitions_revoked"))
    assert second.stop()["records"] == first.stop()["records"] == 0


def test_a_producer_queue_of_ten_delivers_a_thousand_alerts(rig):
    rig.pin(trained_model())
    rig.send(traffic(2000)[:1000])
    rig.run(FLAG_ALL | {"kafka.client.queue.buffering.max.messages": 10})
    assert len(rig.alerts()) == 1000


@pytest.mark.parametrize(("start", "records"), [("latest", 0), ("a time", 100)])
def test_a_new_group_starts_where_it_is_told_and_keeps_that_place(rig, start, records):
    now_ms = int(time.time() * 1000)
    rig.send(traffic(2000)[:200], timestamp=now_ms - 60_000)
    rig.send(traffic(2000)[200:300], timestamp=now_ms)
    start = datetime.fromtimestamp(now_ms / 1000 - 30, UTC) if start == "a time" else start
    assert rig.run({"kafka.start_from": start})["records"] == records
    rig.send(traffic(2000)[300:310])
    assert rig.run({"kafka.start_from": "latest"})["records"] == 10


def test_a_pin_is_followed_while_running_and_stops_refits(rig):
    rig.send(traffic(30_000)[:3000])
    worker = rig.thread()
    rig.drain()
    rig.pin(trained_model())
    until(lambda: worker.status.pinned)
    refits = worker.status.refits
    rig.send(traffic(30_000)[3000:15_000])
    rig.drain()
    assert (worker.status.model.name, worker.status.refits) == (trained_model().name, refits)
    rig.models.unpin()
    until(lambda: not worker.status.pinned)
    rig.send(traffic(30_000)[15_000:])
    until(lambda: worker.status.refits > refits)


@pytest.mark.parametrize("topic", ["input_topic", "alerts_topic", "dead_letter_topic"])
def test_a_missing_topic_is_named(rig, topic):
    assert "no topic misspelt" in rig.thread({f"kafka.{topic}": "misspelt"}).await_failure()


def test_a_changed_card_secret_stops_the_worker(rig):
    rig.thread({"input.card_secret": "a" * 32}).await_ready().stop()
    line = rig.thread({"input.card_secret": "b" * 32}).await_failure()
    assert "fraud-worker reset" in line
    assert "bbb" not in line


def test_an_alerts_topic_that_refuses_the_alert_stops_the_worker_without_committing(rig, kafka):
    rig.pin(trained_model())
    rig.send(traffic(2000)[:1])
    tiny = kafka.create_topic(f"{rig.name}-tiny", max_message_bytes=100)
    assert "too large" in rig.thread(FLAG_ALL | {"kafka.alerts_topic": tiny}).await_failure()
    assert rig.committed() == [0]


def test_real_payments_through_kafka_and_redis(make_rig, shared):
    data, config = shared / "data/ulb.parquet", shared / "data/ulb.toml"
    rig = make_rig(config=config)
    send_file(data, rig.settings)
    counts = rig.run()
    assert counts["records"] == 284_807 == counts["scored"] + counts["warm_up"]
    flagged = [alert["source"]["offset"] for alert in rig.alerts()]
    assert 0.001 <= len(flagged) / counts["records"] <= 0.003
    assert pl.read_parquet(data)[rig.settings.input.label].gather(flagged).sum() >= 90

    overrides = {"redis.snapshot_every": 0.5, "kafka.client.session.timeout.ms": 6000}
    broken = make_rig(1, overrides | {"kafka.input_topic": rig.input}, config=config)
    broken.pin(rig.models.load_serving(rig.models.catalog()))
    victim = broken.start(overrides={"kafka.client.group.instance.id": "only"})
    until(lambda: broken.committed()[0] > 100_000)
    victim.kill()
    assert broken.committed()[0] < 284_807
    assert broken.run({"kafka.client.group.instance.id": "only"})["records"] > 0
    assert anonymous(broken.alerts()) == broken.expected_alerts()


def test_pinning_an_older_model_rolls_every_worker_back_and_keeps_card_history(make_rig):
    rig, records = make_rig(2), traffic(30_000)
    old = trained_model()
    rig.pin(old)
    workers = [rig.thread(), rig.thread()]
    until(lambda: all(len(it.status.lag) == 1 for it in workers), "a partition for each")
    rig.pin(trained_model(1))
    until(lambda: all(it.status.model.name != old.name for it in workers))
    rig.send(records[:10_000])
    rig.drain()
    rig.models.pin(old.name)
    until(lambda: all(it.status.model.name == old.name for it in workers), "the rollback", 15)
    rig.send(
        [
            changed(record, id=f"big_{n}", amount=9e6)
            for n, record in enumerate(records[9990:10_000])
        ]
    )
    rig.drain()
    after = [alert for alert in rig.alerts() if alert["event"]["id"].startswith("big_")]
    assert {alert["model"] for alert in after} == {old.name}
    assert all("amount_vs_card" in alert["features"] for alert in after)
    assert sum(it.stop()["replayed"] for it in workers) == 0
