"""A seeded run of faults against real processes. Each fault proves that it fired."""

import json
import random
import signal
import time
from collections import Counter
from dataclasses import dataclass

from redis import Redis

from tests.servers import RedisServer
from tests.stream.rig import Rig, until
from tests.stream.traffic import WITNESS_RULE, changed, traffic, trained_model

FAULTS = ("join", "kill", "pause", "leave", "restart_redis", "restart_broker")
_MOST_WORKERS = 3
_PLANTED = 20
_MALFORMED_EVERY = 997


@dataclass(frozen=True)
class Scenario:
    partitions: int
    events: int
    cards: int
    faults: tuple[str, ...]
    pinned: bool
    protocol: str = "classic"
    seed: int = 0


def drawn_faults(count, seed):
    """Every kind about equally often, in a seeded order."""
    faults = [FAULTS[number % len(FAULTS)] for number in range(count)]
    random.Random(seed).shuffle(faults)
    return tuple(faults)


def run_chaos(scenario, kafka, folder, say=lambda line: None):
    """Raises `AssertionError` unless delivery was exact. Returns figures of the run."""
    records, planted = _input(scenario)
    overrides = {"redis.snapshot_every": 1, "kafka.client.transaction.timeout.ms": 5000}
    if scenario.protocol == "classic":
        overrides["kafka.client.session.timeout.ms"] = 3000
    overrides["kafka.client.group.protocol"] = scenario.protocol
    config = folder / "witness.toml"
    config.write_text(f"alerts.rules = {WITNESS_RULE}")
    with (
        RedisServer(persistent=False) as redis,
        Rig(kafka, redis, folder, scenario.partitions, overrides, config) as rig,
    ):
        if scenario.pinned:
            rig.pin(trained_model())
        _Chaos(rig, kafka, redis, scenario.seed).play(records, scenario.faults, say)
        alerts = rig.alerts()
        _check_accounts(rig, records, alerts, planted)
        if scenario.pinned:
            calm = {"kafka.input_topic": rig.input, "name": rig.name}
            assert alerts == _undisturbed(kafka, folder, scenario.partitions, calm, config)
        logged = ("partitions_lost", "transaction_aborted", "producer_abandoned", "model_serving")
        said = Counter(it["event"] for worker in rig.processes for it in worker.events(*logged))
        return {"records": sum(rig.ends()), "alerts": len(alerts), **said}


def _input(scenario):
    records = list(traffic(scenario.events, scenario.cards, scenario.seed))
    for place in range(_MALFORMED_EVERY, len(records), _MALFORMED_EVERY):
        records[place] = (records[place][0], b'{"cut": ')
    late = range(len(records) // 2, len(records))
    places = random.Random(scenario.seed).sample(
        [n for n in late if n % _MALFORMED_EVERY], _PLANTED
    )
    for place in places:
        records[place] = changed(records[place], id=f"planted_{place}", amount=5e7)
    return records, {f"planted_{place}" for place in places}


def _check_accounts(rig, records, alerts, planted):
    """Witnesses and malformed records lie all through the input, and each must come out once."""
    assert rig.committed() == rig.ends()
    assert sum(rig.ends()) == len(records)
    assert len({alert["alert_id"] for alert in alerts}) == len(alerts), "an alert was repeated"
    events = [json.loads(value) for _, value in records if value.endswith(b"}")]
    witnesses = {event["id"] for event in events if 20 <= event["amount"] < 21}
    assert len(witnesses) > len(events) / 500
    flagged = {alert["event"]["id"] for alert in alerts}
    missing = witnesses - flagged
    assert not missing, f"{len(missing)} alerts were lost, such as {sorted(missing)[:5]}"
    letters = [tuple(letter["source"].values()) for letter in rig.dead_letters()]
    assert len(set(letters)) == len(letters) == len(records) - len(events)
    assert planted <= flagged, f"delivery was exact, but {planted - flagged} went unflagged"


def _undisturbed(kafka, folder, partitions, overrides, config):
    """The same input and name, since alert ids depend on it, with the group's offsets gone."""
    admin = kafka.admin()
    name = overrides["name"]
    until(lambda: not admin.delete_consumer_groups([name])[name].exception(), "an empty group")
    with (
        RedisServer(persistent=False) as redis,
        Rig(kafka, redis, folder, partitions, overrides, config) as rig,
    ):
        rig.pin(trained_model())
        worker = rig.start()
        rig.drain(600)
        assert worker.stop()["records"] == sum(rig.ends())
        return rig.alerts()


class _Chaos:
    def __init__(self, rig, kafka, redis, seed):
        self._rig, self._kafka, self._redis = rig, kafka, redis
        self._random = random.Random(seed)
        self._client = Redis.from_url(redis.url, socket_timeout=120)
        self._workers = []

    def play(self, records, faults, say):
        """Before each fault a share of the input is sent, so that it strikes work in flight."""
        share = -(-len(records) // (len(faults) + 1))
        self._rig.send(records[:share])
        self._start()
        self._rig.drain()
        self._client.save()
        for number, fault in enumerate(faults, 1):
            say(f"fault {number} of {len(faults)}: {fault}, workers: {len(self._workers)}")
            self._make_room_for(fault)
            self._rig.send(records[number * share : (number + 1) * share])
            time.sleep(self._random.uniform(0, 0.15))
            getattr(self, f"_{fault}")()
            if not self._workers:
                self._start()
            for worker in self._workers:
                assert worker.alive, worker.text[-3000:]
        self._rig.drain(600)
        for worker in self._workers:
            worker.stop()

    def _make_room_for(self, fault):
        if fault == "join" and len(self._workers) == _MOST_WORKERS:
            self._leave()
        if fault == "pause" and len(self._workers) == 1:
            self._start()

    def _start(self):
        self._workers.append(self._rig.start())
        self._workers[-1].await_event("partition_restored")

    _join = _start

    def _take(self):
        """A worker that owns partitions, which is then no longer counted on."""
        worker = self._random.choice(self._workers)
        until(lambda: _owns_partitions(worker), "the victim to own partitions")
        self._workers.remove(worker)
        return worker

    def _kill(self):
        assert self._take().kill() == -signal.SIGKILL

    def _leave(self):
        self._take().stop()

    def _pause(self):
        worker = self._take()
        losses = len(worker.events("partitions_lost"))
        worker.signal(signal.SIGSTOP)
        # Once the others own everything and have committed it, whatever the sleeper holds is stale.
        until(
            lambda: len(set().union(*map(_owns_partitions, self._workers))) == self._rig.partitions,
            "the others to take over",
        )
        self._rig.drain(300)
        worker.signal(signal.SIGCONT)
        worker.await_event("partitions_lost", losses + 1)
        self._workers.append(worker)

    def _restart_redis(self):
        """It comes back with its last dump, which is from before an earlier fault."""
        client = self._client
        client.set("written-after-the-dump", 1)
        self._redis.kill()
        time.sleep(self._random.uniform(0, 2))
        self._redis.start()
        assert not client.exists("written-after-the-dump")
        if self._random.random() < 0.5:
            self._rig.drain(300)
            client.save()

    def _restart_broker(self):
        """A clean stop. A lone broker that was killed can leave a transaction hanging for good."""
        before = self._kafka.pid
        self._kafka.stop()
        self._kafka.start()
        assert self._kafka.pid != before


def _owns_partitions(worker):
    owned = set()
    for change in worker.events("partitions_assigned", "partitions_revoked", "partitions_lost"):
        owned ^= set(change["partitions"])
    return owned
