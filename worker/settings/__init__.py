"""Settings: a TOML file, then the environment, then flags. Each overrides the one before."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from worker.errors import SetupError
from worker.settings.detection import BUDGETS, AlertSettings, ForestSettings, HistorySettings
from worker.settings.faults import first_fault, misspelt_variable, setting_names
from worker.settings.input import InputSettings
from worker.settings.review import ReviewSettings
from worker.settings.section import matching
from worker.settings.servers import HttpSettings, KafkaSettings, RedisSettings

__all__ = ["Settings", "load_settings"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FRAUD_", env_nested_delimiter="__", frozen=True, hide_input_in_errors=True
    )

    name: Annotated[str, matching(r"[\w.-]+", "use only letters, digits and . _ -")] = Field(
        default="fraud-worker",
        description="The deployment: its consumer group, and the prefix of its Redis keys.",
    )
    seed: int = Field(
        default=0, ge=0, lt=2**32, description="The seed of all random sampling and training."
    )
    kafka: KafkaSettings = KafkaSettings()
    redis: RedisSettings = RedisSettings()
    http: HttpSettings = HttpSettings()
    input: InputSettings = InputSettings()
    forest: ForestSettings = ForestSettings()
    alerts: AlertSettings = AlertSettings()
    history: HistorySettings = HistorySettings()
    review: ReviewSettings = ReviewSettings()


def load_settings(config: Path | None = None, flags: Mapping[str, Any] | None = None) -> Settings:
    """Combine the three sources. `flags` is nested as the file is."""
    names = list(setting_names(Settings))
    if complaint := misspelt_variable(os.environ, names):
        raise SetupError(complaint)
    stored = _read(config) if config else {}
    try:
        return Settings(**_overlay(_overlay(stored, EnvSettingsSource(Settings)()), flags or {}))
    except SettingsError as error:
        raise SetupError(f"Wrong setting in the environment: {error}") from None
    except ValidationError as error:
        raise SetupError(first_fault(error, names)) from None


def _read(config: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(config.read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SetupError(f"Can't read the settings file {config}: {cause}.") from None


def _overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    # A budget from a later source replaces an earlier one of any kind.
    merged = {
        key: value for key, value in under.items() if not (key in BUDGETS and BUDGETS & over.keys())
    }
    for key, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _overlay(merged[key], value) if both_tables else value
    return merged
