"""Turn the records of the input, alerts and feedback topics into rows, without card numbers."""

import time
from collections.abc import Callable, Sized
from datetime import UTC, datetime
from itertools import starmap
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import structlog
from sqlalchemy import Connection

from worker.arrays import Ints
from worker.card_numbers import redacted, redacted_values
from worker.events.batch import EventBatch
from worker.events.card_names import CardNames, NoSecret, stand_in
from worker.events.decoder import Decoder
from worker.kafka.polling import Records
from worker.review.database.erasure import forget_cards, forgotten_at
from worker.review.database.events import ID_CUT, add_events, event_rows
from worker.review.database.filing import NewAlert, file_alerts
from worker.review.database.labels import Label, Origin, add_feedback
from worker.review.database.tables import signed_key
from worker.review.topics.follower import Store
from worker.settings import Settings
from worker.settings.input import MAX_DECLARED
from worker.stream.decode_ahead import decode
from worker.stream.feedback_format import MarkerRecord, parse_feedback

log = structlog.get_logger()

Parsed = TypeVar("Parsed")
_Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{24}\Z")]
_Name = Annotated[str, msgspec.Meta(max_length=1024)]
_LAST_MS = 253_370_764_800_000
"""The start of the year 9999. A verdict must be able to follow any label."""


class _Reason(msgspec.Struct):
    code: str
    text: str


class _Alert(msgspec.Struct):
    alert_id: _Digest
    case_id: _Digest
    opens_case: bool
    risk: float | None
    event: dict[str, Any]
    reasons: list[_Reason]
    trimmed: bool = False


class _KnownFields(msgspec.Struct):
    """The fields of an alert's event that the page computes with. It only shows the others."""

    id: _Name
    time: datetime
    card: _Name = ""
    merchant: _Name = ""
    currency: _Name = ""
    amount: Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)] = 0
    entities: Annotated[dict[_Name, _Name], msgspec.Meta(max_length=MAX_DECLARED["entities"])] = {}


class _CardsLabel(NamedTuple):
    label: Label
    card_key: int


class Intake:
    """Each method prepares a batch of one topic. A bad record is counted and passed over."""

    def __init__(self, settings: Settings) -> None:
        self._cards = CardNames(settings.input, may_number=False)
        self._decoder = Decoder(settings.input, self._cards)

    def events(self, records: Records) -> Store:
        decoded = decode(self._decoder, records)
        rows = event_rows(decoded.events, time.time())
        others = {"rejected": len(decoded.rejected), "skipped": decoded.skipped.total()}

        def store(db: Connection) -> dict[str, int]:
            gone = _forgotten_rows(db, decoded.events, records)
            kept = [row for at, row in enumerate(rows) if at not in gone] if gone else rows
            add_events(db, kept)
            counts = {"records": len(records), "events": len(kept), **others}
            return counts | _count_forgotten(rows, kept)

        return store

    def alerts(self, records: Records) -> Store:
        alerts = _parse_each(records, self.alert, "not_an_alert")

        def store(db: Connection) -> dict[str, int]:
            cards = [signed_key(it.event.get("card")) for it in alerts]
            times = forgotten_at(db, cards)
            kept = [
                alert
                for alert, card in zip(alerts, cards, strict=True)
                if min(alert.time, alert.raised_at) > times.get(card, -np.inf)
            ]
            new = file_alerts(db, kept, time.time())
            malformed = len(records) - len(alerts)
            counts = {"alerts": new, "repeated_alerts": len(kept) - new, "malformed": malformed}
            return counts | _count_forgotten(alerts, kept)

        return store

    def labels(self, records: Records) -> Store:
        parsed = _parse_each(records, self.feedback, "feedback_malformed")
        labels = [it for it in parsed if isinstance(it, _CardsLabel)]
        markers = sorted((it.at, it.card) for it in parsed if isinstance(it, MarkerRecord))

        def store(db: Connection) -> dict[str, int]:
            times = forgotten_at(db, (it.card_key for it in labels))
            kept = [it for it, card in labels if it.known_ms > 1000 * times.get(card, -np.inf)]
            add_feedback(db, kept)
            forget_cards(db, {card: at for at, card in markers}, time.time())
            counts = {"labels": len(kept), "malformed": len(records) - len(parsed)}
            counts |= {"markers": len(markers)} if markers else {}
            return counts | _count_forgotten(labels, kept)

        return store

    def alert(self, value: bytes, sent_at: float) -> NewAlert:
        """Parse an alert. It is searched for card numbers again, as 0.1.0 let some through."""
        alert = msgspec.json.decode(value, type=_Alert)
        known = msgspec.convert(alert.event, _KnownFields)
        names: dict[str, Any] = {"id": self._cards.reference("id", known.id)}
        if known.card:
            names["card"] = self._card_name(known.card)
        if known.merchant:
            names["merchant"] = self._cards.reference("merchant", known.merchant)
        if known.entities:
            names["entities"] = dict(starmap(self._entity, known.entities.items()))
        event = redacted_values(alert.event | dict.fromkeys(names)) | names
        if isinstance(event.get("amount"), str):
            del event["amount"]
        if alert.trimmed and known.id.endswith("…"):
            event[ID_CUT] = True
        reasons = [{"code": redacted(it.code), "text": redacted(it.text)} for it in alert.reasons]
        identity = alert.alert_id, alert.case_id, alert.opens_case
        return NewAlert(*identity, alert.risk, sent_at, _epoch_s(known.time), event, reasons)

    def feedback(self, value: bytes, sent_at: float) -> _CardsLabel | MarkerRecord:
        if isinstance(record := parse_feedback(value), MarkerRecord):
            return record
        key = signed_key(self._cards.reference("id", str(record.id)))
        known_ms = round(1000 * (_epoch_s(record.known_at) if record.known_at else sent_at))
        origin = Origin.CHARGEBACK if record.source == "chargeback" else Origin.FEEDBACK
        label = Label(key, record.fraud, origin, min(known_ms, _LAST_MS), int(time.time()))
        card = self._card_name(str(record.card)) if record.card else None
        return _CardsLabel(label, signed_key(card))

    def _entity(self, name: str, text: str) -> tuple[str, str]:
        """Hide what a worker would. Masking would spoil a token, or two parts that are joined."""
        if (field := f"entities.{name}") in self._cards.references:
            return name, self._cards.reference(field, text)
        return redacted(name), redacted(text)

    def _card_name(self, card: str) -> str:
        try:
            return self._cards.name(card)
        except NoSecret:
            return stand_in("card", card)


def _forgotten_rows(db: Connection, events: EventBatch, records: Records) -> set[int]:
    """Find the events that were sent, or are dated, before their card was forgotten."""
    cards: Ints = events.card.view(np.int64)
    if not (times := forgotten_at(db, cards.tolist())):
        return set()
    rows = np.flatnonzero(np.isin(cards, list(times)))
    sent_at = records.timestamps_s(events.partition[rows], events.offset[rows])
    earliest = np.minimum(events.time[rows], np.where(sent_at < 0, np.inf, sent_at))
    return set(rows[earliest <= [times[card] for card in cards[rows].tolist()]].tolist())


def _count_forgotten(arrived: Sized, kept: Sized) -> dict[str, int]:
    return {"forgotten": len(arrived) - len(kept)} if len(kept) < len(arrived) else {}


def _parse_each(
    records: Records, parse: Callable[[bytes, float], Parsed], complaint: str
) -> list[Parsed]:
    """Parse the records that can be. The first that can't is logged."""
    parsed: list[Parsed] = []
    now = time.time()
    for index, message in enumerate(records.messages):
        stamp_s = message.timestamp()[1] / 1000
        try:
            parsed.append(parse(message.value() or b"", stamp_s if 0 < stamp_s < now else now))
        except (ValueError, RecursionError):
            if len(parsed) == index:
                log.warning(complaint, partition=message.partition(), offset=message.offset())
    return parsed


def _epoch_s(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
