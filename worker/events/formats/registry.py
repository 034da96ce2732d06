"""Records framed with the id of their schema, as Confluent's serializers write them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from uuid import UUID

from worker.errors import SetupError
from worker.events.formats import TOMBSTONE, Format, Message, RegistryUnavailable
from worker.events.formats.plain_json import PlainJson
from worker.events.layout import Layout
from worker.events.outcomes import Sieve, Unusable
from worker.settings.input import InputSettings

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

_HEADER = "__value_schema_id"
_ID_SIZES = {0: 5, 1: 17}  # A first byte of 0 comes before a number, and of 1 before a GUID.
_SCHEMA_TYPES = {"avro": "AVRO", "protobuf": "PROTOBUF", "json-schema": "JSON"}
_NO_SUCH_SCHEMA = 40403
_REMEMBERED = 1000

_UNFRAMED = Unusable("not_framed", "The record names no schema: check input.format.")
_UNKNOWN = Unusable("unknown_schema", "The registry doesn't have the record's schema.")


def connect(settings: InputSettings) -> "SchemaRegistryClient":
    with _extra_installed(settings.format):
        from confluent_kafka.schema_registry import SchemaRegistryClient
    # The caller retries, and can keep its place in the consumer group while it does.
    ours = {"timeout": 5, "max.retries": 0}
    url = settings.registry_url.get_secret_value() if settings.registry_url else ""
    try:
        return SchemaRegistryClient(ours | settings.registry | {"url": url})
    except (ValueError, TypeError, OSError) as error:
        detail = str(error).replace(url, "input.registry_url")
        raise SetupError(f"Wrong setting input.registry_url or input.registry: {detail}") from None


@contextmanager
def _extra_installed(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise SetupError(
            f"input.format needs an extra: pip install 'fraud-worker[{name}]'"
        ) from None


@contextmanager
def asking_registry() -> Iterator[None]:
    """Turns the client's errors into the response that each calls for."""
    from confluent_kafka.schema_registry.error import SchemaRegistryError

    try:
        yield
    except SchemaRegistryError as error:
        status = error.http_status_code
        if error.error_code == _NO_SUCH_SCHEMA:
            raise _UNKNOWN from None
        if status >= 500 or status in (408, 429):
            raise RegistryUnavailable(f"The Schema Registry answers {status}.") from None
        advice = (
            "the credentials in input.registry" if status in (401, 403) else "input.registry_url"
        )
        raise SetupError(f"The Schema Registry answers {status}: check {advice}.") from None
    except Exception as error:
        # Which HTTP library raises depends on the client's version, and it may quote the URL.
        name = type(error).__name__
        raise RegistryUnavailable(f"Can't reach the Schema Registry: {name}.") from None


def referenced(client: "SchemaRegistryClient", reference: Any, form: str | None = None) -> "Schema":
    """The schema that another one refers to, even if it has since been deleted."""
    with asking_registry():
        return client.get_version(reference.subject, reference.version, True, form).schema


class Framed:
    """Reads each record by its writer's schema, so that schemas may evolve freely."""

    def __init__(self, settings: InputSettings, layout: Layout) -> None:
        self._format, self._client = settings.format, connect(settings)
        self._readers: dict[bytes, Format] = {}
        self._make_reader: Callable[[Any], Format] = lambda schema: PlainJson(layout)
        with _extra_installed(self._format):
            if self._format == "avro":
                from worker.events.formats.avro import Avro

                self._make_reader = lambda schema: Avro(schema, self._client, layout)
            elif self._format == "protobuf":
                from worker.events.formats.protobuf import Protobuf

                self._make_reader = lambda schema: Protobuf(schema, self._client, layout)

    def read(
        self, values: list[bytes | None], messages: Sequence[Message], sieve: Sieve
    ) -> list[Any]:
        records: list[Any] = [None] * len(values)
        for schema_id, (rows, payloads) in _by_schema(values, messages, sieve).items():
            faults = Sieve()
            try:
                read = self._reader(schema_id).read(payloads, (), faults)
            except Unusable as fault:
                faults.dropped = dict.fromkeys(range(len(rows)), fault)
                read = [None] * len(rows)
            for at, why in faults.dropped.items():
                sieve.drop_row(rows[at], why)
            if len(rows) == len(values):
                return read
            for row, record in zip(rows, read, strict=True):
                records[row] = record
        return records

    def _reader(self, schema_id: bytes) -> Format:
        if schema_id not in self._readers:
            if len(self._readers) >= _REMEMBERED:
                self._readers.clear()
            self._readers[schema_id] = self._make_reader(self._fetch(schema_id))
        return self._readers[schema_id]

    def _fetch(self, schema_id: bytes) -> Any:
        if len(schema_id) != _ID_SIZES.get(schema_id[0] if schema_id else -1):
            raise _UNFRAMED
        form = "serialized" if self._format == "protobuf" else None
        number = int.from_bytes(schema_id[1:])
        if not schema_id[0] and not 0 < number < 2**31:
            raise _UNKNOWN
        with asking_registry():
            if schema_id[0]:
                schema = self._client.get_schema_by_guid(str(UUID(int=number)), form)
            else:
                schema = self._client.get_schema(number, fmt=form)
        if (schema.schema_type or "AVRO") != _SCHEMA_TYPES[self._format]:
            raise Unusable("wrong_format", f"The record's schema is not {self._format}.")
        return schema


def _by_schema(
    values: list[bytes | None], messages: Sequence[Message], sieve: Sieve
) -> Mapping[bytes, tuple[Sequence[int], list[bytes | None]]]:
    """For each schema id, the rows that have it and what follows it in each."""
    headers = [message.headers() for message in messages]
    if any(headers):
        frames = (dict(it or ()).get(_HEADER) or b"" for it in headers)
        pairs = zip(frames, values, strict=True)
        values = [None if value is None else frame + value for frame, value in pairs]
    numbers = {value and value[:5] for value in values}
    if len(numbers) == 1 and (number := numbers.pop()) and number[0] == 0:
        return {number: (range(len(values)), [value and value[5:] for value in values])}
    groups: dict[bytes, tuple[list[int], list[bytes | None]]] = defaultdict(lambda: ([], []))
    for row, value in enumerate(values):
        if value is None:
            sieve.drop_row(row, TOMBSTONE)
            continue
        size = _ID_SIZES.get(value[0], 1) if value else 0
        rows, payloads = groups[value[:size]]
        rows.append(row)
        payloads.append(value[size:])
    return groups
