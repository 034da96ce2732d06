"""Describes a mistake in the settings in one line that names the setting and quotes no value."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from pydantic import BaseModel, ValidationError

_UNION_MEMBER = re.compile(r"str|int|float|bool|datetime|[a-z-]+\[.*\]")
"""What pydantic puts in a location, between our names, where a value may have several types."""
_PLAIN_WORDS = {"tuple_type": 'write a list, as ["a", "b"]', "model_type": "write a table"}


def setting_names(model: type[BaseModel]) -> Iterator[str]:
    """Yield every setting's dotted name, as `--set` takes it."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from (f"{name}.{inner}" for inner in setting_names(type(field.default)))
        else:
            yield field.alias or name


def first_fault(error: ValidationError, names: list[str]) -> str:
    """Describe pydantic's first error, suggesting one of `names` for an unknown setting."""
    fault = error.errors()[0]
    key = ".".join(part for part in map(str, fault["loc"]) if not _UNION_MEMBER.fullmatch(part))
    if fault["type"] != "extra_forbidden":
        advice = _PLAIN_WORDS.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        return f"Wrong setting {key}: {advice}."
    # In a file, a key under the wrong heading is as common as a misspelt one.
    elsewhere = [name for name in names if name.split(".")[-1] == fault["loc"][-1]]
    meant = elsewhere or get_close_matches(key, names, 1, 0.8)
    advice = f"did you mean {meant[0]}?" if meant else "correct or remove it."
    return f"Unknown setting {key}: {advice}"


def misspelt_variable(variables: Collection[str], names: list[str]) -> str | None:
    """Describe an environment variable that was meant as a setting, but would be ignored.

    Other programs may have FRAUD_ variables too, so only one that resembles ours counts.
    """
    proper = [f"FRAUD_{name.replace('.', '__').upper()}" for name in names]
    tables = {name.partition("__")[0] for name in proper}
    given = {variable.upper() for variable in variables}
    for variable in sorted(it for it in given if it.startswith("FRAUD_")):
        if variable.partition("__")[0] in tables:
            continue
        unset = (it for it in proper if it not in given)
        if meant := next((it for it in unset if it.replace("__", "_") == variable), None):
            return f"Unknown variable {variable}: did you mean {meant}?"
        if "__" in variable:
            return f"Unknown variable {variable}: correct or remove it."
    return None
