"""Events as columns: what every source produces and the detector consumes."""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from worker.arrays import Bools, Floats, Ints, Keys
from worker.settings.fields import KEYED_FIELDS, TABLES, table_of

if TYPE_CHECKING:
    import polars as pl


class EventText(Protocol):
    """Looks up the text that a batch's keys stand for, only for the rows that are shown."""

    def column(self, field: str, rows: Ints) -> list[str | None]:
        """Return a text field's values at these `text_row`s. Card numbers are hidden."""
        ...

    def series(self, field: str, rows: Ints) -> "pl.Series":
        """Return the same as `column` in a polars series, which is faster for many rows."""
        ...


@dataclass(frozen=True, slots=True)
class EventBatch:
    """Valid events in arrival order. Arrays are writable, C-contiguous and of one length.

    There is a column for each input field of `settings.fields`. A text field's column holds
    `key_of(text)`, or 0 where the event lacks the field. Any other holds NaN there.
    """

    id: Keys
    card: Keys
    merchant: Keys
    category: Keys
    country: Keys
    currency: Keys
    channel: Keys
    bin: Keys
    time: Floats
    """Seconds since the epoch, always finite."""
    amount: Floats
    """Major units, negative for a refund, NaN where absent."""
    approved: Floats
    """1, 0, or NaN where absent."""
    lat: Floats
    lon: Floats
    remote: Bools
    """The channel says that the card was not present."""
    quiet: Bools
    """Learn from the event but raise no alert, as for a database snapshot's old rows."""
    features: Floats
    """(events, len(feature_names)); NaN where an event lacks one."""
    feature_names: tuple[str, ...]
    entities: Keys
    """(events, len(entity_names)); 0 where an event lacks one. Keyed by the card secret, if any."""
    entity_names: tuple[str, ...]
    codes: Keys
    """(events, len(code_names)); 0 where an event lacks one."""
    code_names: tuple[str, ...]
    detail_names: tuple[str, ...]
    """Details have no keys, only `texts`."""
    partition: Ints
    """0 for files."""
    offset: Ints
    """The record's offset, or the row's number from 0."""
    text_row: Ints
    """Each event's row in `text`, which `take` leaves whole."""
    text: EventText
    arrived: Floats | None = None
    """The timestamps of the events' Kafka records, where labels need them."""

    def __len__(self) -> int:
        return len(self.id)

    def take(self, rows: slice | Ints | Bools) -> Self:
        """Select some of the events. A slice shares memory with this batch."""
        parts: list[Any] = [it[rows] if type(it) is np.ndarray else it for it in _values(self)]
        return type(self)(*parts)

    @property
    def declared(self) -> tuple[str, ...]:
        """The entities, codes and details, spelled as "entities.device"."""
        names = (self.entity_names, self.code_names, self.detail_names)
        return tuple(
            f"{table}.{it}" for table, own in zip(TABLES, names, strict=True) for it in own
        )

    def keys(self, field: str) -> Keys:
        """Return the keys of a built-in text field, of "entities.NAME" or of "codes.NAME"."""
        table, _, name = field.rpartition(".")
        if table == "entities":
            return np.ascontiguousarray(self.entities[:, self.entity_names.index(name)])
        if table == "codes":
            return np.ascontiguousarray(self.codes[:, self.code_names.index(name)])
        column: Keys = getattr(self, field)
        return column

    def has(self, field: str) -> Bools:
        """Tell which events have a value for an input field, built in or declared."""
        if table_of(field) == "details":
            return np.array([text is not None for text in self.texts(field)], np.bool_)
        is_keyed = field in KEYED_FIELDS or table_of(field)
        present: Bools = self.keys(field) != 0 if is_keyed else ~np.isnan(getattr(self, field))
        return present

    def texts(self, field: str) -> list[str | None]:
        """Return a text field's value for every event."""
        return self.text.column(field, self.text_row)


_values = attrgetter(*(field.name for field in fields(EventBatch)))
