"""Joining and leaving a consumer group."""

import sys
import threading
from typing import Any

from confluent_kafka import Consumer

from worker.kafka import member_config, new_client
from worker.settings import Settings

_LEAVE_S = 4.0


def group_consumer(settings: Settings, **extra: Any) -> Consumer:
    """A consumer that gives up only the partitions that move, under either group protocol."""
    return new_client(Consumer, member_config(settings, **extra))


def generation(membership: bytes) -> int:
    """From a consumer's group metadata, which has no accessor: a tag, a colon, then this."""
    return int.from_bytes(membership.partition(b":")[2][:4], sys.byteorder, signed=True)


def leave(consumer: Consumer) -> None:
    """Close the consumer, without waiting long for a broker that is away."""
    closing = threading.Thread(target=consumer.close, name="leave", daemon=True)
    closing.start()
    closing.join(_LEAVE_S)
