"""Memory over a long run. The topic is fed in rounds, and emptied after each."""

from collections.abc import Iterator
from itertools import islice

from confluent_kafka import TopicPartition

from benchmarks.live.bench import Bench, records_of, simulate
from worker.demo.simulator import EVENTS_PER_CARD_DAY

HEADER = ["Events", "Simulated days", "Worker MB", "Worker's peak MB", "Redis MB", "Redis keys"]
_CARDS = 100_000
_PARTITIONS = 12
_ROUNDS = 20


def soak(bench: Bench, events: int) -> Iterator[list[str]]:
    """Default settings, 100,000 cards on 12 partitions."""
    simulator = simulate(events, _CARDS)
    records, size, admin = records_of(simulator), events // _ROUNDS, bench.kafka.admin()
    topic = bench.kafka.create_topic("soak", _PARTITIONS, segment_bytes=32 << 20)
    with bench.rig(_PARTITIONS, {"kafka.input_topic": topic}) as rig:
        worker = bench.ours(rig)
        for done in range(size, size * _ROUNDS + 1, size):
            rig.send(islice(records, size))
            rig.drain(900)
            ends = [TopicPartition(topic, *place) for place in enumerate(rig.ends())]
            for deletion in admin.delete_records(ends).values():
                deletion.result(30)
            sizes_mb = (
                worker.memory_mb("VmRSS"),
                worker.memory_mb(),
                rig.redis.info("memory")["used_memory"] / 1e6,
            )
            days = done / _CARDS / EVENTS_PER_CARD_DAY
            yield [f"{it:,.0f}" for it in (done, days, *sizes_mb, rig.redis.dbsize())]
        counts = worker.stop()
    assert counts["scored"] + counts["warm_up"] == size * _ROUNDS, counts
