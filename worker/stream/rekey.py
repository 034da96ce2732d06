"""Copy a topic to the input topic, keyed by card, exactly once."""

import threading
import time
from collections import Counter
from typing import Any

import structlog
from confluent_kafka import Consumer, KafkaException, TopicPartition

from worker.errors import SetupError
from worker.events.cards import CardNames
from worker.events.decoder import Decoder, warm_up
from worker.kafka import require_topics
from worker.settings import Settings
from worker.stream.decoding import decode
from worker.stream.group import group_consumer, leave
from worker.stream.records import Records, poll
from worker.stream.transactions import Outcome, Output, Transactions

log = structlog.get_logger()

_REPORT_EVERY_S = 10.0
_CARDLESS_LIMIT = 1000


def run_rekey(settings: Settings, source: str, stop: threading.Event) -> None:
    """Work until `stop` is set. Several may run at once, and share the source's partitions."""
    target = settings.kafka.input_topic
    if source == target:
        raise SetupError(
            f"{source} is the input topic itself: set kafka.input_topic to a new topic, which "
            "rekey fills and the worker then reads."
        )
    decoder = Decoder(settings.input, CardNames(settings.input, may_number=False))
    require_topics(settings, source, target)
    warm_up()
    _Rekey(settings, source, decoder, stop).run()


class _Rekey:
    """It has no state, so after a failed commit it just reads the records again."""

    def __init__(self, settings: Settings, source: str, decoder: Decoder, stop: threading.Event):
        self._settings, self._source, self._target = settings, source, settings.kafka.input_topic
        self._decoder, self._stop = decoder, stop
        self._transactions = Transactions(settings, [self._target], stop.is_set)
        self._counts = Counter(keyed=0, without_card=0)
        self._gone: set[int] = set()
        self._consumer = self._join()

    def run(self) -> None:
        report_at = 0.0
        try:
            while not self._stop.is_set():
                if self._transactions.open() and (records := self._poll()):
                    self._copy(records)
                if time.monotonic() >= report_at:
                    report_at = time.monotonic() + _REPORT_EVERY_S
                    log.info("progress", **self._counts)
        finally:
            self._transactions.close()
            leave(self._consumer)
            log.info("rekey_stopped", **self._counts)

    def _join(self) -> Consumer:
        consumer = group_consumer(self._settings, group_id=f"{self._settings.name}-rekey")
        consumer.subscribe([self._source], on_revoke=self._revoked)
        return consumer

    def _revoked(self, _: Consumer, places: list[TopicPartition]) -> None:
        self._gone.update(place.partition for place in places)

    def _poll(self) -> Records:
        self._gone.clear()
        messages, _ = poll(self._consumer, 0.1)
        return Records.of([it for it in messages if it.partition() not in self._gone])

    def _copy(self, records: Records) -> None:
        cards = self._cards(records)
        outputs = [
            # A record without a card goes too: the worker scores, skips or rejects it.
            Output(self._target, card, it.value(), max(0, it.timestamp()[1]), it.headers())
            for it, card in zip(records.messages, cards, strict=True)
        ]
        offsets = [TopicPartition(self._source, *place) for place in records.next_offsets().items()]
        membership = self._consumer.consumer_group_metadata()
        outcome = self._transactions.commit(outputs, offsets, membership)
        if outcome is Outcome.COMMITTED:
            self._counts.update("without_card" if card is None else "keyed" for card in cards)
        elif outcome is Outcome.IN_DOUBT or not self._rewind(records):
            # A new consumer starts from whatever was committed.
            leave(self._consumer)
            self._consumer = self._join()

    def _rewind(self, records: Records) -> bool:
        try:
            for number in records.next_offsets():
                first = int(records.offset[records.partition == number][0])
                self._consumer.seek(TopicPartition(self._source, number, first))
        except KafkaException:
            return False
        return True

    def _cards(self, records: Records) -> list[str | None]:
        """Each record's card, by the name that is safe to show."""
        events = decode(self._decoder, records, self._stop.is_set).events
        found: dict[Any, str] = {}
        places = zip(events.partition.tolist(), events.offset.tolist(), strict=True)
        for place, card in zip(places, events.texts("card"), strict=True):
            if card is not None and found.setdefault(place, card) != card:
                raise SetupError(
                    f"Offset {place[1]} of {self._source} partition {place[0]} holds events of "
                    "several cards, so no key fits it: use an input topic with one partition."
                )
        if not (found or self._counts["keyed"]) and len(records) >= _CARDLESS_LIMIT:
            raise SetupError(f"No record of {self._source} has a card: check input.card.")
        places = zip(records.partition.tolist(), records.offset.tolist(), strict=True)
        return list(map(found.get, places))
