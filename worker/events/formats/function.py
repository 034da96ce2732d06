"""A user's own decoding function, for records that no mapping can describe."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from worker.card_numbers import masked
from worker.errors import MalformedEvent, SetupError
from worker.events.extract.schema import RecordSchema
from worker.events.formats.interface import TOMBSTONE, Message, arrival_s
from worker.events.rejections import Sieve, Skip, Unusable
from worker.settings.functions import failure_of, load_function

_DECLINED = Skip("filtered")


@dataclass(frozen=True, slots=True)
class Record:
    """What the function is given. It returns a dictionary, a list of them, or None to skip."""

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
    def __init__(self, name: str, layout: RecordSchema) -> None:
        self._function, self._layout = load_function(name, "input.function"), layout

    def read(
        self, values: list[bytes | None], messages: Sequence[Message], sieve: Sieve
    ) -> list[Any]:
        events: list[Any] = [None] * len(values)
        for row, value in enumerate(values):
            try:
                events[row] = self._call(value, messages[row])
            except (Unusable, Skip) as why:
                sieve.drop_row(row, why)
        return self._layout.convert(events, sieve)

    def _call(self, value: bytes | None, message: Message) -> Any:
        if not value:
            raise TOMBSTONE
        try:
            events = self._function(Record(value, message))
        except SetupError:
            raise
        except MalformedEvent as error:
            raise Unusable("function_failed", masked(str(error))[:200]) from None
        except Exception as error:
            raise Unusable("function_failed", failure_of("input.function", error)) from None
        if events is None:
            raise _DECLINED
        return events
