"""The feedback topic's format: an analyst's verdict or a chargeback on one event."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self

import msgspec

from worker.detection.state.labels import Label
from worker.events.card_names import CardNames, stand_in
from worker.events.mapping.hashing import key_of
from worker.events.mapping.spellings import trimmed
from worker.kafka.producer import KeyAndValue

Source = Literal["analyst", "chargeback"]
_Text = Annotated[str, msgspec.Meta(max_length=1024)]


class LabelRecord(msgspec.Struct, frozen=True):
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
        known, safe = self.known_at, self.without_card_numbers(cards)
        return Label(
            key_of(str(safe.id)),
            self.fraud,
            self.source == "chargeback",
            known.replace(tzinfo=known.tzinfo or UTC).timestamp() if known else arrived_s,
            key_of(str(safe.card)) if safe.card else 0,
            key_of(str(safe.merchant)) if safe.merchant else 0,
        )

    def without_card_numbers(self, cards: CardNames) -> Self:
        """Return a copy with the card, merchant and id named as a worker names them."""
        card = None if self.card in (None, "") else cards.name(str(self.card))
        merchant = cards.reference("merchant", str(self.merchant)) if self.merchant else None
        raw_id = trimmed(str(self.id))
        if cards.needs_its_event(raw_id):
            # It finds no event, but counts towards fraud history, and a later label corrects it.
            event_id = stand_in("id", raw_id, card, merchant)
        else:
            event_id = cards.reference("id", raw_id)
        return msgspec.structs.replace(self, id=event_id, card=card, merchant=merchant)
