"""Learn from Kafka's refusals what each topic takes, and amend outputs to fit.

A topic's settings would tell, but reading them needs a permission that a worker may lack.
"""

import math
import time
import uuid
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from confluent_kafka import KafkaError

from worker.errors import SetupError
from worker.kafka.outputs import Output, Refusal

_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_INVALID = (KafkaError.INVALID_TIMESTAMP, KafkaError.INVALID_RECORD)
"""librdkafka reports a refused timestamp as either."""
RECORD_ERRORS = (*_TOO_LARGE, *_INVALID)
"""Errors that one record can cause."""

_REMEMBER_S = 60.0
"""Limits are forgotten after this, so that a corrected topic soon gets whole outputs again."""

Amendments = dict[str, list[Output]]
"""The original outputs, by the change made: trimmed, left_out, restamped or keyed."""


@dataclass
class _TopicLimits:
    """What one topic refuses. Each number is the smallest value that counts as refused."""

    size: float = math.inf
    ahead_ms: float = math.inf
    behind_ms: float = math.inf
    needs_key: bool = False


class Limits:
    """The limits learned so far, for every output topic."""

    def __init__(self) -> None:
        self.batch_bytes: int | None = None
        """The producer's `batch.size`, if a topic refused a batch of records that each fit."""
        self._topics: defaultdict[str, _TopicLimits] = defaultdict(_TopicLimits)
        self._forget_at = 0.0

    def fit(self, outputs: Sequence[Output]) -> tuple[Sequence[Output], Amendments]:
        """Amend the outputs to fit their topics' known limits. Also returns what was changed."""
        if not self._topics:
            return outputs, {}
        amendments: Amendments = defaultdict(list)
        now_ms = time.time() * 1000
        fitted = (self._fit(output, now_ms, amendments) for output in outputs)
        return [output for output in fitted if output is not None], amendments

    def learn(self, refusal: Refusal, try_out: Callable[[Output], int | None]) -> None:
        """Find the limit behind a refusal.

        `try_out` sends one output alone without publishing it, and gives the error's code, if any.
        """
        error, suspects = refusal
        limits = self._topics[suspects[0].topic]
        kind = _TOO_LARGE if error.code() in _TOO_LARGE else _INVALID

        def refuses(output: Output) -> bool:
            return try_out(output) in kind

        plainest = min(suspects, key=lambda it: it.key is not None)._replace(timestamp=0)
        if kind is _TOO_LARGE:
            self._learn_size(limits, suspects, refuses)
        elif not refuses(plainest):
            self._learn_times(limits, suspects, refuses)
        elif plainest.key is None:
            limits.needs_key = True  # As on a compacted topic.
        else:
            raise _refused(plainest, error.str())
        self._forget_at = time.monotonic() + _REMEMBER_S

    def forget_old(self) -> None:
        if time.monotonic() > self._forget_at:
            self._topics.clear()

    def _learn_size(
        self, limits: _TopicLimits, suspects: list[Output], refuses: Callable[[Output], bool]
    ) -> None:
        by_size = {output.size: output for output in suspects}
        if len(suspects) == 1 or refuses(by_size[max(by_size)]):
            limits.size = _boundary(by_size, refuses)[1]
        else:
            # librdkafka never splits a batch that is too large.
            total = sum(output.size for output in suspects)
            self.batch_bytes = max(1, min(total, self.batch_bytes or total) // 4)

    def _learn_times(
        self, limits: _TopicLimits, suspects: list[Output], refuses: Callable[[Output], bool]
    ) -> None:
        """Find how far a timestamp may be from now.

        The limit is put midway between an accepted and a refused distance, because a record's
        distance from now keeps changing.
        """
        now_ms = int(time.time() * 1000)
        stamped = [it._replace(key=it.key or "trial") for it in suspects if it.timestamp]
        ahead = {it.timestamp - now_ms: it for it in stamped if it.timestamp > now_ms}
        behind = {now_ms - it.timestamp: it for it in stamped if it.timestamp <= now_ms}
        if ahead and refuses(ahead[max(ahead)]):
            limits.ahead_ms = sum(_boundary(ahead, refuses)) / 2
        elif behind and refuses(behind[max(behind)]):
            limits.behind_ms = sum(_boundary(behind, refuses)) / 2

    def _fit(self, output: Output, now_ms: float, amendments: Amendments) -> Output | None:
        """Return the first of the output and its fallbacks that fits, or None to leave it out.

        A fallback may be a dead letter, so each is checked against its own topic's limits.
        """
        for rank, choice in enumerate(_choices(output)):
            if choice is None:
                amendments["left_out"].append(output)
                return None
            limits, changes = self._topics[choice.topic], []
            if rank:
                changes.append("trimmed" if choice.topic == output.topic else "left_out")
            if choice.key is None and limits.needs_key:
                choice = choice._replace(key=uuid.uuid4().hex)
                changes.append("keyed")
            if (
                choice.timestamp
                and not -limits.behind_ms < choice.timestamp - now_ms < limits.ahead_ms
            ):
                choice = choice._replace(timestamp=0)
                changes.append("restamped")
            if limits.size == math.inf or choice.size < limits.size:
                for change in changes:
                    amendments[change].append(output)
                return choice
        raise _refused(output, "even its shortest form is too large; raise max.message.bytes")


def _choices(output: Output) -> Iterator[Output | None]:
    yield output
    yield from output.fallbacks()


def _boundary(outputs: dict[int, Output], refuses: Callable[[Output], bool]) -> tuple[int, int]:
    """Bisect for the largest key whose output is accepted (or 0) and the smallest that is refused.

    The keys are sizes or time distances. The largest is already known to be refused.
    """
    measures = sorted(outputs)
    if len(measures) > 1 and not refuses(outputs[measures[-2]]):  # Mostly just one is at fault.
        return measures[-2], measures[-1]
    last = max(0, len(measures) - 2)
    first = bisect_left(measures, True, hi=last, key=lambda it: refuses(outputs[it]))
    return measures[first - 1] if first else 0, measures[first]


def _refused(output: Output, cause: str) -> SetupError:
    origin = " for partition {}, offset {}".format(*output.source) if output.source else ""
    return SetupError(f"The topic {output.topic} refuses the output{origin}: {cause}.")
