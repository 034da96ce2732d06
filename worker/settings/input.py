"""The `[input]` settings: how a record or a row maps to an event."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FilePath,
    SecretStr,
    field_validator,
    model_validator,
)

from worker.card_numbers import card_number_in
from worker.settings.fields import (
    FIELDS,
    NAME_FIELDS,
    TABLES,
    FieldPaths,
    Kind,
    Sensitivity,
    fields_of,
)
from worker.settings.section import (
    DOTTED_KEYS,
    ClientSettings,
    FunctionName,
    Path,
    Paths,
    matching,
    one_of,
)

MAX_FEATURES = 512
MAX_DECLARED = {"entities": 8, "codes": 16, "details": 16}
DECLARED_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
RESERVED_NAMES = frozenset((*FIELDS, "label", "features", "event", "hour", "travel", "new"))
"""The features of an entity or a code begin with its name, and built-in ones begin with these."""


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else (value,)


Scalar = bool | int | str
Choices = Annotated[tuple[Scalar, ...], BeforeValidator(_listed)]
Conditions = Annotated[dict[Path, Choices], DOTTED_KEYS]
_TRANSLATABLE = [
    name
    for name in fields_of(Kind.CODE, Kind.YES_NO)
    if FIELDS[name].sensitivity is Sensitivity.ORDINARY
]
TranslatableField = Annotated[str, one_of(*sorted([*_TRANSLATABLE, "label"]))]
NameField = Annotated[
    str,
    matching(
        "|".join([*NAME_FIELDS, rf"entities\.{DECLARED_NAME.pattern}"]),
        'list any of "id", "card", "merchant" and "entities.NAME"',
    ),
]


def _checked_names(table: dict[str, Paths]) -> dict[str, Paths]:
    """Check a table's names, and drop those set to "", as a flag does to turn one off."""
    if not all(DECLARED_NAME.fullmatch(name) and not card_number_in(name) for name in table):
        raise ValueError("a name has up to 32 of a-z, 0-9 and _, and begins with a letter")
    return {name: paths for name, paths in table.items() if any(paths)}


Declared = Annotated[dict[str, Paths], AfterValidator(_checked_names)]


class InputSettings(FieldPaths):
    """The `[input]` table: the paths of the fields, and how their values are written."""

    features: tuple[Path, ...] | None = Field(
        default=None,
        max_length=MAX_FEATURES,
        description="Your own numeric inputs. Unset: the numbers in the `features` object.",
    )
    entities: Declared = Field(
        default={}, description="Things that cards share, such as a device: a path for each name."
    )
    codes: Declared = Field(
        default={}, description="Text with few values, such as a CVV result, for ranker and rules."
    )
    details: Declared = Field(
        default={}, description="Text that is only shown, such as the merchant's name."
    )
    label: Path = Field(default="label", description="In files, whether the event was fraud.")

    format: Literal["json", "avro", "protobuf", "json-schema"] = Field(
        default="json", description="How a record's value is encoded."
    )
    function: FunctionName | None = Field(
        default=None,
        description="Your own decoding function, as `module:name` or `file.py:name`.",
    )
    registry_url: SecretStr | None = Field(default=None, description="The Schema Registry.")
    registry: ClientSettings = Field(
        default={}, repr=False, description="Passed as is to the Schema Registry client."
    )
    events: Path = Field(
        default="", description="The path of the event, or of the list of events, in a record."
    )
    envelope: Literal["debezium"] | None = Field(
        default=None, description="Read the new rows of a change stream."
    )
    keep: Conditions = Field(default={}, description="Skip an event unless all of these match.")
    skip: Conditions = Field(default={}, description="Skip an event if any of these matches.")
    values: dict[TranslatableField, dict[str, Scalar]] = Field(
        default={},
        description='For each coded field, what to read each value as; "*" is any other.',
    )

    amount_unit: Literal["major", "minor"] = Field(
        default="major", description="Whether amounts are in, say, dollars or cents."
    )
    minor_digits: dict[str, Annotated[int, Field(ge=0, le=18)]] = Field(
        default={}, description="Decimal places of currencies where yours differ from ISO 4217."
    )
    amount_scale: int | None = Field(
        default=None, ge=0, le=38, description="Decimal places of a base64 or binary decimal."
    )
    purchases: Literal["positive", "negative"] = Field(
        default="positive", description="The sign that a purchase's amount has."
    )
    refunds: Conditions = Field(
        default={}, description="An event is a refund, whatever its sign, if any of these matches."
    )
    time_unit: Literal["s", "ms", "us", "ns", "days", "excel"] | None = Field(
        default=None, description="The unit of a numeric time. Unset: inferred from its size."
    )
    time_format: str | None = Field(
        default=None, description="A `strptime` format, for times that are not ISO 8601."
    )
    time_zone: str = Field(default="UTC", description="The zone of times that name none.")
    time_is_local: bool = Field(
        default=False, description="Whether numeric times count from 1970 on that zone's clock."
    )

    card_secret: SecretStr | None = Field(
        default=None, description="The key that turns card numbers into names."
    )
    card_secret_file: FilePath | None = Field(
        default=None, description="A file that holds that key."
    )
    tokens: Annotated[tuple[NameField, ...], BeforeValidator(_listed)] = Field(
        default=(), description="Fields whose long numbers are not card numbers."
    )

    encoding: str = Field(default="utf-8", description="The encoding of CSV files.")
    sheet: Annotated[tuple[str, ...], BeforeValidator(_listed)] = Field(
        default=(), description="The sheet to read in a workbook that has several, or a list."
    )
    separator: str | None = Field(
        default=None, min_length=1, max_length=1, description="The CSV separator. Unset: detected."
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark in files. Unset: detected."
    )
    day_first: bool | None = Field(
        default=None, description="Whether 01/02/2024 in a file is in February. Unset: detected."
    )

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError('name a zone such as "UTC" or "Europe/London"') from None
        return name

    @field_validator("time_format")
    @classmethod
    def _gives_a_year(cls, form: str | None) -> str | None:
        example = datetime(2026, 3, 9, tzinfo=UTC)
        with suppress(ValueError, re.error):
            if form is None or datetime.strptime(example.strftime(form), form).year == example.year:  # noqa: DTZ007
                return form
        raise ValueError('write a strptime format with a year in it, such as "%d/%m/%Y %H:%M"')

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError('name an encoding such as "cp1252" or "utf-16"') from None
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.format != "json" and self.registry_url is None:
            raise ValueError(f"the format {self.format} needs registry_url")
        if self.function and (self.format != "json" or self.events or self.envelope):
            raise ValueError("function takes the place of format, events and envelope")
        if self.events and self.envelope:
            raise ValueError("set only one of events and envelope")
        if any(map(card_number_in, self.features or ())):
            raise ValueError("a feature's name holds a card number, and alerts would show it")
        if self.card_secret and self.card_secret_file:
            raise ValueError("set only one of card_secret and card_secret_file")
        if self.features and (len(set(self.features)) < len(self.features) or "" in self.features):
            raise ValueError("features names a path twice, or an empty one")
        if self.label and self.label in self.paths():
            raise ValueError("the label can't also be an input")
        return self

    @model_validator(mode="after")
    def _declared_apart(self) -> Self:
        for table, most in MAX_DECLARED.items():
            if len(getattr(self, table)) > most:
                raise ValueError(f"{table} has over {most} names")
        if taken := sorted(RESERVED_NAMES & {*self.entities, *self.codes}):
            raise ValueError(
                f"{taken[0]} is built in, and features begin with it: "
                "give the entity or code another name"
            )
        if pairs := [name for name in self.entities if f"{name}_all" in self.entities]:
            raise ValueError(f"two entities would have a feature {pairs[0]}_all_cards: rename one")
        names = [*self.entities, *self.codes, *self.details]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]} is in more than one of entities, codes and details")
        return self

    def declared(self, *tables: str) -> tuple[str, ...]:
        """List the fields of these tables, or of all three, spelled as "entities.device"."""
        return tuple(f"{it}.{name}" for it in tables or TABLES for name in getattr(self, it))

    def parts(self, field: str) -> tuple[str, ...]:
        """Return the paths that make up a field. There are none if it is set to ""."""
        table, _, name = field.rpartition(".")
        mapped = getattr(self, table)[name] if table else getattr(self, field)
        return tuple(filter(None, (mapped,) if isinstance(mapped, str) else mapped))

    def is_mapped(self, field: str) -> bool:
        """Tell whether the user set a path for the field, which the input must then have."""
        return field.partition(".")[0] in self.model_fields_set and bool(self.parts(field))

    def paths(self) -> tuple[str, ...]:
        """List every path that is read to make an event, once each."""
        names = (*FIELDS, "refund_amount", *self.declared())
        fields = (path for field in names for path in self.parts(field))
        conditions = (*self.keep, *self.skip, *self.refunds)
        return tuple(dict.fromkeys((*fields, *(self.features or ()), *conditions)))
