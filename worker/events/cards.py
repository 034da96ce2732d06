"""Full card numbers: how they are recognised, and the names that take their place."""

import hmac
import re

import numpy as np

from worker.errors import SetupError
from worker.events.hashing import SUSPECT, scrutiny
from worker.events.keys import key_of
from worker.events.vocabulary import trimmed
from worker.settings.input import InputSettings

MIN_SECRET_BYTES = 16

_SEPARATORS = str.maketrans("", "", " -.\N{NO-BREAK SPACE}")
_WHOLE_NUMBER = re.compile(r"[0-9]{12,19}")
_RUN_OR_GROUPS = re.compile(
    r"(?<![0-9])(?=([0-9]{13,19}|[0-9]{4}([ .-])[0-9]{6}\2[0-9]{4,5}"
    r"|[0-9]{4}([ .-])[0-9]{4}\3[0-9]{4}\3[0-9]{4})(?![0-9]))"
)
# The prefixes and lengths that are issued. They leave out numbers made from a date or a clock.
_ISSUED = re.compile(
    r"(2[2-7]|[3-79].|8[126]).{14}|3[47].{13}|3[0689].{12}|4.{12}|4.{18}|(35|5[06-9]|6.).{15,17}"
)
_HEX_WORD = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24,}", re.IGNORECASE)


def card_number_in(text: str) -> str | None:
    """The digits of a valid card number that stands anywhere in the text, if one does."""
    # One UUID or digest in a thousand has a run of digits that would pass by chance.
    text = _HEX_WORD.sub("#", text)
    runs = (match[1] for match in _RUN_OR_GROUPS.finditer(text))
    for run in (text, *runs):
        digits = run.translate(_SEPARATORS)
        if _WHOLE_NUMBER.fullmatch(digits) and _ISSUED.fullmatch(digits):
            data = np.frombuffer(digits.encode(), np.uint8)
            if scrutiny(data, 0, len(data)) == SUSPECT:
                return digits
    return None


def card_number_of(card: str) -> str | None:
    """The digits of a card that is given by its number, or None for a token.

    Any 12 to 19 digits count, valid or not. Otherwise a tenth of a column of numeric tokens would
    be treated one way and the rest another, and a mistyped number would be shown.
    """
    digits = card.translate(_SEPARATORS)
    return digits if _WHOLE_NUMBER.fullmatch(digits) else card_number_in(card)


def masked(text: str) -> str:
    """The text, or if it holds a card number, no more than that number's last four digits."""
    number = card_number_in(text)
    return f"************{number[-4:]}" if number else text


class CardNames:
    """Gives each card the name under which it is stored and shown.

    A token is its own name. A card number's name is a keyed hash. Without a secret it is named by
    order of first appearance if `may_number`, and otherwise raises `SetupError`.
    """

    def __init__(self, settings: InputSettings, *, may_number: bool) -> None:
        self._secret = _read_secret(settings)
        self._tokens = settings.tokens
        self._may_number = may_number
        self._numbered: dict[str, str] = {}

    @property
    def fingerprint(self) -> str:
        """Differs wherever card numbers would be named differently. Empty if they get no name."""
        if "card" in self._tokens:
            return "tokens"
        return self._hash("fingerprint")[:12] if self._secret else ""

    @property
    def has_secret(self) -> bool:
        return bool(self._secret)

    def name(self, card: str) -> str:
        card = trimmed(card)
        number = None if "card" in self._tokens else card_number_of(card)
        if number is None:
            return card
        if self._secret:
            return f"card_{self._hash(number)}"
        if not self._may_number:
            raise SetupError(
                "The input has what look like full card numbers: set FRAUD_INPUT__CARD_SECRET or "
                'input.card_secret_file, or if they are tokens, set input.tokens = ["card"].'
            )
        return self._numbered.setdefault(number, f"card#{len(self._numbered) + 1}")

    def key(self, card: str) -> int:
        return key_of(self.name(card))

    def reference(self, field: str, text: str) -> str:
        """An "id" or a "merchant" as it is stored and shown. The result is its own reference.

        A tenth of long serial numbers pass for card numbers, so one that does gets a name that is
        the same each time: labels, feedback and repeats then still find it. Only an id, which must
        stay unique, is hashed without a secret.
        """
        text = trimmed(text)
        if field in self._tokens or not card_number_in(text):
            return text
        if field == "id" or self._secret:
            return f"{field}_{self._hash(f'{field} {text}')}"
        return masked(text)

    def _hash(self, text: str) -> str:
        return hmac.digest(self._secret, text.encode(), "sha256")[:12].hex()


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
