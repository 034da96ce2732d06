"""Work out what a search means, without ever keeping or showing a card number."""

from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection, select

from worker.card_numbers import card_number_of, redacted, stars
from worker.events.card_names import CardNames, NoSecret
from worker.review.database.case_file import card_name
from worker.review.database.events import Event, find_event
from worker.review.database.tables import alerts, signed_key, term


class CardMatch(NamedTuple):
    card_key: int
    name: str
    event: Event | None
    """The event whose id was searched for, if it was not the card."""


def safe_search(db: Connection, cards: CardNames, text: str) -> str:
    """Replace a card number with the name under which it is stored, or else mask it."""
    text = text.strip()
    if (number := card_number_of(text)) is None:
        return redacted(text)
    text = text.strip('"')
    # The text itself is stored only if the settings say that such values are tokens.
    names = [text, *(cards.reference(field, text) for field in cards.references)]
    with suppress(NoSecret):
        names.insert(0, cards.name(text))
    return next((name for name in dict.fromkeys(names) if _is_stored(db, name)), stars(number))


def find_card(db: Connection, text: str) -> CardMatch | None:
    """Find the card that has this name, or an event with this id. It need not have a case."""
    if not (key := signed_key(text)):
        return None
    if name := card_name(db, key):
        return CardMatch(key, name, None)
    event = find_event(db, key)
    return (
        CardMatch(event.card_key, event.fields["card"], event) if event and event.card_key else None
    )


def _is_stored(db: Connection, name: str) -> bool:
    as_term = alerts.c.terms.contains(f"\n{term(name)}\n", autoescape=True)
    return bool(find_card(db, name) or db.scalar(select(alerts.c.case_id).where(as_term).limit(1)))
