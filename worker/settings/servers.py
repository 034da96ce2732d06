"""Where Kafka and Redis are, and how the worker uses them."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    TypeAdapter,
    field_validator,
    model_validator,
)

from worker.settings.dotted import flattened
from worker.settings.section import Seconds, Section

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
ClientSettings = dict[str, str | int | float | bool]

_DELIVERY = "exactly-once delivery depends on the worker's own value"
_RESERVED = {
    "bootstrap.servers": "set kafka.bootstrap_servers",
    "metadata.broker.list": "set kafka.bootstrap_servers",
    "group.id": "set name, which is the consumer group",
    "auto.offset.reset": "set kafka.start_from",
    "partition.assignment.strategy": "the worker hands partitions over cooperatively",
    "acks": _DELIVERY,
    "request.required.acks": _DELIVERY,
    "auto.commit.enable": _DELIVERY,
    "enable.auto.commit": _DELIVERY,
    "enable.auto.offset.store": _DELIVERY,
    "enable.idempotence": _DELIVERY,
    "enable.partition.eof": _DELIVERY,
    "isolation.level": _DELIVERY,
    "transactional.id": _DELIVERY,
}


class KafkaSettings(Section):
    bootstrap_servers: str = Field(
        default="localhost:9092", min_length=1, description="Brokers, as host:port,host:port."
    )
    input_topic: Topic = Field(default="transactions", description="Events, keyed by card.")
    alerts_topic: Topic = Field(default="alerts", description="Where alerts go.")
    feedback_topic: Topic = Field(
        default="feedback", description="Verdicts and chargebacks. It need not exist."
    )
    dead_letter_topic: Topic = Field(
        default="dead-letters", description="Where the position and cause of a rejected record go."
    )
    start_from: Literal["earliest", "latest"] | datetime = Field(
        default="earliest",
        description='Where a partition never read before starts: "earliest", "latest" or a time.',
    )
    max_replay: int = Field(
        default=5_000_000,
        ge=0,
        description="Most records of one partition that are read again to rebuild its history.",
    )
    max_rejections_in_a_row: int = Field(
        default=1000,
        ge=0,
        description="Stop after this many rejected records in a row in a partition; 0 never stops.",
    )
    check_keying: bool = Field(
        default=True, description="Stop when cards' events are spread over partitions."
    )
    connect_timeout: Seconds = Field(
        default=10.0, gt=0, description="How long a command waits for a broker when it starts."
    )
    client: Annotated[ClientSettings, BeforeValidator(flattened)] = Field(
        default={}, repr=False, description="librdkafka properties, given to every client."
    )

    @field_validator("start_from", mode="before")
    @classmethod
    def _an_end_or_a_time(cls, start: Any) -> Any:
        if str(start).lower() in ("earliest", "latest"):
            return start.lower()
        try:
            time = TypeAdapter(datetime).validate_python(start)
        except ValueError:
            raise ValueError(
                'write "earliest", "latest" or a time like 2026-03-09T14:00Z'
            ) from None
        return time if time.tzinfo else time.replace(tzinfo=UTC)

    @field_validator("client")
    @classmethod
    def _leaves_delivery_alone(cls, client: ClientSettings) -> ClientSettings:
        for name in client:
            if reason := _RESERVED.get(name.removeprefix("topic.")):
                raise ValueError(f"remove {name}: {reason}")
        return client

    @model_validator(mode="after")
    def _no_loop(self) -> Self:
        topics = (self.input_topic, self.alerts_topic, self.feedback_topic, self.dead_letter_topic)
        if len(set(topics)) < len(topics):
            raise ValueError("the input, alerts, feedback and dead-letter topics must all differ")
        return self


class RedisSettings(Section):
    url: SecretStr = Field(
        default=SecretStr("redis://localhost:6379/0"),
        description="Where snapshots and models live.",
    )
    snapshot_every: Seconds = Field(
        default=60.0, gt=0, description="How often a partition that has changed is saved."
    )
    keep_models: int = Field(
        default=20, ge=2, description="How many recent models are kept, besides a pinned one."
    )


class HttpSettings(Section):
    port: int = Field(
        default=9464, ge=0, le=65535, description="Port of /metrics, /healthz and /readyz."
    )
