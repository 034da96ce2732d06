"""Decode records with the user's own function, for formats that no mapping can describe."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from worker.card_numbers import masked
from worker.errors import MalformedEvent, SetupError
from worker.events.extract.schema import RecordSchema
from worker.events.formats.interface import TOMBSTONE, Message, arrival_s
from worker.events.rejections import DroppedRows, Reject, Skip
from worker.settings.functions import failure_of, load_function

_FILTERED = Skip("filtered")


@dataclass(frozen=True, slots=True)
class Record:
    """The argument of the user's function, which returns a dict, a list of them, or None.

    None skips the record.
    """

    value: bytes = field(repr=False)
    _message: Message = field(repr=False)

    @property
    def timestamp(self) -> float:
        """The record's Kafka timestamp in seconds, or NaN. In a file, its line's number."""
        return float(arrival_s([self._message])[0])

    @property
    def headers(self) -> dict[str, bytes | None]:
        return dict(self._message.headers() or ())


class UserFunction:
    """Calls `input.function` on each record. An exception from it rejects only that record.

    A `SetupError` from it stops the run.
    """

    def __init__(self, name: str, record_schema: RecordSchema) -> None:
        self._function, self._record_schema = load_function(name, "input.function"), record_schema

    def read(
        self, values: list[bytes | None], messages: Sequence[Message], dropped: DroppedRows
    ) -> list[Any]:
        events: list[Any] = [None] * len(values)
        for row, value in enumerate(values):
            try:
                events[row] = self._call(value, messages[row])
            except (Reject, Skip) as why:
                dropped.add_row(row, why)
        return self._record_schema.convert(events, dropped)

    def _call(self, value: bytes | None, message: Message) -> Any:
        if not value:
            raise TOMBSTONE
        try:
            events = self._function(Record(value, message))
        except SetupError:
            raise
        except MalformedEvent as error:
            raise Reject("function_failed", masked(str(error))[:200]) from None
        except Exception as error:
            raise Reject("function_failed", failure_of("input.function", error)) from None
        if events is None:
            raise _FILTERED
        return events
