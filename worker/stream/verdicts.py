"""The feedback topic's format: an analyst's verdict or a chargeback on one event."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec
from confluent_kafka import KafkaError, Producer

from worker.detection.labels import Label
from worker.errors import SetupError
from worker.events.cards import CardNames
from worker.events.keys import key_of
from worker.kafka import new_client, producer_config, require_topics
from worker.settings import Settings

Source = Literal["analyst", "chargeback"]
_Text = Annotated[str, msgspec.Meta(max_length=1024)]


class Verdict(msgspec.Struct, frozen=True):
    id: _Text | int
    fraud: bool
    source: Source = "analyst"
    known_at: datetime | None = None
    """UTC unless zoned. Without it, the record's timestamp serves."""
    card: _Text | int | None = None
    merchant: _Text | int | None = None

    def label(self, cards: CardNames, arrived_s: float) -> Label:
        """Raises `SetupError` for a card number that there is no secret to hash."""
        known = self.known_at
        return Label(
            key_of(cards.reference("id", str(self.id))),
            self.fraud,
            self.source == "chargeback",
            known.replace(tzinfo=known.tzinfo or UTC).timestamp() if known else arrived_s,
            0 if self.card in (None, "") else cards.key(str(self.card)),
            key_of(cards.reference("merchant", str(self.merchant))) if self.merchant else 0,
        )


def send_verdicts(settings: Settings, verdicts: Iterable[Verdict]) -> int:
    """Publish them, and return how many. If one can't be made safe, none is sent."""
    cards = CardNames(settings.input, may_number=False)
    safe = [_without_card_number(verdict, cards) for verdict in verdicts]
    topic = settings.kafka.feedback_topic
    require_topics(settings, topic)
    failures: list[KafkaError] = []
    config = producer_config(settings, delivery_report_only_error=True)
    config["on_delivery"] = lambda error, _: failures.append(error)
    producer = new_client(Producer, {"message.timeout.ms": 30_000} | config)
    for verdict in safe:
        value = msgspec.json.encode(verdict)
        try:
            producer.produce(topic, value, str(verdict.id))
        except BufferError:
            producer.flush()
            producer.produce(topic, value, str(verdict.id))
        if failures:
            break
    producer.flush()
    if failures:
        raise SetupError(f"Not all reached {topic} ({failures[0].str()}): send them again.")
    return len(safe)


def _without_card_number(verdict: Verdict, cards: CardNames) -> Verdict:
    return msgspec.structs.replace(
        verdict,
        id=cards.reference("id", str(verdict.id)),
        card=cards.name(str(verdict.card)) if verdict.card else None,
        merchant=cards.reference("merchant", str(verdict.merchant)) if verdict.merchant else None,
    )
