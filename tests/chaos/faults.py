"""The faults of a chaos run. Each one proves that it fired."""

import signal
import time
from dataclasses import dataclass
from functools import partial
from random import Random

from redis import Redis

from tests.chaos.stage import Stage
from tests.servers import KafkaCluster, RedisServer
from tests.servers.cluster import persist

_MOST_PROCESSES = {"run": 3, "rekey": 2}


@dataclass(frozen=True)
class Deployment:
    name: str
    cluster: KafkaCluster
    redis: RedisServer
    rekey: Stage
    run: Stage
    pinned: bool
    protocol: str
    random: Random

    def processes(self):
        return self.rekey.processes | self.run.processes

    def require_alive(self):
        for client_id, process in self.processes().items():
            assert process.alive, (
                f"{client_id} ended with {process.wait()}:\n{process.text[-3000:]}"
            )

    def await_members(self):
        """Wait until every process is in its group. One that is starting stops without Redis."""

        def all_joined():
            self.require_alive()
            return self.processes().keys() <= {*self.rekey.members(), *self.run.members()}

        persist(all_joined, "every process to join its group")


class Fault:
    """It picks its victim when it is made, while all is well. Then: `strike`, `settle`, `undo`."""

    victim = ""
    survivable = True
    """Whether work must go on before it is undone."""

    def __init__(self, deployment):
        self._deployment, self._random = deployment, deployment.random
        self._cluster = deployment.cluster

    def strike(self):
        raise NotImplementedError

    def settle(self):
        """Wait for whatever Kafka must do before anyone can go on."""

    def undo(self):
        """Put back what it broke."""


class _OnProcess(Fault):
    """Its victim owns partitions."""

    def __init__(self, command, deployment):
        super().__init__(deployment)
        self._stage = stage = getattr(deployment, command)
        owners = persist(
            lambda: [it for it, owns in stage.members().items() if owns and it in stage.processes],
            "a process that owns partitions",
        )
        self._client_id = self._random.choice(sorted(owners))
        self._process = stage.processes[self._client_id]
        self._alone = len(stage.processes) == 1
        self.victim = f"{self._client_id} of {len(stage.processes)}"

    def settle(self):
        # The classic protocol's session is the worker's choice, so it counts against the bound.
        # The newer protocol's is the brokers', and by default longer than the bound.
        if self._deployment.protocol == "consumer":
            self._await_expulsion()

    def _await_expulsion(self):
        persist(lambda: self._client_id not in self._stage.members(), "the victim's session to end")

    def _replace(self):
        del self._stage.processes[self._client_id]
        if self._alone or self._random.random() < 0.5:
            self._stage.start()


class _Kill(_OnProcess):
    def strike(self):
        assert self._process.kill() == -signal.SIGKILL
        self._replace()


class _Leave(_OnProcess):
    def strike(self):
        self._process.signal(signal.SIGTERM)
        self._replace()

    def undo(self):
        assert self._process.wait(30) == 0, self._process.text[-3000:]
        assert self._process.events("worker_stopped", "rekey_stopped")


class _Pause(_OnProcess):
    """It lasts until the group has dropped the victim, which then wakes with stale work."""

    def strike(self):
        self.survivable = not self._alone
        self._process.signal(signal.SIGSTOP)

    def undo(self):
        self._await_expulsion()
        self._process.signal(signal.SIGCONT)


class _CutOff(_OnProcess):
    """The victim loses every broker but keeps Redis. What it had sent arrives after its session."""

    def strike(self):
        self.survivable = not self._alone
        self._cluster.cut_off(self._client_id)

    def undo(self):
        self._await_expulsion()
        self._cluster.mend(self._client_id)


class _Join(Fault):
    def __init__(self, command, deployment):
        super().__init__(deployment)
        self._stage = stage = getattr(deployment, command)
        if len(stage.processes) == _MOST_PROCESSES[command]:
            oldest = stage.processes.pop(next(iter(stage.processes)))
            oldest.signal(signal.SIGTERM)
            assert oldest.wait(30) == 0, oldest.text[-3000:]

    def strike(self):
        self.victim = self._stage.start()

    def undo(self):
        def owns_partitions():
            self._deployment.require_alive()
            return self._stage.members().get(self.victim)

        persist(owns_partitions, "the newcomer to own partitions")


class _RestartRedis(Fault):
    """It comes back with its last dump, which is from before an earlier fault."""

    def strike(self):
        redis = self._deployment.redis
        client = Redis.from_url(redis.url, socket_timeout=120)
        client.set("written-after-the-dump", 1)
        redis.kill()
        time.sleep(self._random.uniform(0, 2))
        redis.start()
        assert not client.exists("written-after-the-dump")

    def undo(self):
        if self._random.random() < 0.5:
            Redis.from_url(self._deployment.redis.url, socket_timeout=120).save()


def _leader(deployment):
    topic = deployment.random.choice([deployment.rekey, deployment.run]).topic
    return deployment.cluster.leader(topic, deployment.random.randrange(3))


def _group_coordinator(deployment):
    stage = deployment.random.choice([deployment.rekey, deployment.run])
    return deployment.cluster.group_coordinator(stage.group)


def _transaction_coordinator(deployment):
    return deployment.cluster.busy_transaction_coordinator()


def _any_role(deployment):
    roles = [_leader, _group_coordinator, _transaction_coordinator]
    return deployment.random.choice(roles)(deployment)


class _OnBroker(Fault):
    def __init__(self, find, deployment):
        super().__init__(deployment)
        self._broker = find(deployment)
        self.victim = str(self._broker)

    def settle(self):
        """The others can only drop it from every partition if they have really lost it."""
        self._cluster.await_recovery()

    def undo(self):
        self._cluster.heal()


class _KillBroker(_OnBroker):
    def strike(self):
        self._broker.kill()


class _StopBroker(_OnBroker):
    def strike(self):
        self._broker.stop()


class _FreezeBroker(_OnBroker):
    def strike(self):
        self._broker.freeze()


class _CutPeers(_OnBroker):
    """Clients still reach it, and it tells them that it leads. They can't know better."""

    survivable = False

    def strike(self):
        self._cluster.cut_peers(self._broker)


class _CutClients(_OnBroker):
    """It stays in the cluster, so nobody takes over its partitions."""

    survivable = False

    def strike(self):
        self._held = self._broker.relays["CLIENT"].held
        self._cluster.cut_clients(self._broker, self._deployment.name)

    def settle(self):
        persist(lambda: self._broker.relays["CLIENT"].held > self._held, "traffic to be held")
        time.sleep(self._random.uniform(2, 20))


class _RollingRestart(Fault):
    def strike(self):
        for broker in self._random.sample(list(self._cluster.brokers.values()), 3):
            before = broker.pid
            broker.stop()
            self._cluster.heal()
            assert broker.pid != before


class _AddPartitions(Fault):
    """A moved card's profile may lack its last second, so a pinned run's input stays put."""

    def strike(self):
        deployment = self._deployment
        for stage in [deployment.rekey] + [deployment.run] * (not deployment.pinned):
            total = len(stage.ends()) + 1
            self._cluster.add_partitions(stage.topic, total)
            assert len(stage.ends()) == total
            self.victim += f"{', ' if self.victim else ''}{total} for {stage.name}"


_ON_PROCESS = {"kill": _Kill, "pause": _Pause, "cut_off": _CutOff, "join": _Join, "leave": _Leave}
_ROLES = {
    "leader": _leader,
    "group_coordinator": _group_coordinator,
    "transaction_coordinator": _transaction_coordinator,
}
OUTSIDE_KAFKA = {
    **{f"{verb}_worker": partial(kind, "run") for verb, kind in _ON_PROCESS.items()},
    **{f"{verb}_rekey": partial(kind, "rekey") for verb, kind in _ON_PROCESS.items()},
    "restart_redis": _RestartRedis,
}
IN_KAFKA = {
    **{f"kill_{role}": partial(_KillBroker, find) for role, find in _ROLES.items()},
    **{f"freeze_{role}": partial(_FreezeBroker, find) for role, find in _ROLES.items()},
    "stop_broker": partial(_StopBroker, _any_role),
    "cut_peers": partial(_CutPeers, _any_role),
    "cut_clients": partial(_CutClients, _any_role),
    "rolling_restart": _RollingRestart,
    "add_partitions": _AddPartitions,
}
FAULTS = OUTSIDE_KAFKA | IN_KAFKA
