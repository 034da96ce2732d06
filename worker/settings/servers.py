"""Where Kafka and Redis are, and how the worker uses them."""

from pydantic import Field, SecretStr

from worker.settings.section import Section


class KafkaSettings(Section):
    bootstrap_servers: str = "localhost:9092"
    input_topic: str = "transactions"
    alerts_topic: str = "alerts"
    feedback_topic: str = "feedback"
    dead_letter_topic: str = "dead-letters"
    client: dict[str, str | int | float | bool] = Field(default={}, repr=False)


class RedisSettings(Section):
    url: SecretStr = SecretStr("redis://localhost:6379/0")


class HttpSettings(Section):
    port: int = Field(default=9464, ge=0, le=65535)
