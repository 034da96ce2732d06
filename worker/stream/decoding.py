"""Decode records, and report a schema registry that is away."""

import structlog

from worker.events.decoder import Decoded, Decoder, RegistryUnavailable
from worker.stream.records import Records

log = structlog.get_logger()


def decode(decoder: Decoder, records: Records) -> Decoded:
    """Raises `RegistryUnavailable`. The caller must go on polling while it waits to try again."""
    try:
        return decoder.decode(records.values(), records.partition, records.offset, records.messages)
    except RegistryUnavailable as error:
        log.warning("registry_unavailable", cause=str(error))
        raise
