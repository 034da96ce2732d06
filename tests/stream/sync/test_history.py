import json

import polars as pl
import pytest
from confluent_kafka.admin import NewPartitions

from tests.stream.rig import until
from tests.stream.traffic import FLAG_ALL, changed, traffic, trained_model
from worker.stream import time_order
from worker.stream.sync.history import HistorySync

UNKEYED = {"kafka.check_keying": False}


def two_workers(rig):
    workers = [rig.thread().await_ready(), rig.thread()]
    until(lambda: all(it.status.ready and it.status.unsaved_since for it in workers))
    until(lambda: sum(len(it.status.unsaved_since) for it in workers) == rig.partitions)
    return workers


def rush(cards, first=0):
    """Records of new cards at one merchant, at one moment."""
    names = [f"rush{number}" for number in range(first, first + cards)]
    values = (
        changed(traffic(2000)[-1], id=it, card=it, merchant="shop", bin=None)[1] for it in names
    )
    return list(zip(names, values, strict=True))


def test_workers_count_each_others_cards_once_also_after_a_restart(make_rig):
    rig = make_rig(4, FLAG_ALL)
    workers = two_workers(rig)
    rig.send(rush(40))
    until(lambda: all(it.status.counts["records"] for it in workers))
    rig.drain()
    for worker in workers:
        worker.stop()
    for partition in (1, 2, 3):  # Their cards are rebuilt by a replay, which must count nothing.
        rig.redis.delete(f"{rig.name}:{{input:{rig.input}:{partition}}}:state")
    rig.send(rush(1, first=40))
    assert rig.run()["replayed"] > 20
    (last,) = (it for it in rig.alerts() if it["event"]["id"] == "rush40")
    assert last["features"]["merchant_cards"] == 41


def test_two_workers_that_have_not_heard_of_each_other_open_an_attack_once(make_rig, monkeypatch):
    monkeypatch.setattr(HistorySync, "_send", lambda _: None)
    rig = make_rig(2, FLAG_ALL)
    workers = two_workers(rig)
    rig.send(traffic(2000)[-400:])
    rig.send(rush(40))
    rig.drain()
    rushed = [it for it in rig.alerts() if it["event"]["merchant"] == "shop"]
    attack = [it for it in rushed if it["features"]["merchant_burst"] >= 1.5]
    assert {it["source"]["partition"] for it in attack} == {0, 1}
    assert len({it["case_id"] for it in attack}) == sum(it["opens_case"] for it in attack) == 1
    opened = sum(it["opens_case"] for it in rig.alerts())
    assert sum(it.stop()["cases"] for it in workers) == opened


@pytest.mark.parametrize("most_bytes", [time_order.MOST_HELD_BYTES, 12 << 20])
def test_a_backlog_is_scored_in_time_order(make_rig, monkeypatch, most_bytes):
    """The partitions are of very different sizes, so even fetching would not keep them in step."""
    monkeypatch.setattr(time_order, "MOST_HELD_BYTES", most_bytes)
    rig, records = make_rig(3, UNKEYED), traffic(30_000)
    rig.pin(trained_model())
    for at in range(0, len(records), 1000):
        for partition, share in enumerate((slice(0, 50), slice(50, 300), slice(300, 1000))):
            rig.send(records[at : at + 1000][share], partition=partition, timestamp=2**40 + at)
    times, score = [], time_order.Assignment.unread

    def watched(self, polled):
        times.append([json.loads(it.value())["time"] for it in polled.messages])
        return score(self, polled)

    monkeypatch.setattr(time_order.Assignment, "unread", watched)
    assert rig.run()["scored"] == len(records)
    order = pl.Series([time for batch in times for time in sorted(batch)]).arg_sort()
    assert (order.cast(int) - pl.int_range(len(order), eager=True)).abs().max() <= 1000


def test_cards_keep_their_history_when_partitions_are_added(make_rig, kafka):
    rig, records = make_rig(2, FLAG_ALL), traffic(2000, cards=100, attacks=0)
    two_workers(rig)
    rig.send(records[:1000])
    admin = kafka.admin()
    admin.create_partitions([NewPartitions(rig.input, 4)])[rig.input].result()
    rig.partitions = 4
    until(lambda: rig.partitions_seen() == 4)
    rig.send(records[1000:])
    rig.drain()
    alerts = sorted(rig.alerts(), key=lambda it: int(it["event"]["id"][3:]))
    assert sum(it["source"]["partition"] >= 2 for it in alerts) > 200
    purchases = {}
    for alert in alerts:
        event = alert["event"]
        key = event["card"], event["currency"]
        if event["amount"] > 0:
            assert alert["features"].get("card_purchases", 0) == purchases.get(key, 0)
            purchases[key] = purchases.get(key, 0) + event["approved"]
