"""Convert decimals and times using the Kafka Connect schema that each record carries."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any

import msgspec

from worker.events.extract.paths import Steps, list_steps, routes
from worker.events.extract.raw_columns import EPOCH, RawColumn
from worker.events.mapping.numbers import scaled
from worker.settings.fields import Kind, fields_of
from worker.settings.input import InputSettings

SCHEMA = ("schema",)

_CACHED_SCHEMAS = 64
_WALL_EPOCH = EPOCH.replace(tzinfo=None)
_PAYLOAD = "payload"
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_DATE, _CLOCK, _DATE_AND_CLOCK = slice(10), slice(11, None), slice(None)
_TIMES = {  # Nanoseconds in a unit, and the part of ISO 8601 that it fills. All lack a zone.
    "org.apache.kafka.connect.data.Date": (86400 * 10**9, _DATE),
    "org.apache.kafka.connect.data.Time": (10**6, _CLOCK),
    "io.debezium.time.Date": (86400 * 10**9, _DATE),
    "io.debezium.time.Time": (10**6, _CLOCK),
    "io.debezium.time.MicroTime": (10**3, _CLOCK),
    "io.debezium.time.NanoTime": (1, _CLOCK),
    "io.debezium.time.Timestamp": (10**6, _DATE_AND_CLOCK),
    "io.debezium.time.MicroTimestamp": (10**3, _DATE_AND_CLOCK),
    "io.debezium.time.NanoTimestamp": (1, _DATE_AND_CLOCK),
}

_Converter = Callable[[Any], Any]


class ConnectSchemas:
    """Applies Connect's logical types to times, amounts, coordinates and custom features.

    Ids and codes are left encoded, since they are only compared for equality.
    """

    def __init__(self, settings: InputSettings) -> None:
        fields = (*fields_of(Kind.TIME, Kind.MONEY, Kind.NUMBER), "refund_amount")
        paths = [path for it in fields for path in settings.parts(it)]
        every = (
            it for path in (*paths, *(settings.features or ())) for it in routes(path, settings)
        )
        whole = {
            (top, steps): steps if top else list_steps(settings) + steps for top, steps in every
        }
        self._routes = {route: it[1:] for route, it in whole.items() if it[0] == _PAYLOAD}
        self.may_apply = bool(self._routes)
        self._cached_converters = lru_cache(_CACHED_SCHEMAS)(self._converters)

    def convert(self, schemas: list[Any], found: Sequence[dict[Steps, RawColumn]]) -> None:
        """Convert columns in place, by each row's schema.

        `found` is two tables: the columns read from the events, and from the top of the records.
        """
        by_row = [
            self._cached_converters(bytes(it)) if type(it) is msgspec.Raw else self._converters(it)
            for it in schemas
        ]
        for at, (top, steps) in enumerate(self._routes):
            converters = [of_row[at] for of_row in by_row] if steps in found[top] else []
            if any(converters):
                values = found[top][steps].tolist()
                found[top][steps] = RawColumn.of(list(map(_converted, converters, values)))

    def _converters(self, schema: Any) -> list[_Converter | None]:
        if isinstance(schema, bytes):
            with suppress(msgspec.DecodeError, UnicodeError):
                schema = msgspec.json.decode(schema)
        return [_converter(schema, steps) for steps in self._routes.values()]


def _converted(convert: _Converter | None, value: Any) -> Any:
    """Convert a value. One that doesn't fit its type is left for the mapper to check."""
    try:
        return convert(value) if convert else value
    except (ValueError, OverflowError):
        return value


def _converter(schema: Any, steps: Steps) -> _Converter | None:
    try:
        for step in steps:
            fields = schema.get("items", schema)["fields"]
            schema = next(it for it in fields if it["field"] == step)
        if schema["name"] == _DECIMAL:
            return partial(scaled, scale=int(schema["parameters"]["scale"]))
        return partial(_iso_text, *_TIMES[schema["name"]])
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, StopIteration):
        return None


def _iso_text(unit_ns: int, part: slice, count: Any) -> str:
    if type(count) is not int:
        raise ValueError
    moment = _WALL_EPOCH + timedelta(0, 0, count * unit_ns // 1000)
    return moment.isoformat()[part]
