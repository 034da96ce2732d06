"""What every group of settings has in common."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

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


Seconds = Annotated[float, BeforeValidator(seconds), Field(ge=0)]
