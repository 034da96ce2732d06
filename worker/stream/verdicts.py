"""The feedback topic's format: an analyst's verdict or a chargeback on one event."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec

from worker.detection.labels import Label
from worker.events.cards import CardNames
from worker.events.keys import key_of
from worker.kafka import require_topics
from worker.settings import Settings
from worker.stream.sender import KeyAndValue, Sender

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

    def record(self) -> KeyAndValue:
        return str(self.id).encode(), msgspec.json.encode(self)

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


def send_verdicts(settings: Settings, verdicts: Iterable[Verdict]) -> None:
    """Publish them without any card number. If one can't be made safe, none is sent."""
    cards = CardNames(settings.input, may_number=False)
    records = [_without_card_number(verdict, cards).record() for verdict in verdicts]
    require_topics(settings, settings.kafka.feedback_topic)
    sender = Sender(settings, settings.kafka.feedback_topic)
    sender.send(records)
    sender.finish()


def _without_card_number(verdict: Verdict, cards: CardNames) -> Verdict:
    return msgspec.structs.replace(
        verdict,
        id=cards.reference("id", str(verdict.id)),
        card=cards.name(str(verdict.card)) if verdict.card else None,
        merchant=cards.reference("merchant", str(verdict.merchant)) if verdict.merchant else None,
    )
