"""Three Kafka brokers, replicated and timed as in production."""

import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaException
from confluent_kafka.admin import AdminClient, NewPartitions

from tests.servers.kafka import Kafka, KafkaNode
from tests.servers.process import HOST
from tests.servers.relay import Relay

_TIMEOUT_S = 120
_GROUP, _TRANSACTION = 0, 1
_FIND_COORDINATOR, _INIT_PRODUCER_ID, _LIST_TRANSACTIONS = (10, 1), (22, 1), (66, 0)
_OBSERVER = "observer"
# No timer is set here: short ones hide stalls that last minutes in production.
_PROPERTIES = {
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "BROKER",
    "listener.security.protocol.map": "CLIENT:PLAINTEXT,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    # Fewer partitions and threads than by default, so that three brokers fit on two cores.
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "num.network.threads": 1,
    "num.io.threads": 2,
    "background.threads": 2,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
}
_DATED_LOGS = [
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    "-Duser.timezone=UTC",
]
_LISTENERS = {"broker": ["CLIENT", "BROKER"], "controller": ["CONTROLLER"]}


class Broker(KafkaNode):
    """One node of a cluster. It has `stop`, `kill`, `start`, `restart`, `freeze` and `thaw`."""

    def __init__(self, node_id, roles):
        super().__init__(java_options=_DATED_LOGS)
        self.id, self.earlier_logs = node_id, ""
        self.relays = {name: Relay() for role in roles for name in _LISTENERS[role]}
        self.frozen = self.isolated = self._serving = False
        places = self.relays.items()
        self.properties = _PROPERTIES | {
            "node.id": node_id,
            "process.roles": ",".join(roles),
            "log.dirs": self.folder / "data",
            "listeners": ",".join(f"{name}://{HOST}:{it.target}" for name, it in places),
            "advertised.listeners": ",".join(f"{name}://{it.address}" for name, it in places),
        }

    def __repr__(self):
        return f"broker {self.id}"

    @property
    def sound(self):
        """Whether it runs, answers and hears from the others."""
        return self._serving and not (self.frozen or self.isolated)

    def start(self):
        if (self.folder / "server.log").exists():
            self.earlier_logs += self.log
        for relay in self.relays.values():
            relay.open()
        super().start()
        self._serving = True
        return self

    def freeze(self):
        self.frozen = True
        super().freeze()

    def thaw(self):
        super().thaw()
        self.frozen = False

    def _end(self, how):
        self._serving = self.frozen = False
        super()._end(how)
        for relay in self.relays.values():
            relay.close()


class KafkaCluster(Kafka):
    """Use it in a `with` block. `brokers` maps the ids 1, 2 and 3 to the brokers.

    Topics have three replicas and need two in sync. `properties` override the brokers' settings.
    Each broker is also a controller, so only one may be down at a time. With `controller_apart`,
    a fourth process is the only controller, and any number of brokers may be down.
    """

    def __init__(self, properties=None, *, controller_apart=False):
        roles = ["broker"] if controller_apart else ["broker", "controller"]
        self.brokers = {number: Broker(number, roles) for number in (1, 2, 3)}
        self._nodes = list(self.brokers.values())
        if controller_apart:
            self._nodes.append(Broker(4, ["controller"]))
        voters = [node for node in self._nodes if "CONTROLLER" in node.relays]
        quorum = ",".join(f"{it.id}@{it.relays['CONTROLLER'].address}" for it in voters)
        for node in self._nodes:
            node.properties |= {"controller.quorum.voters": quorum, **(properties or {})}
        super().__init__(_addresses(self.brokers.values()))

    def __enter__(self):
        try:
            self.heal()
            # The first search for a coordinator creates the internal topic.
            self.group_coordinator(_OBSERVER)
            self.transaction_coordinator(_OBSERVER)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self._nodes:
            self.mend(node)
            node.close()

    def admin(self):
        """A new admin client, which starts from the sound brokers and passes `cut_clients`."""
        return AdminClient(self._observing())

    def observer(self, group):
        """Likewise a consumer, to ask for the group's offsets without waiting for transactions."""
        ours = {
            "group.id": group,
            "enable.auto.commit": False,
            "isolation.level": "read_uncommitted",
        }
        return Consumer(self._observing() | ours)

    def partitions(self):
        """Maps each topic and partition number to its `leader`, `replicas` and `isrs`, as ids."""
        topics = persist(lambda: self.admin().list_topics(timeout=5), "metadata").topics
        return {(name, it.id): it for name in topics for it in topics[name].partitions.values()}

    def leader(self, topic, partition=0):
        """The broker that leads the partition, or None."""
        return self.brokers.get(self.partitions()[topic, partition].leader)

    def group_coordinator(self, group):
        return self._coordinator(group, _GROUP)

    def transaction_coordinator(self, transactional_id):
        return self._coordinator(transactional_id, _TRANSACTION)

    def busy_transaction_coordinator(self):
        """Wait for a transaction to be open, and return its coordinator."""

        def find():
            return next(filter(_has_open_transaction, self._sound()), None)

        return persist(find, "an open transaction", every_s=0.02)

    def await_recovery(self):
        """Wait until the sound brokers lead every partition, are in sync and admit producers."""

        def recovered():
            sound = {broker.id for broker in self._sound()}
            return all(map(_gives_producer_ids, self._sound())) and all(
                it.leader in sound and set(it.isrs) == sound.intersection(it.replicas)
                for it in self.partitions().values()
            )

        persist(recovered, "the cluster to recover")

    def add_partitions(self, topic, total):
        """Grow the topic to `total` partitions, and wait until they have leaders."""
        admin = self.admin()
        admin.create_partitions([NewPartitions(topic, total)])[topic].result(_TIMEOUT_S)
        persist(lambda: (topic, total - 1) in self.partitions(), "the new partitions")

    def cut_clients(self, broker, client_id=""):
        """Silence the links between the broker and the clients whose id starts with `client_id`."""
        broker.relays["CLIENT"].hold(
            broker, lambda it: it != _OBSERVER and it.startswith(client_id)
        )

    def cut_peers(self, broker):
        """Silence the links between the broker and the other nodes. Clients still reach it."""
        broker.isolated = True
        for node in self._nodes:
            for name in node.relays.keys() - {"CLIENT"}:
                node.relays[name].hold(broker, _crosses_to(broker.id, node.id))

    def cut_off(self, client_id):
        """Silence the links between every broker and the clients with this id."""
        for broker in self.brokers.values():
            broker.relays["CLIENT"].hold(client_id, lambda it: it == client_id)

    def mend(self, victim):
        """Undo the cuts of a broker, or of a client id."""
        for node in self._nodes:
            node.isolated &= node is not victim
            for relay in node.relays.values():
                relay.let_go(victim)

    def heal(self):
        """Mend, thaw or start every node, and wait until all are in sync."""
        for node in self._nodes:
            self.mend(node)
            if node.frozen:
                node.thaw()
        with ThreadPoolExecutor(len(self._nodes)) as pool:
            list(pool.map(Broker.start, [node for node in self._nodes if not node.sound]))
        self.await_recovery()

    def _observing(self):
        servers = _addresses(self._sound())
        return {"bootstrap.servers": servers, "client.id": _OBSERVER, "log_level": 2}

    def _sound(self):
        return [broker for broker in self.brokers.values() if broker.sound]

    def _coordinator(self, key, kind):
        def ask():
            return self.brokers.get(_find_coordinator(self._sound()[0], key, kind))

        return persist(ask, f"the coordinator of {key}")


def _addresses(brokers):
    return ",".join(broker.relays["CLIENT"].address for broker in brokers)


def _crosses_to(isolated, listening):
    """Tells from a node's client id whether just one end of its connection is the isolated node."""

    def crosses(client_id):
        # Such as "2", "raft-client-2" and "broker-2-fetcher-0".
        calling = int(re.search(r"\d+", client_id)[0])
        return (calling == isolated) != (listening == isolated)

    return crosses


def _find_coordinator(broker, key, kind):
    """Gives a broker's id, or -1."""
    name = key.encode()
    answer = _request(
        broker, _FIND_COORDINATOR, struct.pack(f">h{len(name)}sb", len(name), name, kind)
    )
    _throttle, error, message_length = struct.unpack_from(">ihh", answer)
    return -1 if error else struct.unpack_from(">i", answer, 8 + max(0, message_length))[0]


def _gives_producer_ids(broker):
    """After a start it must get some from the controller, and waits 30 s for one that is frozen."""
    answer = _request(broker, _INIT_PRODUCER_ID, struct.pack(">hi", -1, 0))
    _throttle, error = struct.unpack_from(">ih", answer)
    return not error


def _has_open_transaction(broker):
    # Lengths here are one more than the count, and a zero byte ends a header or a body.
    answer = _request(broker, _LIST_TRANSACTIONS, b"\0" + b"\x02\x08Ongoing" + b"\x01" + b"\0")
    _tags, _throttle, error, _unknown_states, length = struct.unpack_from(">bihBB", answer)
    return not error and length > 1


def _request(broker, api_and_version, body):
    """Send a request for which the admin client has no call, and return the answer's body."""
    request = struct.pack(">hhih", *api_and_version, 0, -1) + body
    with socket.create_connection((HOST, broker.relays["CLIENT"].target), 5) as link:
        link.sendall(struct.pack(">i", len(request)) + request)
        with link.makefile("rb") as answer:
            return answer.read(int.from_bytes(answer.read(4)))[4:]


def persist(attempt, what, every_s=0.25):
    """Try, through Kafka's errors, until the result is true, and return it."""
    deadline = time.monotonic() + _TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except (KafkaException, OSError, struct.error):
            pass
        time.sleep(every_s)
    raise AssertionError(f"gave up waiting for {what}")
