import json

import polars as pl

from tests.stream.rig import until
from tests.stream.traffic import traffic, trained_model
from worker.demo.simulator import Simulator
from worker.store.deployment import label_shelf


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
    until(lambda: label_shelf(rig.redis, rig.settings).manifest().entries)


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
