"""The options that commands share, and how they are turned into settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from worker.errors import SetupError

if TYPE_CHECKING:
    from worker.settings import Settings
    from worker.store.models import Models

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config", "-c", metavar="FILE", envvar="FRAUD_CONFIG", help="A TOML file of settings."
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Any setting, such as alerts.rate=0.001. Repeatable."
    ),
]
KafkaOption = Annotated[
    str | None,
    typer.Option("--kafka", metavar="HOST:PORT", help="Sets kafka.bootstrap_servers."),
]
RedisOption = Annotated[str | None, typer.Option("--redis", metavar="URL", help="Sets redis.url.")]
TopicOption = Annotated[
    str | None, typer.Option("--topic", metavar="NAME", help="Sets kafka.input_topic.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="One JSON object a line.")]

FILE_ENDINGS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".gz", ".xlsx")


def names_file(subject: str) -> bool:
    """Whether an ID|FILE argument is a file. A mistyped file's name must not pass for an id."""
    exists = os.path.isfile(subject)  # noqa: PTH113 - pathlib raises for a long id.
    return exists or subject.lower().endswith(FILE_ENDINGS)


def stored_models(settings: "Settings") -> "Models":
    from worker.store.models import Models
    from worker.store.redis import connect

    return Models(connect(settings), settings)


def settings_from(
    config: Path | None,
    sets: list[str] | None,
    flags: Mapping[str, object] | None = None,
    *,
    kafka: str | None = None,
    redis: str | None = None,
) -> "Settings":
    """Load the settings for a command, and start logging.

    `flags` maps dotted settings to the values of the command's own options. None means not given.
    """
    from worker.logs import start_logging
    from worker.settings import load_settings

    start_logging()
    given = dict(map(_assignment, sets or ()))
    named = {"kafka.bootstrap_servers": kafka, "redis.url": redis, **(flags or {})}
    given |= {key: value for key, value in named.items() if value is not None}
    return load_settings(config, _nested(given))


def _assignment(text: str) -> tuple[str, object]:
    """Split KEY=VALUE. A list or table is written as in TOML; other values stay text."""
    import tomllib

    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise SetupError("Write --set as KEY=VALUE, such as --set alerts.rate=0.001.")
    if not value.startswith(("[", "{")):
        return key, value
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        raise SetupError(f'Write --set {key} as in TOML, such as ["a", "b"].') from None


def _nested(dotted: Mapping[str, object]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for key, value in dotted.items():
        # librdkafka's own names have dots in them.
        *tables, leaf = key.split(".", 2 if key.startswith("kafka.client.") else -1)
        table = root
        for name in tables:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise SetupError(f"Can't set both {name} and {key}: remove one.")
        table[leaf] = value
    return root
