"""Latency: from producing an event until a read_committed consumer has its alert."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from confluent_kafka import OFFSET_END, Producer, TopicPartition

from benchmarks.live.bench import Bench, Record, records_of, simulate
from benchmarks.live.table import Row, limit_row
from tests.servers import KafkaServer
from tests.servers.process import HOST
from tests.servers.relay import Relay
from tests.stream.rig import Rig
from worker.arrays import Floats
from worker.kafka.clients import producer_config

_ALERTS_A_SECOND = 20
_SETTLE_S = 2
_LINGER_S = 1.5
_ROUND_TRIP_MS = 20


def delays_ms(rig: Rig, records: list[Record], rate: int, *, labels: bool = False) -> Floats:
    """Send at a steady rate. The first two seconds, while clients connect, are left out.

    With `labels`, each alert is answered with a verdict.
    """
    producer = Producer(producer_config(rig.settings, log_level=0))
    producer.list_topics(rig.input, 30)
    reader = rig.consumer()
    reader.assign([TopicPartition(rig.alerts_topic, 0, OFFSET_END)])
    sent_at, arrivals, start = [], [], time.perf_counter()
    while (now := time.perf_counter()) < start + len(records) / rate + _LINGER_S:
        for key, value in records[len(sent_at) : int((now - start) * rate)]:
            producer.produce(rig.input, value, key)
            sent_at.append(now)
        producer.poll(0)
        if alert := reader.poll(0.002):
            arrivals.append((alert.value(), time.perf_counter()))
            if labels:
                verdict = {"id": json.loads(alert.value())["event"]["id"], "fraud": False}
                producer.produce(rig.feedback_topic, json.dumps(verdict))
    assert producer.flush(30) == 0
    reader.close()
    rows = {json.loads(value)["id"]: row for row, (_, value) in enumerate(records)}
    heard = [(rows[json.loads(alert)["event"]["id"]], at) for alert, at in arrivals]
    return np.array([at - sent_at[row] for row, at in heard if row >= _SETTLE_S * rate]) * 1000


def live_events(bench: Bench, rate: int) -> int:
    return int((_SETTLE_S + bench.live_s) * rate)


def latency(bench: Bench) -> Iterator[Row]:
    """Measure alert latency at two event rates.

    Both raise about 20 alerts a second, so that a short run has a 99th percentile. Snapshots come
    every 5 s, the cards are few enough for several refits to fall due, and labels keep coming.
    """
    for rate, cards in ((100, 60), (10_000, 5000)):
        yield _beside_copy(bench, rate, cards, "", lambda bare_ms: max(2 * bare_ms, 20))


def distant(bench: Bench) -> Iterator[Row]:
    """The same over a slow link to the broker, which the sender and the reader cross too."""
    relay = Relay(_ROUND_TRIP_MS / 2000)
    with KafkaServer(listeners={"FAR": "PLAINTEXT"}, quick_start=False) as far:
        far.stop()
        own = far.properties["listeners"].replace(far.addresses["FAR"], f"{HOST}:{relay.target}")
        far.properties["listeners"] = own
        far.properties["advertised.listeners"] = own.replace(
            f"{HOST}:{relay.target}", relay.address
        )
        relay.open()
        far.start()
        far.bootstrap_servers, link = relay.address, f" over a round trip of {_ROUND_TRIP_MS} ms"
        bench = replace(bench, kafka=far)
        yield _beside_copy(bench, 1000, 600, link, lambda bare_ms: bare_ms + _ROUND_TRIP_MS)
        relay.close()


def _beside_copy(
    bench: Bench, rate: int, cards: int, link: str, target_ms: Callable[[float], float]
) -> Row:
    history = 75 * cards
    records = records_of(simulate(history + live_events(bench, rate), cards))
    past, live = list(islice(records, history)), list(records)
    overrides = {"alerts.rate": _ALERTS_A_SECOND / rate, "redis.snapshot_every": 5}
    with bench.rig(1, overrides) as rig:
        bench.peer(rig, "copy_loop").await_assignment()
        bare = delays_ms(rig, live, rate)
        assert rig.processes[-1].stop()["records"] == len(live)
    with bench.rig(1, overrides) as rig:
        ours, notes, cpu_s = _our_delays(bench, rig, past, live, rate)
    (median, p99), (bare_median, bare_p99) = (np.percentile(it, [50, 99]) for it in (ours, bare))
    work = f"p99 to a committed alert at {rate:,}/s{link} (median {median:.0f} ms, {notes})"
    compared = f"copy loop {bare_p99:.0f} ms (median {bare_median:.0f})"
    row = limit_row(work, round(p99), round(target_ms(bare_p99)), "ms", compared)
    return row._replace(cpu=f"{cpu_s / len(live) * 1e6:.0f}")


def _our_delays(
    bench: Bench, rig: Rig, past: list[Record], live: list[Record], rate: int
) -> tuple[Floats, str, float]:
    bench.kafka.create_topic(rig.feedback_topic)
    rig.send(past)
    worker = bench.ours(rig)
    rig.drain(600)
    earlier_alerts = len(rig.alerts())
    before = [len(worker.events(name)) for name in ("model_serving", "partition_saved")]
    cpu_before_s = worker.cpu_s()
    delays = delays_ms(rig, live, rate, labels=True)
    cpu_s = worker.cpu_s() - cpu_before_s
    refits = len(worker.events("model_serving")) - before[0]
    snapshots = len(worker.events("partition_saved")) - before[1]
    assert rig.committed() == rig.ends(), "the worker fell behind"
    assert worker.stop()["flagged"] - earlier_alerts >= len(delays) > 0
    return delays, f"{len(delays)} alerts, {refits} refits, {snapshots} snapshots", cpu_s
