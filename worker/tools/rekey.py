"""Copy a topic to the input topic, keyed by card, exactly once."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial

import structlog

from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder, warm_up
from worker.events.formats.interface import RegistryUnavailable
from worker.events.rejections import Rejection
from worker.kafka.clients import group_consumer, leave
from worker.kafka.coordinator_ping import CoordinatorPing
from worker.kafka.outputs import Output
from worker.kafka.polling import Records
from worker.kafka.positions import Positions
from worker.kafka.topics import may_write, require_topics, topic_config
from worker.kafka.transactions import Outcome, Transactions
from worker.settings import Settings
from worker.stream.dead_letters import dead_letter
from worker.stream.decode_ahead import decode
from worker.tools.retention import Retention

log = structlog.get_logger()

Place = tuple[int, int]

_REPORT_EVERY_S = 10.0
_RETRY_S = 1.0
_CARDLESS_LIMIT = 1000
_TOLERATED = 100
"""This many records may be too large or hold several cards. Past that, they must be a minority."""


def run_rekey(settings: Settings, source: str, stop: threading.Event) -> None:
    """Work until `stop` is set. Several may run at once, and share the source's partitions."""
    target = settings.kafka.input_topic
    if source == target:
        raise SetupError(
            f"{source} is the input topic itself: set kafka.input_topic to a new topic, which "
            "rekey fills and the worker then reads."
        )
    decoder = Decoder(settings.input, CardNames(settings.input, may_number=False))
    partitions = require_topics(settings, source, target)[target]
    warm_up()
    _Rekey(settings, source, partitions, decoder, stop).run()


class _Rekey:
    """The copying loop. It has no state, so after a failed commit it reads the records again."""

    def __init__(
        self,
        settings: Settings,
        source: str,
        partitions: int,
        decoder: Decoder,
        stop: threading.Event,
    ) -> None:
        self._settings, self._source, self._target = settings, source, settings.kafka.input_topic
        self._partitions, self._decoder, self._stop = partitions, decoder, stop
        self._retention = Retention(self._target, topic_config(settings, self._target))
        self._writes_letters = may_write(settings, settings.kafka.dead_letter_topic)
        self._transactions = Transactions(settings, [self._target], stop.is_set)
        self._counts = Counter(keyed=0, without_card=0, several_cards=0, too_large=0)
        self._too_large: set[Place] = set()
        """The records of the current batch that are too large."""
        self._seen = 0
        """Records so far, that batch included."""
        self._consumer = group_consumer(settings, group_id=f"{settings.name}-rekey")
        self._positions = Positions(self._consumer, source)

    def run(self) -> None:
        ping, report_at = CoordinatorPing(self._source), 0.0
        try:
            while not self._stop.is_set():
                ping.send_if_due(self._consumer)
                records = self._positions.poll() if self._transactions.open() else None
                if records and not self._copy(records):
                    self._positions.rewind()
                if time.monotonic() >= report_at:
                    report_at = time.monotonic() + _REPORT_EVERY_S
                    log.info("progress", **self._summary())
        finally:
            self._transactions.close()
            leave(self._consumer)
            log.info("rekey_stopped", **self._summary())

    def _summary(self) -> dict[str, int]:
        return {**self._counts, "restamped": self._transactions.amended["restamped"]}

    def _copy(self, records: Records) -> bool:
        """Copy one batch in a transaction. Returns whether it was committed."""
        try:
            cards, mixed = self._cards(records)
        except RegistryUnavailable:
            self._stop.wait(_RETRY_S)
            return False
        self._too_large.clear()
        self._seen = self._counts.total() + len(records)
        outputs = self._outputs(records, cards)
        stamps_ms = (output.timestamp for output in outputs if output.timestamp)
        self._retention.warn_of(min(stamps_ms, default=math.inf))
        offsets = records.next_places()
        membership = self._consumer.consumer_group_metadata()
        if self._transactions.commit(outputs, offsets, membership) is not Outcome.COMMITTED:
            return False
        self._count(outputs, mixed)
        return True

    def _outputs(self, records: Records, cards: dict[Place, str]) -> list[Output]:
        """Key each record by its card. One with no card goes too, for the worker to deal with."""
        places = zip(records.partition.tolist(), records.offset.tolist(), strict=True)
        return [
            Output(
                self._target,
                cards.get(place),
                it.value(),
                max(0, it.timestamp()[1]),
                it.headers(),
                place,
                partial(self._fallbacks, place),
            )
            for it, place in zip(records.messages, places, strict=True)
        ]

    def _fallbacks(self, place: Place) -> Iterator[Output | None]:
        """Yield the fallbacks for a record that is too large: a dead letter, or else nothing."""
        self._too_large.add(place)
        detail = f"The record is larger than max.message.bytes of {self._target} allows."
        if self._counts["too_large"] + len(self._too_large) > max(_TOLERATED, self._seen / 2):
            raise SetupError(
                f"Most records of {self._source} are too large for {self._target}, such as "
                f"offset {place[1]} of partition {place[0]}: raise the topic's max.message.bytes."
            )
        if self._writes_letters:
            yield dead_letter(Rejection(*place, "too_large", detail), self._settings, self._source)
        yield None

    def _cards(self, records: Records) -> tuple[dict[Place, str], set[Place]]:
        """Return each record's first card, by its safe name, and the records with several cards."""
        events = decode(self._decoder, records).events
        cards: dict[Place, str] = {}
        mixed = set()
        places = zip(events.partition.tolist(), events.offset.tolist(), strict=True)
        for place, card in zip(places, events.texts("card"), strict=True):
            if card is not None and cards.setdefault(place, card) != card and self._partitions > 1:
                mixed.add(place)
        keyed = self._counts["keyed"] + len(cards) - len(mixed)
        if mixed and self._counts["several_cards"] + len(mixed) > max(_TOLERATED, keyed):
            raise SetupError(
                f"Most records of {self._source} hold events of several cards, so no key fits "
                "them: use an input topic with one partition."
            )
        if not (cards or keyed) and len(records) >= _CARDLESS_LIMIT:
            raise SetupError(f"No record of {self._source} has a card: check input.card.")
        return cards, mixed

    def _count(self, outputs: list[Output], mixed: set[Place]) -> None:
        if mixed := mixed - self._too_large:
            log.warning("several_cards_in_a_record", count=len(mixed), sources=sorted(mixed)[:10])
        odd = mixed | self._too_large
        rest = (output for output in outputs if output.source not in odd)
        self._counts.update("without_card" if it.key is None else "keyed" for it in rest)
        self._counts.update(several_cards=len(mixed), too_large=len(self._too_large))
