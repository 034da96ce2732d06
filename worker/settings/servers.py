"""Settings of Kafka, Redis and the worker's own HTTP server."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    FilePath,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import NoDecode

from worker.errors import SetupError
from worker.settings.section import (
    DOTTED_KEYS,
    ClientSettings,
    FunctionName,
    Seconds,
    Section,
    listed,
    matching,
    moment,
)

Topic = Annotated[str, matching(r"[A-Za-z0-9._-]{1,249}", "use 1 to 249 letters, digits and . _ -")]
Address = Annotated[str, matching(r"[^\s,/@]+:\d{1,5}", "write host:port")]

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
    "test.mock.num.brokers": _DELIVERY,
}


def _secret_in(path: Path) -> str:
    """Read a secret from a file, without the line ending that an editor or `echo` adds."""
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise SetupError(f"Can't read the secret in {path}: {cause}.") from None


def _secret(text: SecretStr | None, path: Path | None) -> str | None:
    return _secret_in(path) if path else text.get_secret_value() if text else None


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
    client: ClientSettings = Field(
        default={}, repr=False, description="librdkafka properties, given to every client."
    )
    client_files: Annotated[dict[str, FilePath], DOTTED_KEYS] = Field(
        default={}, description="librdkafka properties whose values are read from files."
    )
    token_function: FunctionName | None = Field(
        default=None,
        description="Your own source of OAuth tokens, as `module:name` or `file.py:name`.",
    )

    def properties(self) -> ClientSettings:
        """Return all the user's librdkafka properties, including the secrets in files."""
        return self.client | {name: _secret_in(path) for name, path in self.client_files.items()}

    @field_validator("start_from", mode="before")
    @classmethod
    def _an_end_or_a_time(cls, start: Any) -> Any:
        if str(start).lower() in ("earliest", "latest"):
            return start.lower()
        return moment(start, '"earliest", "latest" or a time')

    @field_validator("client", "client_files")
    @classmethod
    def _leaves_delivery_alone(cls, client: ClientSettings) -> ClientSettings:
        for name in client:
            if reason := _RESERVED.get(name.removeprefix("topic.")):
                raise ValueError(f"remove {name}: {reason}")
        return client

    @model_validator(mode="after")
    def _security_is_switched_on(self) -> Self:
        """Refuse SASL and SSL properties unless `security.protocol` turns them on.

        librdkafka would ignore them, and connect in the clear or anonymously.
        """
        protocol = str(self.client.get("security.protocol", "")).lower()
        names = [*self.client, *self.client_files]
        if twice := self.client.keys() & self.client_files.keys():
            raise ValueError(f"set {min(twice)} in only one of client and client_files")
        if self.token_function and "sasl" not in protocol:
            raise ValueError('token_function needs security.protocol = "SASL_SSL" in client')
        for name in names:
            if (kind := name.partition(".")[0]) in ("sasl", "ssl") and kind not in protocol:
                raise ValueError(f"{name} needs a security.protocol with {kind.upper()} in client")
        return self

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
    password: SecretStr | None = Field(default=None, description="Overrides the one in the URL.")
    password_file: FilePath | None = Field(
        default=None, description="A file that holds the password."
    )
    ca_file: FilePath | None = Field(
        default=None, description="Certificates to trust, in PEM, besides the system's."
    )
    cert_file: FilePath | None = Field(
        default=None, description="The worker's certificate, in PEM, for mutual TLS."
    )
    key_file: FilePath | None = Field(
        default=None, description="Its key, unless that is in the same file."
    )
    sentinels: Annotated[tuple[Address, ...], NoDecode, BeforeValidator(listed)] = Field(
        default=(), description="Each as host:port. The URL's host is then the primary's name."
    )
    sentinel_user: str | None = Field(default=None, description="The user on the Sentinels.")
    sentinel_password: SecretStr | None = Field(default=None, description="That user's password.")
    sentinel_password_file: FilePath | None = Field(
        default=None, description="A file that holds that password."
    )
    snapshot_every: Seconds = Field(
        default=60.0, gt=0, description="How often a partition that has changed is saved."
    )
    keep_models: int = Field(
        default=20, ge=2, description="How many recent models are kept, besides a pinned one."
    )

    def passwords(self) -> tuple[str | None, str | None]:
        """Return the passwords of Redis and of the Sentinels, where set apart from the URL."""
        return (
            _secret(self.password, self.password_file),
            _secret(self.sentinel_password, self.sentinel_password_file),
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in ("password", "sentinel_password"):
            if getattr(self, name) and getattr(self, f"{name}_file"):
                raise ValueError(f"set only one of {name} and {name}_file")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        encrypted = self.url.get_secret_value().startswith("rediss://")
        if (self.ca_file or self.cert_file) and not encrypted:
            raise ValueError("certificates need TLS: start url with rediss://")
        return self


class HttpSettings(Section):
    host: str = Field(
        default="127.0.0.1", min_length=1, description="The address to listen on; 0.0.0.0 is all."
    )
    port: int = Field(
        default=9464,
        ge=0,
        le=65535,
        description="Port of /metrics, /healthz and /readyz; 0 is any that is free.",
    )
    stuck_after: Seconds = Field(
        default=120.0,
        gt=0,
        description="/healthz fails when the main loop is blocked for this long.",
    )
