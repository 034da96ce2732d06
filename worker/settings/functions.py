"""Loads a user's own function, named in a setting as `module:name` or `file.py:name`."""

import importlib
import runpy
from collections.abc import Callable
from typing import Any

from worker.errors import SetupError


def load_function(name: str, setting: str) -> Callable[..., Any]:
    place, _, attribute = name.rpartition(":")
    try:
        found = (
            runpy.run_path(place) if place.endswith(".py") else vars(importlib.import_module(place))
        )
    except Exception as error:
        raise SetupError(f"Can't load {setting}: {type(error).__name__}: {error}") from None
    function: Callable[..., Any] | None = found.get(attribute)
    if not callable(function):
        raise SetupError(f"Wrong setting {setting}: {place} has no function {attribute}.")
    return function


def failure_of(setting: str, error: Exception) -> str:
    """Say what the function raised and where, without its message, which may quote the input."""
    call = error.__traceback__.tb_next if error.__traceback__ else None
    line = f" at line {call.tb_lineno}" if call else ""
    return f"{setting} raised {type(error).__name__}{line}."
