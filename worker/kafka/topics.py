"""Ask Kafka about a topic: whether it exists, its settings, and whether we may write to it."""

import time
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import AclOperation, ConfigResource, ResourceType  # type: ignore[attr-defined]

from worker.errors import SetupError
from worker.kafka.clients import new_admin, new_client, producer_config
from worker.settings import Settings

_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL)
_NO_SUCH_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)


class MissingTopic(SetupError):
    """Kafka answered, but has no topic of that name."""


def describe_topics(settings: Settings, *topics: str) -> dict[str, Any]:
    """Return each topic's metadata, which has any `error`. Raises `SetupError` if Kafka is away."""
    faults: list[KafkaError] = []
    quiet = {"log_level": 0, "enable.idempotence": False, "error_cb": faults.append}
    client = new_client(Producer, producer_config(settings) | quiet)
    return {topic: _describe(client, topic, settings, faults) for topic in topics}


def require_topics(settings: Settings, *topics: str) -> dict[str, int]:
    """Return each topic's number of partitions. Raises `SetupError` unless all can be reached."""
    found = describe_topics(settings, *topics)
    if missing := [name for name, it in found.items() if it.error and it.error in _NO_SUCH_TOPIC]:
        ours = {name for key, name in settings.kafka if key.endswith("_topic")}
        how = " with `fraud-worker setup`" if ours.issuperset(missing) else ""
        raise MissingTopic(
            f"Kafka at {settings.kafka.bootstrap_servers} has no topic {' or '.join(missing)}: "
            f"create {'them' if missing[1:] else 'it'}{how}, "
            "or correct the name in the kafka settings."
        )
    for name, topic in found.items():
        if topic.error:
            raise SetupError(f"Can't use the topic {name}: {topic.error.str()}.")
    return {name: len(topic.partitions) for name, topic in found.items()}


def may_write(settings: Settings, topic: str) -> bool:
    """False if Kafka says that the topic is missing, or that our user may not write to it."""
    admin, timeout_s = new_admin(settings), settings.kafka.connect_timeout
    asked = admin.describe_topics(
        TopicCollection([topic]), include_authorized_operations=True, request_timeout=timeout_s
    )
    try:
        allowed = asked[topic].result().authorized_operations
    except KafkaException as error:
        return error.args[0].code() not in (*_NO_SUCH_TOPIC, KafkaError.TOPIC_AUTHORIZATION_FAILED)
    return allowed is None or AclOperation.WRITE in allowed


def topic_config(settings: Settings, topic: str) -> dict[str, str]:
    """Return the topic's settings, or none if our user lacks DescribeConfigs on it."""
    admin, resource = new_admin(settings), ConfigResource(ResourceType.TOPIC, topic)
    asked = admin.describe_configs([resource], request_timeout=settings.kafka.connect_timeout)
    try:
        return {name: entry.value for name, entry in asked[resource].result().items()}
    except KafkaException:
        return {}


def _is_refusal(fault: KafkaError) -> bool:
    """Whether a broker refused our login or our certificate."""
    # Under TLS 1.3 a certificate is refused after the handshake. librdkafka then gives the same
    # code as for a broker that is down, and only the text tells the two apart.
    return fault.code() in _REFUSALS or "SSL alert" in fault.str()


def _describe(client: Producer, topic: str, settings: Settings, faults: list[KafkaError]) -> Any:
    """Fetch the topic's metadata. The client's error callback appends to `faults`."""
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
