"""A seeded run of faults against `rekey` and workers, on three brokers with default timers."""

import signal
import time
from collections import Counter
from dataclasses import dataclass
from random import Random

from redis import Redis

from tests.chaos.accounts import check_copies, check_outputs, check_same
from tests.chaos.faults import FAULTS, IN_KAFKA, OUTSIDE_KAFKA, Deployment
from tests.chaos.feed import WITNESS_RULE, Feed
from tests.chaos.stage import Stage
from tests.servers import RedisServer
from tests.servers.cluster import persist
from tests.stream.rig import Rig
from tests.stream.traffic import trained_model

BOUND_S = 30
"""From the cluster's recovery until every partition has committed new work."""

_SOURCE_PARTITIONS = 3
_INPUT_PARTITIONS = 6
_OVERLAP_SHARE = 0.7
_PATIENCE_S = 120
_LOOK_EVERY_S = 0.5
_COUNTED = ("partitions_lost", "transaction_aborted", "producer_abandoned", "model_serving")


@dataclass(frozen=True)
class Scenario:
    rounds: tuple[tuple[str, ...], ...]
    """The faults of one round overlap: at most one outside Kafka, and then one in it."""
    pinned: bool
    protocol: str = "classic"
    seed: int = 0
    events_per_s: int = 100


@dataclass(frozen=True)
class Result:
    """`recoveries_s` has each round's longest wait for new work after a recovery of the cluster."""

    recoveries_s: list[float]
    counts: dict[str, int]


def drawn_rounds(count, seed):
    """Rounds of `count` faults in all, with every kind about equally often."""
    random, rounds = Random(seed), []
    outside, inside = _shuffled(OUTSIDE_KAFKA, random), _shuffled(IN_KAFKA, random)
    while count:
        pair = (next(outside), next(inside))[:count]
        rounds += [pair] if random.random() < _OVERLAP_SHARE else [(it,) for it in pair]
        count -= len(pair)
    return tuple(rounds)


def _shuffled(kinds, random):
    while True:
        yield from random.sample(list(kinds), len(kinds))


def run_chaos(scenario, cluster, folder, say=print):
    """Raises `AssertionError` unless delivery was exact. The caller judges the times."""
    config = folder / "witness.toml"
    config.write_text(f"alerts.rules = {WITNESS_RULE}")
    # Frequent snapshots, so that faults meet some.
    overrides = {"redis.snapshot_every": 5, "kafka.client.group.protocol": scenario.protocol}
    with (
        RedisServer(persistent=False) as redis,
        Rig(cluster, redis, folder, _INPUT_PARTITIONS, overrides, config) as rig,
    ):
        deployment = _deploy(scenario, rig, redis)
        with Feed(cluster, deployment.rekey.topic, scenario.seed) as feed:
            _warm_up(deployment)
            feed.flow(scenario.events_per_s)
            recoveries_s = [_play(deployment, faults, say) for faults in scenario.rounds]
        _drain(deployment)
        _stop(deployment)
        return Result(recoveries_s, _audit(deployment, rig, feed.sent, folder))


def _deploy(scenario, rig, redis):
    source = rig.kafka.create_topic(f"{rig.name}-source", _SOURCE_PARTITIONS)
    rekey = Stage(rig, f"{rig.name}-rekey", source, "rekey", source)
    run = Stage(rig, rig.name, rig.input, "run")
    if scenario.pinned:
        rig.pin(trained_model())
    for stage in (rekey, run, run):
        stage.start()
    choices = (scenario.pinned, scenario.protocol, Random(scenario.seed))
    return Deployment(rig.name, rig.kafka, redis, rekey, run, *choices)


def _warm_up(deployment):
    for worker in deployment.run.processes.values():
        worker.await_event("model_serving")
    _drain(deployment)
    Redis.from_url(deployment.redis.url).save()


def _play(deployment, names, say):
    """Play one round, and return its longest wait for new work."""
    deployment.await_members()
    faults = [FAULTS[name](deployment) for name in names]
    deployment.cluster.busy_transaction_coordinator()  # So that the first strikes work in flight.
    began, clock = time.monotonic(), time.strftime("%T", time.gmtime())
    for fault in faults:
        fault.strike()
    for fault in reversed(faults):
        fault.settle()
    waits = {}
    if all(fault.survivable for fault in faults):
        waits["in force"] = _await_new_work(deployment)
    for fault in reversed(faults):
        fault.undo()
    waits["undone"] = _await_new_work(deployment)
    struck = " + ".join(f"{name} ({it.victim})" for name, it in zip(names, faults, strict=True))
    told = ", ".join(f"{when} {s:.1f} s{late}" for when, (s, late) in waits.items())
    say(f"{clock} {struck.replace(' ()', '')}: {told}; {time.monotonic() - began:.0f} s in all")
    assert waits["undone"][0] < _PATIENCE_S, f"work never went on after {struck}"
    return max(seconds for seconds, _ in waits.values())


def _await_new_work(deployment):
    """The seconds until new records have passed through every partition, and which were late.

    First `rekey` must commit a new record of each source partition. Then the workers must commit
    all that it has written, which must be something in each input partition.
    """
    began, late = time.monotonic(), ""
    stages = (deployment.rekey, deployment.run)
    before = {stage: stage.ends() for stage in stages}
    for stage in stages:
        goal = {n: max(end, before[stage][n] + 1) for n, end in stage.ends().items()}
        while (behind := stage.behind(goal)) and time.monotonic() < began + _PATIENCE_S:
            deployment.require_alive()
            if time.monotonic() > began + BOUND_S and not late:
                late = f" (LATE: partitions {behind} of {stage.name})"
            time.sleep(_LOOK_EVERY_S)
    return time.monotonic() - began, late


def _drain(deployment):
    for stage in (deployment.rekey, deployment.run):

        def drained(stage=stage):
            deployment.require_alive()
            return not stage.behind(stage.ends())

        persist(drained, f"{stage.name} to commit all of {stage.topic}")


def _stop(deployment):
    processes = deployment.processes().values()
    for process in processes:
        process.signal(signal.SIGTERM)
    for process in processes:
        assert process.wait(30) == 0, process.text[-3000:]


def _audit(deployment, rig, sent, folder):
    """Check every topic, and return counts."""
    stages = (deployment.rekey, deployment.run)
    source, copies = (rig.read(stage.topic, len(stage.ends())) for stage in stages)
    alerts, dead_letters = rig.alerts(), rig.dead_letters()
    check_copies(sent, source, copies)
    check_outputs(copies, alerts, dead_letters)
    if deployment.pinned:
        check_same(alerts, _undisturbed(rig, folder))
    logged = Counter(it["event"] for process in rig.processes for it in process.events(*_COUNTED))
    return {"records": sent, "alerts": len(alerts), "dead_letters": len(dead_letters), **logged}


def _undisturbed(rig, folder):
    """The same input and name, since alert ids depend on it, with the group's offsets gone."""
    admin, name = rig.kafka.admin(), rig.name
    persist(lambda: not admin.delete_consumer_groups([name])[name].exception(), "an empty group")
    same = {"kafka.input_topic": rig.input, "name": name}
    with (
        RedisServer(persistent=False) as redis,
        Rig(rig.kafka, redis, folder, rig.partitions, same, rig.config) as calm,
    ):
        calm.pin(trained_model())
        worker = calm.start()
        calm.drain(600)
        worker.stop()
        return calm.alerts()
