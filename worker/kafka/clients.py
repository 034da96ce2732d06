"""Create Kafka clients: their properties, their logs, and membership of a group."""

import logging
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import structlog
from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from worker.errors import SetupError
from worker.kafka.oauth import token_source
from worker.settings import Settings

log = structlog.get_logger()

Client = TypeVar("Client")

_REPEAT_AFTER_S = 10.0
_LEAVE_S = 4.0
_FETCH_BYTES = 48 << 10
_WITHIN_A_TRANSACTION = ("socket.timeout.ms", "message.timeout.ms", "delivery.timeout.ms")
"""librdkafka refuses these if they are longer than a transaction, which ends them anyway."""


class _ClientLog:
    """Passes librdkafka's log lines, which arrive during `poll`, to ours. Throttles warnings."""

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


def _common_properties(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap.servers": settings.kafka.bootstrap_servers,
        "client.id": settings.name,
        "allow.auto.create.topics": False,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 2000,
        "socket.connection.setup.timeout.ms": 10_000,
        # By default a client would learn of new leaders and partitions after five minutes.
        "topic.metadata.refresh.interval.ms": 10_000,
        "log_level": 7 if "debug" in settings.kafka.client else 4,
        "logger": _ClientLog(),
    }


def _user_properties(settings: Settings) -> dict[str, Any]:
    if (function := settings.kafka.token_function) is None:
        return settings.kafka.properties()
    oauth = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": token_source(function).renew}
    return oauth | settings.kafka.properties()


def _dotted(extra: dict[str, Any]) -> dict[str, Any]:
    """Turn keyword names into property names. A few properties really have underscores."""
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
        # librdkafka decompresses a whole fetch before it looks at its queue's size, and zstd packs
        # a megabyte into 120 bytes. A broker still sends one batch whole, however large.
        "fetch.max.bytes": _FETCH_BYTES,
        "queued.max.messages.kbytes": 8192,
        # Two batches. A queued record takes several hundred bytes beyond its own.
        "queued.min.messages": 16384,
        # The default of a second leaves a fast reader idle most of the time.
        "fetch.queue.backoff.ms": 5,
        # A partition that becomes fetchable waits for the fetch in flight.
        "fetch.wait.max.ms": 100,
        # A frozen broker or a cut link would hold a fetch for a minute.
        "socket.timeout.ms": 10_000,
    }
    config = _common_properties(settings) | ours | _user_properties(settings)
    # It limits only what is produced, yet librdkafka refuses a fetch size below it.
    config["message.max.bytes"] = min(_integer(config, "fetch.max.bytes", 0), _FETCH_BYTES)
    return config | _dotted(extra)


def producer_config(settings: Settings, **extra: Any) -> dict[str, Any]:
    """Properties of an idempotent producer that places keys where Java's producer does."""
    ours = {
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        # A transaction begun just after another is told to retry until the first is written out.
        "retry.backoff.ms": 5,
    }
    return _common_properties(settings) | ours | _user_properties(settings) | _dotted(extra)


def is_classic(settings: Settings) -> bool:
    """Whether the group speaks the classic protocol. librdkafka reads the name in any case."""
    return str(settings.kafka.properties().get("group.protocol", "classic")).lower() == "classic"


def member_config(settings: Settings, **extra: Any) -> dict[str, Any]:
    """Properties of a consumer that gives up only the partitions that move in a rebalance."""
    # By default, a coordinator that has silently moved is noticed after ten minutes.
    ours: dict[str, Any] = {"coordinator.query.interval.ms": 5000}
    if is_classic(settings):
        # Under the newer protocol, these are the broker's to decide.
        session_ms = _integer(settings.kafka.properties(), "session.timeout.ms", 10_000)
        ours |= {
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": session_ms,
            "heartbeat.interval.ms": min(1000, session_ms // 3),
        }
    return ours | consumer_config(settings, **extra)


def transactional_config(settings: Settings) -> dict[str, Any]:
    """Properties of a transactional producer, with a new and unique `transactional.id`."""
    config = producer_config(settings)
    # librdkafka's own limit on a record's size is below the broker's, and the topic should decide.
    # But a record larger than the whole queue would wait for room for ever.
    queue_bytes = _integer(config, "queue.buffering.max.kbytes", 1 << 20) << 10
    config["message.max.bytes"] = min(_integer(config, "message.max.bytes", 64 << 20), queue_bytes)
    # An open transaction holds up readers, and a partition's next owner, until it times out.
    timeout_ms = _integer(config, "transaction.timeout.ms", 10_000)
    for name in config:
        if name.removeprefix("topic.") in _WITHIN_A_TRANSACTION:
            config[name] = min(_integer(config, name, 0) or timeout_ms, timeout_ms)
    identity = f"{settings.name}-{uuid.uuid4().hex}"
    return config | {"transaction.timeout.ms": timeout_ms, "transactional.id": identity}


def _integer(config: dict[str, Any], name: str, default: int) -> int:
    try:
        return int(config.get(name, default))
    except ValueError:
        raise SetupError(f"Wrong setting kafka.client: {name} must be a whole number.") from None


def new_client(kind: Callable[[dict[str, Any]], Client], config: dict[str, Any]) -> Client:
    """Create a client. Raises `SetupError` if librdkafka refuses a property, certificate or key."""
    try:
        return kind(config)
    except KafkaException as error:
        raise SetupError(f"Wrong setting kafka.client: {error.args[0].str()}") from None
    except (TypeError, ValueError, AttributeError) as error:  # A property that takes an object.
        raise SetupError(f"Wrong setting kafka.client: {error}") from None


def explain_no_transactions(producer: Producer, topic: str) -> str:
    """Give the likely reason why transactions can't start. Kafka itself only says to try again."""
    with suppress(KafkaException):
        brokers = len(producer.list_topics(topic, 1).brokers)
        return (
            f"Kafka answers, but starts no transaction: with {brokers} broker{'s' * (brokers != 1)}"
            " up, the brokers' transaction.state.log.replication.factor (3 by default) and "
            f"transaction.state.log.min.isr (2 by default) must be at most {brokers}."
        )
    return "Kafka doesn't answer."


def new_admin(settings: Settings) -> AdminClient:
    """Create an admin client that logs nothing. Keep a reference to it until it has answered."""
    admin = new_client(
        AdminClient, producer_config(settings, log_level=0, enable_idempotence=False)
    )
    admin.poll(0)
    return admin


def group_consumer(settings: Settings, **extra: Any) -> Consumer:
    """A consumer that gives up only the partitions that move, under either group protocol."""
    return new_client(Consumer, member_config(settings, **extra))


def generation(membership: bytes) -> int:
    """Read the group's generation from a consumer's group metadata.

    The client has no accessor for it. The bytes are a tag, a colon, and then the generation.
    """
    return int.from_bytes(membership.partition(b":")[2][:4], sys.byteorder, signed=True)


def leave(consumer: Consumer) -> None:
    """Close the consumer, without waiting long for a broker that is away."""
    closing = threading.Thread(target=consumer.close, name="leave", daemon=True)
    closing.start()
    closing.join(_LEAVE_S)
