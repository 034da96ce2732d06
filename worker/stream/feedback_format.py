"""The feedback topic's format: an analyst's verdict or a chargeback on one event."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec

from worker.detection.state.labels import Label
from worker.events.card_names import CardNames, stand_in
from worker.events.mapping.hashing import key_of
from worker.events.mapping.spellings import trimmed
from worker.kafka.clients import require_topics
from worker.kafka.producer import KeyAndValue, Sender
from worker.settings import Settings

Source = Literal["analyst", "chargeback"]
_Text = Annotated[str, msgspec.Meta(max_length=1024)]


class Verdict(msgspec.Struct, frozen=True):
    """One record of the feedback topic."""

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
        """Convert to a `Label`. Raises `SetupError` for a card number with no secret to hash it."""
        known, safe = self.known_at, _without_card_number(self, cards)
        return Label(
            key_of(str(safe.id)),
            self.fraud,
            self.source == "chargeback",
            known.replace(tzinfo=known.tzinfo or UTC).timestamp() if known else arrived_s,
            key_of(str(safe.card)) if safe.card else 0,
            key_of(str(safe.merchant)) if safe.merchant else 0,
        )


def send_verdicts(settings: Settings, verdicts: Sequence[Verdict]) -> int:
    """Publish them without any card number. If one can't be made safe, none is sent.

    Returns how many have an id by which no worker can find the event.
    """
    cards = CardNames(settings.input, may_number=False)
    records = [_without_card_number(verdict, cards).record() for verdict in verdicts]
    require_topics(settings, settings.kafka.feedback_topic)
    sender = Sender(settings, settings.kafka.feedback_topic)
    sender.send(records)
    sender.finish()
    return sum(cards.needs_its_event(str(verdict.id)) for verdict in verdicts)


def _without_card_number(verdict: Verdict, cards: CardNames) -> Verdict:
    card = None if verdict.card in (None, "") else cards.name(str(verdict.card))
    merchant = cards.reference("merchant", str(verdict.merchant)) if verdict.merchant else None
    raw_id = trimmed(str(verdict.id))
    if cards.needs_its_event(raw_id):
        # It finds no event, but counts towards fraud history, and a later label still corrects it.
        event_id = stand_in("id", raw_id, card, merchant)
    else:
        event_id = cards.reference("id", raw_id)
    return msgspec.structs.replace(verdict, id=event_id, card=card, merchant=merchant)
