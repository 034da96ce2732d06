"""Decode records, waiting out a schema registry that is away."""

import time
from collections.abc import Callable

import structlog

from worker.errors import SetupError
from worker.events.decoder import Decoded, Decoder, RegistryUnavailable
from worker.stream.records import Records

log = structlog.get_logger()

_RETRY_S = 1.0


def decode(
    decoder: Decoder, records: Records, stopping: Callable[[], bool] | None = None
) -> Decoded:
    while True:
        try:
            return decoder.decode(
                records.values(), records.partition, records.offset, records.messages
            )
        except RegistryUnavailable as error:
            log.warning("registry_unavailable", cause=str(error))
            if stopping is None:
                raise
            if stopping():
                raise SetupError(f"Stopped while the schema registry was away: {error}") from None
            time.sleep(_RETRY_S)
