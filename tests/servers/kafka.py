"""Apache Kafka's process, and a lone broker with short timers."""

import fcntl
import subprocess
import time
from contextlib import suppress
from functools import cache

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.servers.jars import kafka_jars
from tests.servers.process import HOST, Server, free_port, program

_TIMEOUT_S = 30
_CLUSTER_ID = "ZnJhdWQtd29ya2VyLXRlcw"
_QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    # Short waits, so that tests of rebalances, crashes and compaction take seconds.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "log.cleaner.backoff.ms": 200,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.session.timeout.ms": 6000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 300,
    "broker.heartbeat.interval.ms": 200,
    "broker.session.timeout.ms": 3000,
    "controller.quorum.election.timeout.ms": 200,
    "controller.quorum.fetch.timeout.ms": 1000,
}


class Kafka:
    """A broker that is already running."""

    def __init__(self, bootstrap_servers):
        self.bootstrap_servers = bootstrap_servers

    def admin(self):
        """A new admin client. Keep a reference to it until its futures are done."""
        return AdminClient({"bootstrap.servers": self.bootstrap_servers, "log_level": 2})

    def create_topic(self, name, partitions=1, **config):
        """Return the name once the topic serves. `retention_ms=1` sets `retention.ms`."""
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        admin = self.admin()
        admin.create_topics([NewTopic(name, partitions, config=config)])[name].result(_TIMEOUT_S)
        ends = {TopicPartition(name, number): OffsetSpec.latest() for number in range(partitions)}
        deadline = time.monotonic() + _TIMEOUT_S
        while any(end.exception() for end in admin.list_offsets(ends).values()):
            assert time.monotonic() < deadline, f"the topic {name} has no leader"
            time.sleep(0.02)
        return name


class KafkaNode(Server):
    """Kafka's process, which reads `properties` at each start."""

    def __init__(self, format_arguments=(), quick_start=True, java_options=()):
        Server.__init__(self)
        self.properties = {}
        self._format_arguments = list(format_arguments)
        tuning = [*(_quick_start() if quick_start else []), *java_options]
        self._java = [program("java"), "-Xms256m", "-Xmx1g", *tuning, "-cp", kafka_jars() / "*"]

    def start(self):
        lines = (f"{key}={value}\n" for key, value in self.properties.items())
        (self.folder / "server.properties").write_text("".join(lines))
        if not (self.folder / "data").exists():
            self._format()
        return super().start()

    def command(self):
        return [*self._java, "kafka.Kafka", "server.properties"]

    def is_ready(self):
        return "Kafka Server started" in self.log

    @property
    def complaints(self):
        """Kafka logs pages of orderly shutdown after the error that caused it."""
        lines = self.log.splitlines(keepends=True)
        return "".join(it for it in lines if "] INFO " not in it and not it.startswith("\t"))

    def _format(self):
        tool = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", "server.properties"]
        command = [*self._java, *tool, *self._format_arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"Kafka refused its settings:\n{done.stdout}{done.stderr[-4000:]}")


class KafkaServer(KafkaNode, Kafka):
    """A broker of one's own. `bootstrap_servers` is its plain listener.

    `properties` override the defaults. `listeners` maps the names of further listeners to their
    protocols, as in `{"SECURE": "SASL_SSL"}`; `addresses[name]` tells where each one listens.
    `format_arguments` go to `kafka-storage format`, as `--add-scram` does. Benchmarks pass
    `quick_start=False`, which leaves Java's optimising compiler on.
    """

    def __init__(self, properties=None, *, listeners=None, **launch):
        KafkaNode.__init__(self, **launch)
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.addresses = {name: f"{HOST}:{free_port()}" for name in self._protocols}
        Kafka.__init__(self, self.addresses["PLAINTEXT"])
        self.properties = {**_PROPERTIES, **self._places(), **(properties or {})}

    def _places(self):
        listeners = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        return {
            "log.dirs": self.folder / "data",
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
        }


@cache
def _quick_start():
    """Java's options for a quick start. An archive of a broker's classes, made once, halves it."""
    archive = kafka_jars().with_suffix(".jsa")
    with archive.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            draft = archive.with_suffix(".draft")
            options = [*_QUICK_START, f"-XX:ArchiveClassesAtExit={draft}"]
            broker = KafkaServer(quick_start=False, java_options=options)
            # Not every build of Java can make one.
            with suppress(RuntimeError, OSError, subprocess.TimeoutExpired), broker:
                broker.create_topic("any")
                broker.stop()
                draft.rename(archive)
    return [*_QUICK_START, f"-XX:SharedArchiveFile={archive}"] if archive.exists() else _QUICK_START
