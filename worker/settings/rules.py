"""Rules as users write them: in the settings, and in a file of their own."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from worker.card_numbers import card_number_in
from worker.errors import SetupError
from worker.settings.faults import first_fault
from worker.settings.section import Section, matching

MOST_RULES = 200
_LARGEST_FILE = 2**20
_LIST_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_LIST_NAME_ADVICE = "a list's name has up to 64 letters, digits and . _ -"

Values = bool | str | int | float | list[str | int | float]
"""One value, or several of which any will do."""


class Comparison(Section):
    """What a value must meet. The parts that are given must all hold."""

    model_config = ConfigDict(serialize_by_alias=True)

    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None
    in_list: Annotated[str, matching(_LIST_NAME, _LIST_NAME_ADVICE)] | None = None
    negated: "Comparison | Values | None" = Field(default=None, alias="not")

    @property
    def bounds(self) -> dict[str, float]:
        return self.model_dump(exclude={"in_list", "negated"}, exclude_none=True)

    @model_validator(mode="after")
    def _has_a_part(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError("give above, at_least, below, at_most, in_list or not")
        return self


def lists_in(wanted: Comparison | Values | None) -> Iterator[str]:
    """Yield the name of each list that a condition tests."""
    while isinstance(wanted, Comparison):
        if wanted.in_list:
            yield wanted.in_list
        wanted = wanted.negated


def _with_dotted_names(when: Any) -> Any:
    """TOML reads an unquoted `codes.cvv = "N"` as a table within a table. Undo that."""
    if not isinstance(when, dict):
        return when
    flat: dict[str, Any] = {}
    for name, wanted in when.items():
        if name in ("entities", "codes", "features") and isinstance(wanted, dict):
            flat |= {f"{name}.{own}": it for own, it in wanted.items()}
        else:
            flat[name] = wanted
    return flat


class Rule(Section):
    """Conditions on fields and features, which must all hold for the action to be taken."""

    name: str = Field(min_length=1)
    action: Literal["flag", "suppress", "shadow"] = "flag"
    when: Annotated[dict[str, Comparison | Values], BeforeValidator(_with_dotted_names)] = Field(
        min_length=1
    )


class RuleFile(Section):
    """The live rules. `rules = []` says that there are none, which an empty file does not."""

    rules: tuple[Rule, ...] = Field(max_length=MOST_RULES)


def read_rules(path: Path) -> tuple[Rule, ...]:
    """Read a file of `[[rules]]` tables. Raises `SetupError`, quoting no value."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise SetupError(f"{path} is over 1 MiB: put long sets of values in lists.")
        tables = tomllib.loads(data.decode("utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SetupError(f"Can't read the rules in {path}: {cause}.") from None
    if "rules" not in tables:
        raise SetupError(f"{path} has no [[rules]] table. For no rules at all, write rules = [].")
    try:
        return RuleFile.model_validate(tables).rules
    except ValidationError as error:
        raise SetupError(f"{path}: {first_fault(error, [])}") from None


def require_list_name(name: str) -> None:
    if not re.fullmatch(_LIST_NAME, name) or card_number_in(name):
        raise SetupError(f"Choose another name: {_LIST_NAME_ADVICE}, and holds no card number.")
