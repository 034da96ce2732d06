"""Decodes a batch of Kafka records into events."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pydantic import SecretStr

from worker.arrays import Floats, Ints
from worker.card_numbers import card_number_in
from worker.events.card_names import CardNames
from worker.events.extract.envelope import Envelope
from worker.events.extract.schema import RecordSchema
from worker.events.formats.function import UserFunction
from worker.events.formats.interface import Format, Message, arrival_s
from worker.events.formats.json import PlainJson
from worker.events.formats.registry import RegistryFormat
from worker.events.limits import MAX_NESTING, beyond_limits
from worker.events.mapping.mapper import Mapper, RawEvents
from worker.events.rejections import Decoded, DroppedRows, Places
from worker.events.scan.scanner import JsonScanner, Scanned
from worker.settings.input import InputSettings


class Decoder:
    """Turns each record into events, a skip or a rejection. It is not thread-safe.

    `extra` names paths to read beside the mapping's, such as a label's.
    """

    def __init__(
        self, settings: InputSettings, cards: CardNames, extra: tuple[str, ...] = ()
    ) -> None:
        self.mapper = Mapper(settings, cards)
        self._envelope = Envelope(settings, extra)
        self._format = format_for(settings, self._envelope.record_schema)
        is_plain = isinstance(self._format, PlainJson)
        self._scanner = JsonScanner(self._envelope.record_schema) if is_plain else None
        self._as_json = settings.format in ("json", "json-schema") and not settings.function

    def decode(
        self,
        values: list[bytes | None],
        partition: Ints,
        offset: Ints,
        messages: Sequence[Message],
    ) -> Decoded:
        """Decode the records' values. A bad record is rejected, and never raises.

        Raises `SetupError` or `RegistryUnavailable`.
        """
        places = Places(partition, offset, np.zeros(len(values), np.int64), partition)
        return self.mapper.apply(self.read(values, places, messages))

    def read(
        self, values: list[bytes | None], places: Places, messages: Sequence[Message]
    ) -> RawEvents:
        """Extract the raw values at the mapped paths, which is the first half of `decode`."""

        def arrival(rows: Ints) -> Floats:
            return arrival_s(map(messages.__getitem__, rows.tolist()))

        dropped = DroppedRows()
        scanned = self._scanner.scan(values) if self._scanner else Scanned.nothing(len(values))
        values, rows = scanned.of_left(values), scanned.left.tolist()
        if refused := beyond_limits(values, as_json=self._as_json):
            dropped.by_row.update({rows[at]: why for at, why in refused.items()})
            values = [None if at in refused else value for at, value in enumerate(values)]
        chunks: Iterable[list[Any]]
        if isinstance(self._format, PlainJson):
            chunks = self._format.read_chunks(values, rows, dropped)
        else:
            chunks = [self._format.read(values, messages, dropped)]
        return self._envelope.to_events(chunks, places, dropped, arrival, scanned)


def format_for(settings: InputSettings, layout: RecordSchema) -> Format:
    if settings.function:
        return UserFunction(settings.function, layout)
    return PlainJson(layout) if settings.format == "json" else RegistryFormat(settings, layout)


def warm_up() -> None:
    """Compile every kernel that decoding uses, or load it from disk."""
    settings = InputSettings(entities={"holder": "card"}, card_secret=SecretStr("0" * 32))
    event = b'{"time": "2026-03-09T14:00:00Z", "card": "1234567890123452", "features": {"a": 1}}'
    zero = np.zeros(1, np.int64)
    decoder = Decoder(settings, CardNames(settings, may_number=True))
    decoder.decode([event.ljust(2 * MAX_NESTING + 1)], zero, zero, ())
    card_number_in("4000000000000000")
