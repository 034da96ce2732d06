"""A worker process, ours or a peer's, measured from outside. It reads Linux's /proc."""

import json
import os
import sys
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.live.peers.job import Job
from tests.stream.rig import Process, Rig
from worker.kafka.clients import consumer_config, producer_config

_START_TIMEOUT_S = 600
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")


class Contender(Process):
    def __init__(self, rig: Rig, arguments: list[str], logs: Path) -> None:
        super().__init__(arguments, os.environ, logs / f"{rig.name}-{len(rig.processes)}.log")
        self._proc = Path("/proc", str(self._popen.pid))
        rig.processes.append(self)

    def await_assignment(self) -> None:
        """Wait until the worker has partitions, to within a few milliseconds."""
        deadline = time.monotonic() + _START_TIMEOUT_S
        while '"partitions_assigned"' not in self.text:
            assert self.alive, self.text[-3000:]
            assert time.monotonic() < deadline, "it was given no partitions"
            time.sleep(0.004)

    def cpu_s(self) -> float:
        """CPU seconds of all its threads, librdkafka's included."""
        user, system = (self._proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / _TICKS_A_SECOND

    def memory_mb(self, measure: str = "VmHWM") -> float:
        """Its peak resident memory, or its current one with "VmRSS"."""
        kibibytes = (self._proc / "status").read_text().partition(f"{measure}:")[2].split()[0]
        return int(kibibytes) * 1024 / 1e6


def our_arguments(rig: Rig) -> list[str]:
    return [sys.executable, "-m", "worker", *rig.arguments("run")]


def peer_arguments(rig: Rig, name: str, python: str | Path = sys.executable) -> list[str]:
    settings = rig.settings
    # Our worker reads a batch ahead, so a peer gets a longer queue instead.
    theirs = {"enable_auto_offset_store": True, "queued_min_messages": 32768, "log_level": 3}
    consumer = consumer_config(settings, **theirs)
    producer = producer_config(settings, log_level=3)
    del consumer["logger"], producer["logger"]
    features = settings.input.features and [*settings.input.features, settings.input.amount]
    job = Job(consumer, producer, rig.input, rig.alerts_topic, settings.alerts.rate, features)
    return [str(python), "-m", f"benchmarks.live.peers.{name}", json.dumps(asdict(job))]
