import json
import time
import uuid
from contextlib import suppress
from datetime import datetime

import polars as pl
from confluent_kafka import KafkaException
from confluent_kafka.admin import NewPartitions

from tests.stream.rig import until
from tests.stream.traffic import FLAG_ALL, traffic, trained_model
from worker.demo.simulator import Simulator
from worker.detection.detector import Detector
from worker.events.card_names import CardNames
from worker.settings import Settings
from worker.store.coordination import label_blobs
from worker.stream.feedback_format import LabelRecord
from worker.stream.monitoring.status import Status
from worker.stream.sync.feedback import Feedback
from worker.stream.sync.feedback_topic import FeedbackTopic
from worker.tools.send_feedback import send_labels


def test_a_feedback_topic_that_appears_later_is_read_and_every_line_counted(rig, kafka):
    rig.pin(trained_model())
    rig.send(traffic(2000))
    worker = rig.thread()
    rig.drain()
    kafka.create_topic(rig.feedback_topic, 2)
    verdict = {"id": "tx_1999", "fraud": True, "known_at": "2026-01-01T00:00:00Z"}
    verdicts = [
        verdict,
        verdict,
        verdict | {"fraud": False, "known_at": "2026-01-02T00:00:00"},
        {"id": "unknown", "fraud": True, "source": "chargeback", "card": "4111111111111111"},
        {"id": "tx_1"},
    ]
    lines = [*map(json.dumps, verdicts), b"\xff", None, "[" * 100_000]
    rig.send([(b"k", line) for line in lines], rig.feedback_topic)
    expected = {"joined": 1, "repeated": 1, "corrected": 1, "unmatched": 1, "malformed": 4}
    until(lambda: worker.status.feedback.total() >= 9)
    assert worker.status.feedback == expected | {"card_number_ignored": 1}
    until(lambda: label_blobs(rig.redis, rig.settings).manifest().entries)


def test_verdicts_bring_a_ranker_live_on_two_workers_and_survive_a_restart(
    make_rig, kafka, logs, tmp_path
):
    rig = make_rig(2)
    kafka.create_topic(rig.feedback_topic)
    (chunk,) = Simulator(cards=600, events=40_000, days=25, attacks=0)
    # Nothing about these frauds is unusual, so only labels can find them.
    fraud = pl.col("amount").is_between(30, 30.6)
    workers = [rig.thread().await_ready(), rig.thread().await_ready()]
    until(lambda: logs("partitions_revoked") and len(logs("partition_restored")) == 3)
    records = list(zip(chunk.keys(), chunk.values(), strict=True))
    rig.send(records[:30_000])
    rig.drain()
    chunk.frame[:30_000].filter(fraud).select(
        "id", fraud=True, source=pl.lit("chargeback"), known_at="time"
    ).write_csv(tmp_path / "v.csv")
    sent = rig.command("feedback", tmp_path / "v.csv")
    assert sent.returncode == 0, sent.stderr
    until(lambda: all(worker.status.model.ranker for worker in workers), "the ranker", 60)
    assert all(worker.status.feedback["joined"] for worker in workers)
    for worker in workers:
        worker.stop()

    admin = kafka.admin()
    admin.delete_topics([rig.feedback_topic])[rig.feedback_topic].result()
    rig.send(records[30_000:])
    restarted = rig.thread()
    rig.drain()
    until(lambda: restarted.status.refits)
    assert restarted.status.model.ranker


def frauds_seen(rig):
    """By event id, whether its card had a confirmed fraud."""
    return {it["event"]["id"]: "card_frauds" in it["features"] for it in rig.alerts()}


def purchase(event_id, day):
    event = {"id": event_id, "time": f"2020-01-{day:02}T12:00:00Z", "card": "c", "amount": 5}
    return b"c", json.dumps(event)


def test_labels_ahead_of_a_backlog_count_from_when_they_were_known(make_rig, kafka):
    rig = make_rig(overrides=FLAG_ALL)
    rig.pin(trained_model())
    kafka.create_topic(rig.feedback_topic)
    label = {"id": "day2", "fraud": True, "card": "c", "known_at": "2020-01-04T00:00:00Z"}
    rig.send([(b"k", json.dumps(label))], rig.feedback_topic)
    rig.send([purchase(f"day{day}", day) for day in (1, 2, 3, 4)])
    rig.run()
    assert frauds_seen(rig) == {"day1": False, "day2": False, "day3": False, "day4": True}


def test_a_verdict_sent_now_counts_for_old_events_sent_after_it_on_any_partition(make_rig, kafka):
    rig = make_rig(overrides=FLAG_ALL)
    rig.pin(trained_model())
    kafka.create_topic(rig.feedback_topic)
    rig.send([purchase("fraud", 1)])
    worker = rig.thread()
    rig.drain()
    admin = kafka.admin()
    admin.create_partitions([NewPartitions(rig.feedback_topic, 2)])[rig.feedback_topic].result()
    rig.send([(b"k", '{"id": "fraud", "fraud": true}')], rig.feedback_topic, partition=1)
    until(lambda: worker.status.feedback["joined"], "the verdict", 30)
    rig.send([purchase("after", 2)])
    rig.drain()
    worker.stop()

    rig.send([purchase("backlog", 3)])
    time.sleep(0.002)  # A record of the verdict's own millisecond counts as sent after it.
    rig.send(
        [(b"k", '{"id": "fraud", "fraud": false}'), (b"k", '{"id": "after", "fraud": true}')],
        rig.feedback_topic,
    )
    rig.send([purchase("last", 4)])
    rig.run()
    assert frauds_seen(rig) == {"fraud": False, "after": True, "backlog": False, "last": True}


def test_verdicts_are_read_soon_after_their_partitions_leader_has_left(cluster):
    name = f"verdicts-{uuid.uuid4().hex[:10]}"
    cluster.create_topic(name)
    settings = Settings(
        kafka={"bootstrap_servers": cluster.bootstrap_servers, "feedback_topic": name}
    )
    topic, heard = FeedbackTopic(settings), []

    def hears(count):
        with suppress(KafkaException):
            heard.extend(topic.read()[0])
        return len(heard) == count

    send_labels(settings, [LabelRecord("first", fraud=True)])
    until(lambda: hears(1))
    cluster.leader(name).stop()
    cluster.await_recovery()
    send_labels(settings, [LabelRecord("second", fraud=True)])
    until(lambda: hears(2), "the second verdict", 30)


def test_a_restart_reads_on_from_the_stored_book_unless_the_topic_is_another(rig, kafka):
    def start_after(*ids):
        send_labels(rig.settings, [LabelRecord(it, fraud=True) for it in ids])
        detector, status = Detector(rig.settings), Status(ready=True)
        feedback = Feedback(detector, label_blobs(rig.redis, rig.settings), rig.settings, status)
        feedback.update()
        feedback.share_now(time.monotonic() + 30)
        return dict(status.feedback), len(detector.labels)

    kafka.create_topic(rig.feedback_topic)
    assert start_after("a", "b") == ({"unmatched": 2}, 2)
    assert start_after("c") == ({"unmatched": 1}, 3)
    for ids, held in (("defg", 7), ("h", 8)):  # A longer topic, then a shorter one.
        kafka.create_topic(name := f"{rig.name}-{ids}")
        other = rig.settings.kafka.model_copy(update={"feedback_topic": name})
        rig.settings = rig.settings.model_copy(update={"kafka": other})
        assert start_after(*ids) == ({"unmatched": len(ids)}, held)


def test_labels_get_the_same_keys_a_column_at_a_time_as_one_by_one(make_rig, kafka):
    rig = make_rig(overrides={"input.card_secret": "a secret of enough bytes"})
    names = [
        "tok_a",
        " padded\t",
        "4111 1111 1111 1111",
        123456789012,
        7,
        10**30,
        "é",
        "",
        "x" * 999,
    ]
    records = [LabelRecord(it, True, card=it, merchant=it) for it in names]
    records.append(LabelRecord("dated", False, "chargeback", datetime.fromisoformat("2026-01-01")))
    kafka.create_topic(rig.feedback_topic)
    rig.send(
        [it.record() for it in records],
        rig.feedback_topic,
        timestamp=(now := int(1000 * time.time())),
    )
    topic, heard = FeedbackTopic(rig.settings), []
    until(lambda: heard.extend(topic.read().labels.tolist()) or len(heard) == len(records))
    cards = CardNames(rig.settings.input, may_number=False)
    assert [it[:6] for it in heard] == [it.label(cards, now / 1000)[:6] for it in records]
