"""Settings: a TOML file, then the environment, then flags. Each overrides the one before."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from worker.errors import SetupError
from worker.settings.detection import BUDGETS, AlertSettings, ForestSettings, HistorySettings
from worker.settings.input import InputSettings
from worker.settings.servers import HttpSettings, KafkaSettings, RedisSettings

__all__ = ["Settings", "load_settings"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FRAUD_", env_nested_delimiter="__", frozen=True, hide_input_in_errors=True
    )

    name: str = Field(
        default="fraud-worker",
        pattern=r"^[\w.-]+$",
        description="The deployment: its consumer group, and the prefix of its Redis keys.",
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="Of sampling and training.")
    kafka: KafkaSettings = KafkaSettings()
    redis: RedisSettings = RedisSettings()
    http: HttpSettings = HttpSettings()
    input: InputSettings = InputSettings()
    forest: ForestSettings = ForestSettings()
    alerts: AlertSettings = AlertSettings()
    history: HistorySettings = HistorySettings()


def load_settings(config: Path | None = None, flags: Mapping[str, Any] | None = None) -> Settings:
    """Combine the three sources. `flags` is nested as the file is."""
    try:
        stored = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
        return Settings(**_overlay(_overlay(stored, EnvSettingsSource(Settings)()), flags or {}))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise SetupError(f"Can't read the settings file {config}: {error}") from None
    except SettingsError as error:
        raise SetupError(f"Wrong setting in the environment: {error}") from None
    except ValidationError as error:
        raise SetupError(_first_fault(error)) from None


def _overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    # A budget from a later source replaces an earlier one of any kind.
    merged = {
        key: value for key, value in under.items() if not (key in BUDGETS and BUDGETS & over.keys())
    }
    for key, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _overlay(merged[key], value) if both_tables else value
    return merged


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"Unknown setting {key}: correct or remove it."
    return f"Wrong setting {key}: {fault['msg'].removeprefix('Value error, ')}."
