"""What every Kafka client of ours has in common: its properties, its logs and a first contact."""

import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

import structlog
from confluent_kafka import KafkaError, KafkaException, Producer

from worker.errors import SetupError
from worker.settings import Settings
from worker.tokens import token_source

log = structlog.get_logger()

Client = TypeVar("Client")

_REPEAT_AFTER_S = 10.0
_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL)
_NO_SUCH_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)


class _ClientLog:
    """Takes librdkafka's lines, which it hands over during `poll`, as a standard logger would."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def log(self, level: int, _format: str, facility: str, _client: str, line: str) -> None:
        # Consumers and producers share kafka.client, and each warns of the other's properties.
        if facility == "CONFWARN":
            return
        if level < logging.WARNING:
            log.info("kafka_client", facility=facility, detail=line)
        elif time.monotonic() >= self._quiet_until.get(facility, 0):
            self._quiet_until[facility] = time.monotonic() + _REPEAT_AFTER_S
            log.warning("kafka_client", facility=facility, detail=line)


def _common(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap.servers": settings.kafka.bootstrap_servers,
        "client.id": settings.name,
        "allow.auto.create.topics": False,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 2000,
        "log_level": 7 if "debug" in settings.kafka.client else 4,
        "logger": _ClientLog(),
    }


def _theirs(settings: Settings) -> dict[str, Any]:
    if (function := settings.kafka.token_function) is None:
        return settings.kafka.properties()
    oauth = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": token_source(function).renew}
    return oauth | settings.kafka.properties()


def _dotted(extra: dict[str, Any]) -> dict[str, Any]:
    """A few properties have underscores in their own names."""
    own = ("_cb", "log_level", "on_delivery")
    return {k if k.endswith(own) else k.replace("_", "."): value for k, value in extra.items()}


def consumer_config(settings: Settings, **extra: Any) -> dict[str, Any]:
    """Properties of a consumer that sees only committed records and commits nothing by itself.

    `extra` overrides them and the user's; `enable_partition_eof` means `enable.partition.eof`.
    """
    ours = {
        "group.id": settings.name,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
        # This also caps one fetch, and so the memory that a backlog takes.
        "queued.max.messages.kbytes": 8192,
        # Two batches. A queued record takes several hundred bytes beyond its own.
        "queued.min.messages": 16384,
        # The default of a second leaves a fast reader idle most of the time.
        "fetch.queue.backoff.ms": 5,
        # A partition that becomes fetchable waits for the fetch in flight.
        "fetch.wait.max.ms": 100,
    }
    return _common(settings) | ours | _theirs(settings) | _dotted(extra)


def producer_config(settings: Settings, **extra: Any) -> dict[str, Any]:
    """Properties of an idempotent producer that places keys where Java's producer does."""
    ours = {
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        # A transaction begun just after another is told to retry until the first is written out.
        "retry.backoff.ms": 5,
    }
    return _common(settings) | ours | _theirs(settings) | _dotted(extra)


def new_client(kind: Callable[[dict[str, Any]], Client], config: dict[str, Any]) -> Client:
    """Raises `SetupError` if librdkafka refuses a property, a certificate or a key."""
    try:
        return kind(config)
    except KafkaException as error:
        raise SetupError(f"Wrong setting kafka.client: {error.args[0].str()}") from None


def require_topics(settings: Settings, *topics: str) -> dict[str, int]:
    """Each topic's number of partitions. Raises `SetupError` unless all can be reached."""
    faults: list[KafkaError] = []
    quiet = {"log_level": 0, "enable.idempotence": False, "error_cb": faults.append}
    client = new_client(Producer, producer_config(settings) | quiet)
    found = {topic: _describe(client, topic, settings, faults) for topic in topics}
    if missing := [name for name, it in found.items() if it.error and it.error in _NO_SUCH_TOPIC]:
        raise SetupError(
            f"Kafka at {settings.kafka.bootstrap_servers} has no topic {' or '.join(missing)}: "
            f"create {'them' if missing[1:] else 'it'}, or correct the name in the kafka settings."
        )
    for name, topic in found.items():
        if topic.error:
            raise SetupError(f"Can't use the topic {name}: {topic.error.str()}.")
    return {name: len(topic.partitions) for name, topic in found.items()}


def _is_refusal(fault: KafkaError) -> bool:
    """Under TLS 1.3 a broker refuses our certificate after the handshake, as a transport error."""
    return fault.code() in _REFUSALS or "SSL alert" in fault.str()


def _describe(client: Producer, topic: str, settings: Settings, faults: list[KafkaError]) -> Any:
    """The topic's metadata. `faults` is where the client's error callback puts its errors."""
    deadline = time.monotonic() + settings.kafka.connect_timeout
    wait_s = 0.5
    while (left_s := deadline - time.monotonic()) > 0:
        try:
            described = client.list_topics(topic, timeout=min(wait_s, left_s)).topics[topic]
            if not described.error or described.error != KafkaError.LEADER_NOT_AVAILABLE:
                return described
            time.sleep(0.1)
        except KafkaException:
            wait_s *= 2
            client.poll(0)
        if refusal := next(filter(_is_refusal, faults), None):
            raise SetupError(f"Kafka refused the connection; check kafka.client: {refusal.str()}")
    causes = [fault.str() for fault in faults if fault.code() != KafkaError._ALL_BROKERS_DOWN]
    silence = "no answer; if it needs TLS or a login, set security.protocol in kafka.client"
    raise SetupError(
        f"Can't reach Kafka at {settings.kafka.bootstrap_servers}: start it, or correct "
        f"kafka.bootstrap_servers ({causes[-1] if causes else silence})."
    )
