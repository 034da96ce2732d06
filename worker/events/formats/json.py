"""Decode JSON. Each record is parsed by itself, so that a broken one can't affect the next."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec

from worker.events.extract.schema import RecordSchema
from worker.events.formats.interface import TOMBSTONE, Message
from worker.events.limits import TOO_DEEP
from worker.events.rejections import DroppedRows, Reject, Skip

_FRAMED = Reject("not_json", "The record starts as a Schema Registry one: set input.format.")
_NOT_UTF8 = Reject("not_json", "The record is not UTF-8.")
_CHUNK_RECORDS = 256
"""Records parsed at a time. Their Python objects fit the CPU's cache even if they are wide."""


class PlainJson:
    """Reads JSON with msgspec, and retries with the standard library a record that it refuses."""

    def __init__(self, record_schema: RecordSchema) -> None:
        self._record_schema = record_schema
        self._decode = msgspec.json.Decoder(record_schema.root.type).decode

    def read(
        self, values: list[bytes | None], messages: Sequence[Message], dropped: DroppedRows
    ) -> list[Any]:
        return list(chain.from_iterable(self.read_chunks(values, range(len(values)), dropped)))

    def read_chunks(
        self, values: list[bytes | None], rows: Sequence[int], dropped: DroppedRows
    ) -> Iterator[list[Any]]:
        """Parse the records lazily, a chunk at a time. `rows` are their numbers in `dropped`."""
        for first in range(0, len(values), _CHUNK_RECORDS):
            chunk = slice(first, first + _CHUNK_RECORDS)
            yield self._parse(values[chunk], rows[chunk], dropped)

    def _parse(
        self, values: list[bytes | None], rows: Sequence[int], dropped: DroppedRows
    ) -> list[Any]:
        records: list[Any] = []
        decoding = map(self._decode, values)  # type: ignore[arg-type]
        while len(records) < len(values):
            try:
                # What was decoded before an error stays, and the iterator goes on after it.
                records.extend(decoding)
            except (msgspec.DecodeError, TypeError, UnicodeError, RecursionError):
                try:
                    records.append(
                        self._record_schema.project(parse_leniently(values[len(records)]))
                    )
                except (Reject, Skip) as why:
                    dropped.add_row(rows[len(records)], why)
                    records.append(None)
        return records


def parse_leniently(value: bytes | None) -> Any:
    """Parse with the standard library, or raise why the record is rejected or skipped.

    Unlike msgspec it accepts NaN, Infinity and 1e999, so a rejection can name the field.
    """
    try:
        parsed = json.loads(value.decode("utf-8-sig")) if value else None
    except UnicodeDecodeError:
        raise (_FRAMED if value and value[0] == 0 else _NOT_UTF8) from None
    except json.JSONDecodeError as error:
        detail = f"The record is not JSON: the fault is at character {error.pos}."
        raise (_FRAMED if error.doc[:1] == "\0" else Reject("not_json", detail)) from None
    except RecursionError:
        raise TOO_DEEP from None
    except ValueError:
        raise Reject("too_long", "The record has a number of thousands of digits.") from None
    if parsed is None:
        raise TOMBSTONE
    return parsed
