"""The table of input fields: each one's name, kind, sensitivity and description.

Settings, the mapper, file readers, rules, alerts, backtests and `check` all follow this table.
To add a field, add a row here and an attribute of the same name to `EventBatch`.
Users declare more in three tables. Those fields are spelled as "entities.device" or "codes.cvv".
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pydantic import Field

from worker.settings.section import Path, Paths, Section


class Kind(Enum):
    """How a field is parsed, and what its column in an `EventBatch` holds."""

    NAME = auto()
    """Text with very many values, compared as it is written. The column holds 64-bit keys."""
    CODE = auto()
    """Text with few values, put in a normal form. The column holds 64-bit keys."""
    TIME = auto()
    """Seconds since the epoch. The `time_*` settings say how it is written."""
    MONEY = auto()
    """Major units. The `amount_*` settings say how it is written."""
    NUMBER = auto()
    YES_NO = auto()
    """1 or 0, which alerts show as true or false."""


class Sensitivity(Enum):
    """How likely a field is to hold a full card number, which decides what is kept of one."""

    CARD = auto()
    """It may well be one. A card number is replaced by its keyed hash."""
    REFERENCE = auto()
    """A long serial number can pass for one. Such a value is hashed, so it still identifies."""
    BIN = auto()
    """It may be cut from one. A whole card number is cut to its first six digits."""
    ORDINARY = auto()
    """Only by mistake. A card number in text is masked; as a number, it rejects the event."""


@dataclass(frozen=True, slots=True)
class InputField:
    name: str
    kind: Kind
    sensitivity: Sensitivity = Sensitivity.ORDINARY
    limit: float | None = None
    """For a `NUMBER`: an event whose value is beyond ±limit is rejected."""


FIELDS: dict[str, InputField] = {}
"""Every field by name, in the order of the rows below, which is also their order in alerts."""


def _field(
    name: str,
    kind: Kind,
    description: str,
    sensitivity: Sensitivity = Sensitivity.ORDINARY,
    limit: float | None = None,
) -> Any:
    """Add a field to `FIELDS`, and return its setting: a path that defaults to the field's name."""
    FIELDS[name] = InputField(name, kind, sensitivity, limit)
    return Field(default=name, description=description)


class FieldPaths(Section):
    """The settings of `[input]` that say where each field is in a record or a row."""

    id: Paths = _field(
        "id",
        Kind.NAME,
        "The event's id, or a list of paths that make it up together.",
        Sensitivity.REFERENCE,
    )
    time: Paths = _field(
        "time", Kind.TIME, "When it happened, or a list of its parts, the date first."
    )
    card: Paths = _field("card", Kind.NAME, "The card's token or number.", Sensitivity.CARD)
    amount: Path = _field("amount", Kind.MONEY, "The amount; negative for a refund.")
    # Not a field of its own: the mapper subtracts it from the amount.
    refund_amount: Path = Field(
        default="", description="A refund's amount, if it has its own column, such as Credit."
    )
    currency: Path = _field("currency", Kind.CODE, "An ISO 4217 code or number.")
    merchant: Paths = _field("merchant", Kind.NAME, "The merchant.", Sensitivity.REFERENCE)
    category: Path = _field("category", Kind.CODE, "The merchant's category.")
    country: Path = _field("country", Kind.CODE, "The merchant's country.")
    channel: Path = _field("channel", Kind.CODE, "How the card was used, such as online.")
    approved: Path = _field("approved", Kind.YES_NO, "Whether it was approved.")
    bin: Path = _field("bin", Kind.CODE, "The card's first six or eight digits.", Sensitivity.BIN)
    lat: Path = _field("lat", Kind.NUMBER, "The merchant's latitude, in degrees.", limit=90.0)
    lon: Path = _field("lon", Kind.NUMBER, "The merchant's longitude, in degrees.", limit=360.0)


def fields_of(*kinds: Kind) -> tuple[str, ...]:
    """List the names of the fields of these kinds, one kind after another."""
    return tuple(name for kind in kinds for name, field in FIELDS.items() if field.kind is kind)


NAME_FIELDS = fields_of(Kind.NAME)
KEYED_FIELDS = fields_of(Kind.NAME, Kind.CODE)
"""The text fields. A batch holds a key for each value, and 0 where the event has none."""
NUMBER_FIELDS = fields_of(Kind.MONEY, Kind.YES_NO, Kind.NUMBER)
"""The fields that rules compare as numbers. A batch holds NaN where the event has none."""

TABLES = ("entities", "codes", "details")
"""The tables of `[input]` that declare fields, and the objects of an alert that show them."""


def table_of(field: str) -> str:
    """Return the table that declares a field, or "" for one that is built in."""
    return field.rpartition(".")[0]


def described(field: str) -> InputField:
    """Describe any field, built in or declared."""
    if table_of(field) == "entities":
        return InputField(field, Kind.NAME, Sensitivity.REFERENCE)
    return InputField(field, Kind.CODE) if table_of(field) else FIELDS[field]
