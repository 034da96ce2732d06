"""The cost of starting, idling, restoring state and saving a snapshot."""

import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice

from benchmarks.live.backlogs import send_many_cards
from benchmarks.live.bench import Bench, CommitWatch, records_of, simulate
from benchmarks.live.delays import delays_ms, live_events
from benchmarks.live.table import Row, limit_row, rate_row
from tests.stream.rig import until

_HISTORY = 400_000
"""Enough to fill the default window and the recent events that a partition keeps."""
_PARTITIONS = 12
_PROBES_A_SECOND = 100
_FLAG_EVERYTHING = """
[[alerts.rules]]
name = "everything"
when = { amount = { above = -1e9 } }
"""


def help_page(_: Bench) -> Iterator[Row]:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "worker", "--help"], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    yield limit_row("`--help`, median of 5", sorted(times)[2], 0.3, "s")


def restart(bench: Bench) -> Iterator[Row]:
    history = min(_HISTORY, bench.events)
    records = records_of(simulate(history + 1))
    with bench.rig() as rig:
        rig.send(islice(records, history))
        bench.drain(rig)
        rig.send(records)
        watch, start = CommitWatch(rig), time.perf_counter()
        worker = bench.ours(rig)
        watch.await_end(worker)
        work = "A warm restart, from launch to the first committed event, group join included"
        yield limit_row(work, time.perf_counter() - start, 3, "s")
        time.sleep(1)
        cpu_before_s = worker.cpu_s()
        time.sleep(idle_s := bench.live_s / 2)
        share = (worker.cpu_s() - cpu_before_s) / idle_s
        assert worker.stop()["scored"] == 1
        yield limit_row("An idle worker", 100 * share, 2, "% of a core")


def snapshots(bench: Bench) -> Iterator[Row]:
    """Bound a snapshot's pause from outside: flag every event, and time the alerts."""
    with bench.rig(_PARTITIONS) as rig:
        cards = send_many_cards(rig, bench.events)
        yield rate_row(f"{cards:,} cards on {_PARTITIONS} partitions", bench.drain(rig))
        config = bench.logs / "flag-everything.toml"
        config.write_text(_FLAG_EVERYTHING)
        worker = bench.ours(rig, "--set", "redis.snapshot_every=5", "--config", str(config))
        worker.await_assignment()
        start = time.perf_counter()
        worker.await_event("partition_restored", _PARTITIONS)
        yield limit_row(f"Restoring all {_PARTITIONS} of them", time.perf_counter() - start, 5, "s")
        probes = _probes(bench)
        delays = delays_ms(rig, probes, _PROBES_A_SECOND)
        saves = len(worker.events("partition_saved"))
        counts = worker.stop()
    assert counts["flagged"] == len(probes), counts
    assert saves >= _PARTITIONS, "the run was too short for every partition to be saved"
    copy_ms = 1000 * counts["stage_s"]["snapshot"] / len(worker.events("partition_saved"))
    work = f"Longest delay of an alert across {saves} of their snapshots, a bound on any pause"
    yield limit_row(work, round(delays.max()), 100, "ms", f"a copy takes {copy_ms:.0f} ms")


def thousand(bench: Bench, count: int = 1000) -> Iterator[Row]:
    """Time a round of snapshots by the log, and then the restoring of all partitions."""
    with bench.rig(count, {"redis.snapshot_every": 5}) as rig:
        rig.send(records_of(simulate(min(bench.events, 200_000), cards=50_000)))
        worker = bench.ours(rig)
        rig.drain(900)
        before, start = len(worker.events("partition_saved")), time.perf_counter()
        rig.send(records_of(simulate(50_000, cards=50_000)))  # Repeats, which change every offset.
        rig.drain(900)
        ends = rig.ends()

        def saved() -> bool:
            lines = worker.events("partition_saved")[before:]
            return sum(it["next_offset"] == ends[it["partition"]] for it in lines) >= count

        until(saved, "every partition to be saved", 900)
        yield limit_row(
            f"{count:,} partitions: a round of snapshots", time.perf_counter() - start, 60, "s"
        )
        worker.stop()
        worker = bench.ours(rig)
        worker.await_assignment()
        start = time.perf_counter()
        worker.await_event("partition_restored", count)
        row = limit_row("Restoring them", time.perf_counter() - start, 10, "s")
        yield row._replace(peak=f"{worker.memory_mb():,.0f}")
        worker.stop()


def _probes(bench: Bench) -> list[tuple[bytes, bytes]]:
    """The backlog's last events again, under new ids."""
    *_, before, last = simulate(bench.events, cards=bench.events)
    records = list(records_of([before, last]))[-live_events(bench, _PROBES_A_SECOND) :]
    return [(key, value.replace(b'"tx_', b'"again_')) for key, value in records]
