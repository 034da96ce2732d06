"""Upgrade a deployment that the first release ran: `python -m benchmarks.upgrade`.

The release comes from git's history, and runs with the packages that are installed now. It learns a
ranker from chargebacks and pins it. Then today's code takes over: at once, and again in a rolling
upgrade under traffic. Last, the release meets the newer state, and goes back to a backup.
"""

import argparse
import io
import json
import subprocess
import tarfile
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from tests.servers import KafkaServer, RedisServer
from tests.stream.rig import Rig, until
from worker.demo.simulator import Simulator

RELEASE = "e0c0207"
PARTITIONS = 4
LEARNED, COMPARED, ROLLED, EVENTS = 30_000, 36_000, 46_000, 48_000
"""Where each stage's events end."""
WITNESS_RULE = '[{name = "witness", when = {amount = {at_least = 20, below = 21}}}]'
SETTINGS = f'alerts.rules = {WITNESS_RULE}\nredis.snapshot_every = "2s"\n'
PATIENCE_S = 900


class Deployment:
    """A rig that can run either today's code or the first release's."""

    def __init__(self, rig, release):
        self.rig = rig
        self._environment = {"PYTHONPATH": str(release), "PYTHONSAFEPATH": "1"}

    def old(self, *command):
        return self.rig.start(*command, environment=self._environment)

    def backup(self):
        """Dump every Redis key but the key check's and the live producers', which expire."""
        keys = self.rig.redis.scan_iter(f"{self.rig.name}:*")
        lasting = (key for key in keys if b"sightings" not in key and b"{producers}" not in key)
        return {key: self.rig.redis.get(key) for key in lasting}

    def restore(self, backup):
        for key in self.backup():
            self.rig.redis.delete(key)
        self.rig.redis.mset(backup)

    def finish(self, worker):
        """Work through the input and stop. Returns the records that it had to replay."""
        until(lambda: worker.events("partition_restored") or not worker.alive, "it", PATIENCE_S)
        self.rig.drain(PATIENCE_S)
        worker.stop()
        return sum(it["to_replay"] for it in worker.events("partition_restored"))


def unpack(folder):
    archive = subprocess.run(["git", "archive", RELEASE, "worker"], capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return folder


def chargebacks(frame):
    """Chargebacks for frauds that look ordinary, so that only a ranker can find them."""
    frauds = frame.filter(pl.col("amount").is_between(30, 30.6))
    labels = frauds.select("id", fraud=True, source=pl.lit("chargeback"), known_at="time")
    return [(b"label", line) for line in labels.write_ndjson().splitlines()]


def learn_and_pin(ours, records, frame):
    rig, worker = ours.rig, ours.old("run")
    rig.send(records[:LEARNED])
    rig.drain(PATIENCE_S)
    rig.send(chargebacks(frame[:LEARNED]), rig.feedback_topic)
    until(lambda: rig.models.named().ranker, "a ranker", PATIENCE_S)
    assert ours.old("model", "pin").wait(PATIENCE_S) == 0
    worker.stop()
    assert rig.models.named().ranker
    return rig.models.catalog().pinned


def compare_with_the_release(ours, twin, records):
    """Run the release and today's code from the same stored state, over the same events."""
    name, other = ours.rig.name.encode(), twin.rig.name.encode()
    twin.restore({key.replace(name, other, 1): value for key, value in ours.backup().items()})
    ours.rig.send(records[LEARNED:COMPARED])
    replayed = ours.finish(ours.rig.start())
    twin.finish(twin.old("run"))
    theirs = {it["event"]["id"]: it for it in twin.rig.alerts()}
    later = {json.loads(value)["id"] for _, value in records[LEARNED:COMPARED]}
    mine = {it["event"]["id"]: it for it in ours.rig.alerts() if it["event"]["id"] in later}
    both = mine.keys() & theirs.keys()
    differing = Counter(
        feature
        for key in both
        for feature, value in theirs[key]["features"].items()
        if mine[key]["features"].get(feature) != value
    )
    print(f"Taken over: {replayed} records replayed.")
    print(f"  Alerts: {len(mine)} today, {len(theirs)} by the release, {len(both)} in common.")
    alike = sum(mine[key]["risk"] == theirs[key]["risk"] for key in both)
    print(f"  Of those, with the same risk: {alike}.")
    print(f"  Features that differ, by alerts: {dict(differing) or 'none'}.")
    return replayed == 0


def roll(ours, records, frame):
    """Replace two old workers one by one. One that stops is started again."""
    rig, old, new, stops = ours.rig, [ours.old("run"), ours.old("run")], [], []
    steps = iter(range(COMPARED, ROLLED, step := (ROLLED - COMPARED) // 10))

    def work(count):
        for _, start in zip(range(count), steps, strict=False):
            rig.send(records[start : start + step])
            rig.drain(PATIENCE_S)
            for place, worker in enumerate(old):
                if not worker.alive:
                    stops.append(worker.wait())
                    old[place] = ours.old("run")

    for worker in old:
        worker.await_event("partition_restored")
    work(2)
    while old:
        new.append(rig.start())
        new[-1].await_event("partition_restored")
        work(2)
        rig.send(chargebacks(frame[LEARNED:COMPARED])[len(old) - 1 :: 2], rig.feedback_topic)
        work(2)
        (leaving := old.pop()).signal(15)
        leaving.wait()
    rig.drain(PATIENCE_S)
    for worker in new:
        worker.stop()
    print(f"Rolling upgrade: old workers stopped by themselves {len(stops)} times, with {stops}.")
    return set(stops) <= {2}


def meet_newer_state(ours):
    before, worker = ours.backup(), ours.old("run")
    code, unchanged = worker.wait(PATIENCE_S), ours.backup() == before
    print(f"The release on newer state: exit {code}; state {'un' * unchanged}changed.")
    return code == 2 and unchanged


def audit(ours, frame, pinned):
    raised = Counter(it["event"]["id"] for it in ours.rig.alerts())
    witnessed = pl.col("amount").is_between(20, 21, closed="left")
    lost = set(frame.filter(witnessed)["id"]) - raised.keys()
    repeated, kept = raised.total() - len(raised), ours.rig.models.catalog().pinned == pinned
    print(f"  {len(raised)} alerts: {len(lost)} lost, {repeated} repeated. Pin kept: {kept}.")
    return kept and not lost and not repeated


def run(kafka, redis, folder, release):
    (chunk,) = Simulator(cards=600, events=EVENTS, days=30, attacks=0)
    records, frame = list(zip(chunk.keys(), chunk.values(), strict=True)), chunk.frame
    (config := folder / "settings.toml").write_text(SETTINGS)
    with ExitStack() as stack:

        def deployment(**more):
            rig = Rig(kafka, redis, folder, PARTITIONS, more, config)
            return Deployment(stack.enter_context(rig), release)

        ours = deployment()
        kafka.create_topic(ours.rig.feedback_topic)
        pinned, backup = learn_and_pin(ours, records, frame), ours.backup()
        twin = deployment(**{"kafka.input_topic": ours.rig.input})
        results = [compare_with_the_release(ours, twin, records)]
        ours.restore(backup)
        results += [roll(ours, records, frame), audit(ours, frame[LEARNED:ROLLED], pinned)]
        results.append(meet_newer_state(ours))
        ours.restore(backup)
        ours.rig.send(records[ROLLED:])
        print(f"Back from the backup: {ours.finish(ours.old('run'))} records replayed.")
        return all([*results, audit(ours, frame[LEARNED:], pinned)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="A copy of the release that is unpacked")
    release = parser.parse_args().release
    with tempfile.TemporaryDirectory() as folder, KafkaServer() as kafka, RedisServer() as redis:
        passed = run(kafka, redis, Path(folder), release or unpack(Path(folder) / "release"))
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
