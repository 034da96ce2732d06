"""Decode records; under a backlog, on a second thread while the batch before is scored."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np
import structlog

from worker.events.decoder import Decoder
from worker.events.formats.interface import RegistryUnavailable
from worker.events.rejections import Decoded
from worker.kafka.polling import Records
from worker.stream.assignment import AssignedPartition, Assignment
from worker.stream.monitoring.status import Status

log = structlog.get_logger()


def decode(decoder: Decoder, records: Records) -> Decoded:
    """Decode a batch. On `RegistryUnavailable`, the caller must keep polling until it retries."""
    try:
        return decoder.decode(records.values(), records.partition, records.offset, records.messages)
    except RegistryUnavailable as error:
        log.warning("registry_unavailable", cause=str(error))
        raise


@dataclass
class _Polled:
    records: Records
    errors: list[Any]
    owners: dict[int, AssignedPartition]
    """The restored partitions at the time of the poll."""
    decoding: Future[Decoded] | None = None


class DecodeAhead:
    """Holds one polled batch back, so that it can be decoded while the one before is scored.

    A batch that waits here has changed no state, like one that librdkafka still holds.
    """

    def __init__(self, decoder: Decoder, assignment: Assignment, status: Status) -> None:
        self._decoder, self._assignment, self._status = decoder, assignment, status
        self._pool = ThreadPoolExecutor(1, "decode")
        self._polled: deque[_Polled] = deque()
        self._last_job: Future[Decoded] | None = None

    @property
    def has_batch(self) -> bool:
        return bool(self._polled)

    def batches(
        self, messages: list[Any], errors: list[Any], *, keep_back: bool
    ) -> Iterator[tuple[Records, list[Any]]]:
        """Yield the batch that was kept back last time, then this one unless `keep_back`.

        A partition that was restored since a poll is left out of it, as it has gone back to an
        earlier offset. A batch whose handling raises is given again by the next call.
        """
        active = self._assignment.active
        if messages or errors:
            self._polled.append(_Polled(Records.of(messages), errors, dict(active)))
        while len(self._polled) > keep_back:
            polled = self._polled[0]
            records, errors = polled.records, polled.errors
            if restored := [n for n, owned in active.items() if polled.owners.get(n) is not owned]:
                records = records.where(~np.isin(records.partition, restored))
                errors = [error for error in errors if error.partition() not in restored]
            yield records, errors
            self._polled.popleft()

    def decoded(self, records: Records) -> Decoded:
        """Decode all or part of the batch that was last yielded, and start on the next."""
        current, *later = self._polled
        if current.decoding and records is current.records:
            job, current.decoding = current.decoding, None  # If it has failed, it is done anew.
            decoded = job.result()
        else:
            wait([self._last_job] if self._last_job else [])  # The decoder serves one at a time.
            decoded = self._decode(records)
        # Parsing needs the GIL. Started only now, it overlaps the long kernel, which frees the GIL.
        for polled in later:
            if polled.records and not polled.decoding:
                self._last_job = polled.decoding = self._pool.submit(self._decode, polled.records)
        return decoded

    def _decode(self, records: Records) -> Decoded:
        with self._status.timing("decode"):
            return decode(self._decoder, records)
