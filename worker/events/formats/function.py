"""A user's own decoding function, for records that no mapping can describe."""

import importlib
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from worker.errors import MalformedEvent, SetupError
from worker.events.cards import masked
from worker.events.formats import TOMBSTONE, Message, arrival_s
from worker.events.layout import Layout
from worker.events.outcomes import Sieve, Skip, Unusable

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
    def __init__(self, name: str, layout: Layout) -> None:
        self._function, self._layout = _load(name), layout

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
            raise Unusable("function_failed", self._describe(error)) from None
        if events is None:
            raise _DECLINED
        return events

    def _describe(self, error: Exception) -> str:
        """Its kind and line, since an exception's own message often quotes the payload."""
        call = error.__traceback__.tb_next if error.__traceback__ else None
        line = f" at line {call.tb_lineno}" if call else ""
        return f"input.function raised {type(error).__name__}{line}."


def _load(name: str) -> Callable[[Record], Any]:
    place, _, attribute = name.rpartition(":")
    try:
        found = (
            runpy.run_path(place) if place.endswith(".py") else vars(importlib.import_module(place))
        )
    except Exception as error:
        raise SetupError(f"Can't load input.function: {type(error).__name__}: {error}") from None
    function: Callable[[Record], Any] | None = found.get(attribute)
    if not callable(function):
        raise SetupError(f"Wrong setting input.function: {place} has no function {attribute}.")
    return function
