"""Decimals and times as the Kafka Connect schema in each record describes them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from worker.events.cells import EPOCH, Cells
from worker.events.lookup import Lookup
from worker.events.numbers import scaled
from worker.events.outcomes import Sieve
from worker.events.paths import Steps, list_steps, routes
from worker.settings.input import InputSettings

SCHEMA = ("schema",)

_PAYLOAD = "payload"
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_DATE, _CLOCK, _DATE_AND_CLOCK = slice(10), slice(11, None), slice(None)
_TIMES = {  # Nanoseconds in a unit, and the part of ISO 8601 that it fills. None names a zone.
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
    """Ids and codes are left as they come, since only their sameness matters."""

    def __init__(self, settings: InputSettings) -> None:
        fields = ("time", "amount", "refund_amount", "lat", "lon")
        paths = [path for it in fields for path in settings.parts(it)]
        every = (
            it for path in (*paths, *(settings.features or ())) for it in routes(path, settings)
        )
        whole = {
            (top, steps): steps if top else list_steps(settings) + steps for top, steps in every
        }
        self._routes = {route: it[1:] for route, it in whole.items() if it[0] == _PAYLOAD}
        self.may_apply = bool(self._routes)
        self._converters = Lookup(
            lambda schema: {route: _converter(schema, it) for route, it in self._routes.items()}
        )

    def convert(self, schemas: Cells, found: Sequence[dict[Steps, Cells]]) -> None:
        """Replace the columns that a schema explains, among the events' and the records'."""
        codes, answers = self._converters(schemas, Sieve())
        for top, steps in self._routes:
            converters = [answer[top, steps] for answer in answers]
            if steps in found[top] and any(converters):
                values = found[top][steps].tolist()
                for row, code in enumerate(codes.tolist()):
                    # A value that doesn't fit its type stays, and is judged as any other.
                    if convert := converters[code]:
                        with suppress(ValueError, OverflowError):
                            values[row] = convert(values[row])
                found[top][steps] = Cells.of(values)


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
    moment = EPOCH.replace(tzinfo=None) + timedelta(microseconds=count * unit_ns // 1000)
    return moment.isoformat()[part]
