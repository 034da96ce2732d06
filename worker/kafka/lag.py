"""Ask the brokers how far the group is behind in each partition."""

from collections import defaultdict
from dataclasses import dataclass

from confluent_kafka import Consumer, IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

_EARLIEST, LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
_QUESTIONS = {
    "first": (_EARLIEST, IsolationLevel.READ_UNCOMMITTED),
    "stable": (LATEST, IsolationLevel.READ_COMMITTED),
    "end": (LATEST, IsolationLevel.READ_UNCOMMITTED),
}


@dataclass
class Backlog:
    """Offsets of one partition, each None if it could not be learned."""

    first: int | None = None
    stable: int | None = None
    """Where the oldest open transaction begins, or else the end. Nothing past it can be read."""
    end: int | None = None
    committed: int | None = None
    """Negative if the group has none."""
    fault: str | None = None
    """Why some offsets are missing, as a sentence."""


def backlogs(
    admin: AdminClient, group: Consumer, topic: str, timeout_s: float
) -> dict[int, Backlog]:
    """Fetch every partition's offsets. Raises `KafkaException` if no broker answers.

    `group` has the group's id and reads uncommitted, so it doesn't wait for open transactions.
    """
    described = admin.list_topics(topic, timeout_s).topics[topic]
    if described.error:
        raise KafkaException(described.error)
    found = {number: Backlog() for number in described.partitions}
    led: dict[int, list[TopicPartition]] = defaultdict(list)
    for number, partition in described.partitions.items():
        if partition.leader < 0:
            found[number].fault = "It has no leader."
        else:
            led[partition.leader].append(TopicPartition(topic, number))
    _note_offsets(found, admin, led, timeout_s)
    _note_commits(found, group, topic, timeout_s)
    return found


def _note_offsets(
    found: dict[int, Backlog],
    admin: AdminClient,
    led: dict[int, list[TopicPartition]],
    timeout_s: float,
) -> None:
    """Fill in log offsets. Each leader is asked separately, so a silent one hides only its own."""
    asked = [
        (leader, name, place.partition, answer)
        for leader, places in led.items()
        for name, (spec, level) in _QUESTIONS.items()
        for place, answer in admin.list_offsets(
            dict.fromkeys(places, spec), isolation_level=level, request_timeout=timeout_s
        ).items()
    ]
    for leader, name, number, answer in asked:
        try:
            setattr(found[number], name, answer.result().offset)
        except KafkaException as error:
            found[number].fault = f"Its leader, broker {leader}, fails: {error.args[0].str()}."


def _note_commits(found: dict[int, Backlog], group: Consumer, topic: str, timeout_s: float) -> None:
    # The admin client's list_consumer_group_offsets crashes the process with a segmentation fault
    # when the coordinator has moved or is loading (librdkafka 2.16).
    try:
        for place in group.committed([TopicPartition(topic, it) for it in found], timeout_s):
            found[place.partition].committed = None if place.error else place.offset
    except KafkaException as error:
        for backlog in found.values():
            fault = f"The group's coordinator fails: {error.args[0].str()}."
            backlog.fault = backlog.fault or fault
