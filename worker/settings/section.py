"""The base class of every table of settings, and the types of value that they share."""

import json
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    TypeAdapter,
)

_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Section(BaseModel):
    """A table of the settings file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def seconds(duration: str | float) -> float:
    """Read a duration such as "30m" or "7d". A bare number is in seconds."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|[smhdw])?", str(duration).strip().lower())
    if match is None:
        raise ValueError('write a duration such as "90s", "30m", "12h" or "7d"')
    return float(match[1]) * _UNIT_S[match[2] or "s"]


def moment(given: object, choices: str = "a time") -> datetime:
    """Read a time, which is in UTC unless it names a zone. `choices` goes into the error."""
    try:
        time = TypeAdapter(datetime).validate_python(given)
    except ValueError:
        raise ValueError(f"write {choices} like 2026-03-09T14:00Z") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def matching(pattern: str, advice: str) -> AfterValidator:
    """Validate as pydantic's `pattern` does, but with `advice` as the error message."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def one_of(*choices: str) -> GetPydanticSchema:
    """Validate as `Literal[choices]` would, for choices that are computed."""
    return GetPydanticSchema(lambda _, schema_of: schema_of(Literal[choices]))


def _checked_path(path: str) -> str:
    if re.search(r'["\x00-\x1f]|\\(?!\.)', path):
        raise ValueError("a path can hold no quote, control code or lone backslash")
    return path.strip()


def _flattened(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{rest}": leaf for rest, leaf in _flattened(value).items()}
        else:
            flat[key] = value
    return flat


DOTTED_KEYS = BeforeValidator(_flattened)
"""TOML reads an unquoted `a.b = 1` as a table within a table. This makes it "a.b" again."""

Path = Annotated[str, AfterValidator(_checked_path)]
"""Where a value is in a record, such as "merchant.id", or the name of a file's column."""
Paths = Path | tuple[Path, ...]
"""One path, or several whose values are joined."""
Seconds = Annotated[float, BeforeValidator(seconds), Field(ge=0)]
Time = Annotated[datetime, BeforeValidator(lambda given: moment(given))]
FunctionName = Annotated[str, matching(r".+:\w+", 'write "module:name" or "file.py:name"')]
ClientSettings = Annotated[dict[str, str | int | float | bool], DOTTED_KEYS]
"""Properties that go to a library as they are."""


def listed(values: Any) -> Any:
    """Split a list that was given as text, as in the environment: JSON, or words and commas."""
    if not isinstance(values, str):
        return values
    is_json = '"' in values or values == "[]"
    return json.loads(values) if is_json else values.replace(",", " ").split()
