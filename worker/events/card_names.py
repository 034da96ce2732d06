"""Replaces full card numbers with names that are safe to store and show."""

import hashlib
import hmac
import re
import secrets

import numpy as np

from worker.card_numbers import card_number_in, card_number_of, truncated
from worker.errors import SetupError
from worker.events.mapping.hashing import key_of
from worker.events.mapping.spellings import trimmed
from worker.settings.fields import NAME_FIELDS, table_of
from worker.settings.input import InputSettings

MIN_SECRET_BYTES = 16
NO_SECRET = (
    "The input has what look like full card numbers: set FRAUD_INPUT__CARD_SECRET or "
    'input.card_secret_file, or if they are tokens, set input.tokens = ["card"].'
)

_BARE = re.compile(r"[0-9]{12,19}").fullmatch
_PROCESS_SECRET = secrets.token_bytes(32)


class NoSecret(SetupError):
    """A card is given by its number, and there is no secret to hash it with."""


class CardNames:
    """Gives each card the name under which it is stored and shown.

    A token is its own name. A card number's name is a keyed hash. Without a secret it is named by
    order of first appearance if `may_number`, and otherwise raises `NoSecret`.
    """

    def __init__(self, settings: InputSettings, *, may_number: bool) -> None:
        self._secret = _read_secret(settings)
        self._tokens = settings.tokens
        named = (*NAME_FIELDS, *settings.declared("entities"))
        self._joins = {it: len(settings.parts(it)) - 1 for it in named}
        self.references = tuple(it for it in named if it != "card")
        """The fields that `reference` takes."""
        self._may_number = may_number
        self._numbered: dict[str, str] = {}

    @property
    def fingerprint(self) -> str:
        """Identify the secret without revealing it, so that a change of secret can be noticed.

        It is "tokens" if cards are declared to be tokens, and empty if there is no secret.
        """
        if "card" in self._tokens:
            return "tokens"
        return _hash(self._secret, "fingerprint")[:12] if self._secret else ""

    @property
    def has_secret(self) -> bool:
        return bool(self._secret)

    def entity_secret(self) -> tuple[np.uint64, ...]:
        """Derive the two words that entities' keys are hashed with. None without a secret."""
        derived = hmac.digest(self._secret, b"entity keys", "sha256")[:16]
        return tuple(np.frombuffer(derived, "<u8")) if self._secret else ()

    def name(self, card: str) -> str:
        card = trimmed(card)
        number = None if "card" in self._tokens else card_number_of(self._separated("card", card))
        if number is None:
            return card
        if self._secret:
            return f"card_{_hash(self._secret, number)}"
        if not self._may_number:
            raise NoSecret(NO_SECRET)
        return self._numbered.setdefault(number, f"card#{len(self._numbered) + 1}")

    def with_numbers_named(self, cards: list[str]) -> list[str]:
        """Do what `name` does for the cards that are bare numbers, several times as fast."""
        if not self._secret or "card" in self._tokens:
            return cards
        return [f"card_{_hash(self._secret, it)}" if _BARE(it) else it for it in cards]

    def key(self, card: str) -> int:
        return key_of(self.name(card))

    def reference(self, field: str, text: str) -> str:
        """Return an id, a merchant or an entity as it is shown. A second call changes nothing.

        Many long serial numbers pass for card numbers, so such a value is hashed and not rejected.
        For an id that `needs_its_event`, no event has the name that this returns.
        """
        text = trimmed(text)
        if not self._holds_number(field, text):
            return text
        kind = "entity" if table_of(field) else field
        if self._secret:
            return f"{kind}_{_hash(self._secret, f'{kind} {text}')}"
        return stand_in(kind, text)

    def needs_its_event(self, event_id: str) -> bool:
        """Tell whether the id's name must be made from its whole event, and not the id alone.

        That is so for an id that passes for a card number when there is no secret: an unkeyed hash
        of it could be reversed by trying every number. Live labels and rules can't find such an
        event by its original id.
        """
        return not self.has_secret and self._holds_number("id", event_id)

    def _holds_number(self, field: str, text: str) -> bool:
        return field not in self._tokens and bool(card_number_in(self._separated(field, text)))

    def _separated(self, field: str, text: str) -> str:
        """Put a letter between the parts of a joined field, so that no number spans two parts.

        A terminal, a time and a counter together would often pass for a card number.
        """
        return text.replace(":", " x ") if text.count(":") == self._joins[field] else text


def stand_in(field: str, text: str, *context: object) -> str:
    """Make a name without a secret, by hashing no more than ten digits of any card number.

    Texts that differ only in the other digits get one name, unless `context` tells them apart.
    """
    return f"{field}_{_hash(b'', repr((field, truncated(text), *context)))}"


def private_key(text: str) -> int:
    """Hash text with a random key of this process, so that the result is useless outside it."""
    data = text.encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8, key=_PROCESS_SECRET).digest())


def _hash(secret: bytes, text: str) -> str:
    return hmac.digest(secret, text.encode(errors="replace"), "sha256")[:12].hex()


def _read_secret(settings: InputSettings) -> bytes:
    if settings.card_secret_file:
        try:
            secret = settings.card_secret_file.read_bytes().strip()
        except OSError as error:
            raise SetupError(f"Can't read input.card_secret_file: {error.strerror}.") from None
    elif settings.card_secret:
        secret = settings.card_secret.get_secret_value().encode().strip()
    else:
        return b""
    if len(secret) < MIN_SECRET_BYTES:
        raise SetupError(
            f"The card secret is under {MIN_SECRET_BYTES} bytes, so it could be guessed: "
            "make one with `openssl rand -hex 32`."
        )
    return secret
