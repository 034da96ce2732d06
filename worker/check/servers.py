"""Try the connections, the topics, and all else that `run` needs of the servers."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from redis import Redis

from worker.check.trials import Trials
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.formats import registry_client
from worker.events.formats.interface import RegistryUnavailable
from worker.kafka.topics import MissingTopic, require_topics
from worker.settings import Settings
from worker.store.coordination import require_same_secret
from worker.store.redis import connect, redis_errors, redis_key, report_eviction

_SCRATCH_S = 60


@dataclass(frozen=True, slots=True)
class Probe:
    subject: str
    result: str
    passed: bool


def probe_servers(settings: Settings) -> list[Probe]:
    """Try Kafka, Redis and any schema registry. The first probe is the input topic's."""
    probes = _probe_kafka(settings)
    probes.append(_try("Redis", partial(_redis, settings)))
    if settings.input.format != "json":
        probes.append(_try("Schema Registry", partial(_registry, settings)))
    return probes


def _probe_kafka(settings: Settings) -> list[Probe]:
    kafka, subject = settings.kafka, f"topic {settings.kafka.input_topic}"
    try:
        probes = [Probe(subject, _topic(settings, kafka.input_topic), True)]
    except MissingTopic as error:
        probes = [Probe(subject, str(error), False)]
    except SetupError as error:  # Each further probe would wait, and fail in the same way.
        return [Probe(subject, str(error), False)]
    for topic in (kafka.alerts_topic, kafka.dead_letter_topic):
        probes.append(_try(f"topic {topic}", partial(_topic, settings, topic)))
    probes.append(_try(f"topic {kafka.feedback_topic}", partial(_feedback_topic, settings)))
    if probes[0].passed:
        trials = Trials(settings)
        probes += [_try("transactions", trials.transactions), _try("consumer group", trials.group)]
    return probes


def _try(subject: str, attempt: Callable[[], str]) -> Probe:
    try:
        return Probe(subject, attempt(), True)
    except (SetupError, RegistryUnavailable) as error:
        return Probe(subject, str(error), False)


def _topic(settings: Settings, topic: str) -> str:
    partitions = require_topics(settings, topic)[topic]
    return f"{partitions} partition{'s' * (partitions != 1)}"


def _feedback_topic(settings: Settings) -> str:
    try:
        return _topic(settings, settings.kafka.feedback_topic)
    except SetupError:
        return "not usable, so nothing is learned from verdicts or chargebacks"


def _redis(settings: Settings) -> str:
    fingerprint = CardNames(settings.input, may_number=True).fingerprint
    with connect(settings) as redis:
        report_eviction(redis)
        require_same_secret(redis, settings, fingerprint, remember=False)
        with redis_errors(redis):
            _write_and_delete(redis, redis_key(settings, "check", uuid.uuid4().hex))
    return "answers, and takes writes"


def _write_and_delete(redis: Redis, key: str) -> None:
    """Run each kind of command that a worker uses, on a scratch key."""

    def renew(pipeline: Any) -> None:
        pipeline.ttl(key)
        pipeline.multi()
        pipeline.persist(key).expire(key, _SCRATCH_S)

    redis.set(key, 1, ex=_SCRATCH_S)
    try:
        redis.exists(key)
        redis.transaction(renew, key)
        redis.unlink(key)
        redis.hset(key, "field", "1")
        redis.hgetall(key)
    finally:
        redis.delete(key)


def _registry(settings: Settings) -> str:
    client = registry_client.connect(settings.input)
    with registry_client.asking_registry():
        client.get_schema_types()
    return "answers"
