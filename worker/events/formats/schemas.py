"""Look schemas up in the registry: by id, by GUID and by reference."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote
from uuid import UUID

import msgspec

from worker.events.formats.registry_client import Refusal, asking_registry, connect
from worker.events.rejections import Reject
from worker.settings.input import InputSettings

_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA, _INVALID_SCHEMA = 40401, 40402, 40403, 42201
_NO_ROUTE = (400, 404, 405, 501)
_CONTEXT = re.compile(r":\.[^:]*:")


class Reference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int


class Schema(msgspec.Struct, frozen=True, rename={"text": "schema", "kind": "schemaType"}):
    text: str
    kind: str | None = None
    """A registry leaves it out for Avro."""
    references: tuple[Reference, ...] | None = None
    subject: str | None = None
    """Outside the default context it starts with the context's name, as in `:.eu:payments`."""


class Schemas:
    """Fetches schemas. Each look-up raises `Reject` if the registry has no such schema."""

    def __init__(self, settings: InputSettings) -> None:
        self._client = connect(settings)
        self._query = {"format": "serialized"} if settings.format == "protobuf" else {}

    def by_id(self, number: int, topic: str | None) -> Schema:
        """Fetch a schema by its numeric id.

        Each registry context has its own ids, and the topic's subject selects the context. Some
        registries refuse an id that isn't under that subject, so the second try leaves it out.
        """
        if not 0 < number < 2**31:
            raise _unknown()
        if topic:
            with suppress(Reject, Refusal):
                return self._get(f"schemas/ids/{number}", subject=f"{topic}-value")
        return self._get(f"schemas/ids/{number}")

    def by_guid(self, guid: UUID) -> Schema:
        try:
            return self._get(f"schemas/guids/{guid}")
        except Refusal as refusal:
            if refusal.status not in _NO_ROUTE:
                raise
        # A registry before 8.0 has no such route, but a wrong URL gives the same answer. Check the
        # URL with another request, so that a wrong setting stops the worker and rejects no record.
        with asking_registry():
            self._client.get_schema_types()
        raise Reject("unknown_schema", "The record starts as a GUID does: the registry has none.")

    def referenced(self, reference: Reference, parent: Schema) -> Schema:
        """Fetch a schema that `parent` references, in its context, even if it was soft-deleted."""
        subject, context = reference.subject, _CONTEXT.match(parent.subject or "")
        if context and not _CONTEXT.match(subject):
            subject = context[0] + subject
        path = f"subjects/{quote(subject, safe='')}/versions/{reference.version}"
        return self._get(path, deleted=True)

    def _get(self, path: str, **query: Any) -> Schema:
        try:
            with asking_registry():
                # The client's own look-ups drop the subject, and keep every schema for ever.
                answer = self._client._rest_client.get(path, self._query | query)
                return msgspec.convert(answer, Schema)
        except Refusal as refusal:
            if refusal.code in (_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA, _INVALID_SCHEMA):
                raise _unknown() from None
            raise


def _unknown() -> Reject:
    return Reject("unknown_schema", "The registry doesn't have the record's schema.")
