"""Create the topics that a deployment lacks, and look over those that it has."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from worker.errors import SetupError
from worker.kafka.clients import new_admin
from worker.kafka.topics import describe_topics, topic_config
from worker.settings import Settings
from worker.times import DAY, MONTH

_USUAL_REPLICAS = 3
_FOR_EVER = -1
_REFUSED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_COMPACTED = {
    "input": "Kafka keeps only each card's last record, so history can't be rebuilt or backtested, "
    "and a worker that is behind misses events",
    "alerts": "Kafka keeps only each card's last alert",
    "dead letters": "Kafka may drop dead letters that nobody has read",
}


@dataclass(frozen=True)
class TopicPlan:
    role: str
    name: str
    partitions: int
    retention_s: float

    def config(self, replicas: int) -> dict[str, str]:
        for_ever = self.retention_s == _FOR_EVER
        return {
            "cleanup.policy": "delete",
            "retention.ms": str(_FOR_EVER if for_ever else round(self.retention_s * 1000)),
            # With three copies, a commit outlives one broker, and scoring goes on without it.
            "min.insync.replicas": "2" if replicas >= _USUAL_REPLICAS else "1",
            **({"retention.bytes": str(_FOR_EVER)} if for_ever else {}),
        }


@dataclass(frozen=True)
class Outcome:
    topic: str
    result: str
    warnings: list[str] = field(default_factory=list)
    failed: bool = False


def plan_topics(settings: Settings, partitions: int, retention_s: float) -> list[TopicPlan]:
    """The four topics. `partitions` and `retention_s` are the input's."""
    kafka = settings.kafka
    return [
        TopicPlan("input", kafka.input_topic, partitions, retention_s),
        TopicPlan("alerts", kafka.alerts_topic, 1, MONTH),
        TopicPlan("dead letters", kafka.dead_letter_topic, 1, MONTH),
        # Labels that Redis loses are read from here again.
        TopicPlan("feedback", kafka.feedback_topic, 1, _FOR_EVER),
    ]


def set_up(
    settings: Settings, plans: list[TopicPlan], replicas: int | None, *, dry_run: bool
) -> Iterator[Outcome]:
    """Create each topic that is missing. One that fails doesn't stop the others."""
    found = describe_topics(settings, *(plan.name for plan in plans))
    admin = new_admin(settings)
    replicas = replicas or min(_count_brokers(admin, settings), _USUAL_REPLICAS)
    for plan in plans:
        if found[plan.name].error:
            yield _create(admin, settings, plan, replicas, dry_run=dry_run)
        else:
            yield _existing(settings, plan, found[plan.name])


def _count_brokers(admin: AdminClient, settings: Settings) -> int:
    try:
        cluster = admin.describe_cluster(request_timeout=settings.kafka.connect_timeout).result()
    except KafkaException as error:
        cause = error.args[0].str()
        raise SetupError(f"Can't count Kafka's brokers, so give --replicas: {cause}") from None
    return len(cluster.nodes)


def _create(
    admin: AdminClient, settings: Settings, plan: TopicPlan, replicas: int, *, dry_run: bool
) -> Outcome:
    topic = NewTopic(plan.name, plan.partitions, replicas, config=plan.config(replicas))
    timeout_s = settings.kafka.connect_timeout
    asked = admin.create_topics(
        [topic], operation_timeout=timeout_s, request_timeout=2 * timeout_s, validate_only=dry_run
    )
    try:
        asked[plan.name].result()
    except KafkaException as error:
        return _refusal(plan, error.args[0])
    if not dry_run:
        _await_topic(settings, plan.name)
    shape = f"{_shape(plan.partitions, replicas)}, kept {_how_long(plan.retention_s)}"
    return Outcome(plan.name, f"{'would be created' if dry_run else 'created'}: {shape}")


def _refusal(plan: TopicPlan, error: KafkaError) -> Outcome:
    if error.code() == KafkaError.TOPIC_ALREADY_EXISTS:
        unseen = "Its settings were not checked: that takes Describe and DescribeConfigs on it."
        return Outcome(plan.name, "exists, and is left as it is", [unseen])
    cause = f"Kafka says: {error.str()}"
    if error.code() in _REFUSED:
        cause = (
            "this Kafka user lacks the ACL Create on the topic. Have it granted, with Describe, "
            f"or have the topic made with {_shape(plan.partitions)}, cleanup.policy=delete and "
            f"retention.ms={plan.config(1)['retention.ms']}"
        )
    return Outcome(plan.name, f"not created: {cause}", failed=True)


def _await_topic(settings: Settings, name: str) -> None:
    """Wait until a broker knows the new topic, so that the next command finds it."""
    deadline = time.monotonic() + settings.kafka.connect_timeout
    while time.monotonic() < deadline:
        error = describe_topics(settings, name)[name].error
        if not error or error.code() in _REFUSED:
            return
        time.sleep(0.1)


def _existing(settings: Settings, plan: TopicPlan, topic: Any) -> Outcome:
    replicas = min((len(it.replicas) for it in topic.partitions.values()), default=0)
    shape, config = _shape(len(topic.partitions), replicas), topic_config(settings, plan.name)
    if not config:
        unseen = "Its retention and compaction were not checked: that takes DescribeConfigs on it."
        return Outcome(plan.name, f"exists: {shape}", [unseen])
    policy, warnings = config.get("cleanup.policy", "delete"), []
    kept_ms = int(config.get("retention.ms", _FOR_EVER)) if "delete" in policy else _FOR_EVER
    kept_s = _FOR_EVER if kept_ms < 0 else kept_ms / 1000
    if "compact" in policy and plan.role in _COMPACTED:
        warnings.append(f"It is compacted: {_COMPACTED[plan.role]}. Set cleanup.policy to delete.")
    if plan.role == "feedback" and 0 <= kept_s < settings.history.horizon:
        warnings.append("Older labels are gone if Redis loses them. Set retention.ms to -1.")
    kept = "compacted" if "compact" in policy else f"kept {_how_long(kept_s)}"
    return Outcome(plan.name, f"exists: {shape}, {kept}", warnings)


def _shape(partitions: int, replicas: int = 0) -> str:
    counts = {"partition": partitions, "replica": replicas}
    return ", ".join(f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n)


def _how_long(retention_s: float) -> str:
    if retention_s == _FOR_EVER:
        return "for ever"
    return f"{retention_s / DAY:.4g} day{'s' * (retention_s != DAY)}"
