"""The feedback topic's format: a label on one event, or the marker of a forgotten card."""

import time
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
_CLOCKS_DIFFER_S = 600


class LabelRecord(msgspec.Struct, frozen=True):
    """An analyst's verdict or a chargeback."""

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


class MarkerRecord(msgspec.Struct, frozen=True):
    """Says that a card was forgotten. It has the card's key in hex, and not its name."""

    forget: Annotated[str, msgspec.Meta(pattern=r"^(?!0{16})[0-9a-f]{16}\Z")]
    at: Annotated[float, msgspec.Meta(gt=0)]
    """Seconds since the epoch."""

    def __post_init__(self) -> None:
        if self.at > time.time() + _CLOCKS_DIFFER_S:
            raise ValueError("A marker from the future would keep the card's new events out.")

    @classmethod
    def of(cls, card: int, at: float) -> Self:
        return cls(f"{card:016x}", at)

    @property
    def card(self) -> int:
        return int(self.forget, 16)

    def record(self) -> KeyAndValue:
        return f"forget:{self.forget}".encode(), msgspec.json.encode(self)


_LABELS = msgspec.json.Decoder(LabelRecord, strict=False)


def parse_feedback(value: bytes | None) -> LabelRecord | MarkerRecord:
    """Parse a record of the topic. Raises `ValueError` or `RecursionError` if it is neither."""
    text = (value or b"").decode("utf-8-sig")
    try:
        return _LABELS.decode(text)
    except msgspec.ValidationError:
        return msgspec.json.decode(text, type=MarkerRecord)
