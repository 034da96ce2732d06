"""Names and codes: from raw cells to keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Ints, Keys
from worker.card_numbers import card_number_of, masked, truncated
from worker.events.card_names import CardNames, NoSecret, private_key, stand_in
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.hashing import LONG_NUMBER, PLAIN, SUSPECT, hash_column, key_of
from worker.events.mapping.lookup import REMEMBERED, REMEMBERED_CODES, Lookup
from worker.events.mapping.spellings import as_text, normal_form, trimmed
from worker.events.rejections import Sieve, Unusable
from worker.settings.fields import FIELDS, Kind, Sensitivity
from worker.settings.input import InputSettings

_NO_ROWS = np.zeros(0, np.int64)
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


class Term(NamedTuple):
    text: str | None
    key: int
    stands_for: str = ""
    """What may be kept of a card or an id that passes for a card number, if there is no secret."""


@dataclass(slots=True)
class Terms:
    """A keyed column. A row's text is `terms[code]`, or its own cell where the code is -1."""

    keys: Keys
    cells: RawColumn
    codes: Ints
    terms: list[Term]
    given: Keys | None = None
    """For ids that were named after their events: the keys by which a label file knows them."""

    def stand_ins(self) -> Ints:
        """The rows whose term `stands_for` something."""
        marked = [bool(term.stands_for) for term in self.terms]
        return np.array([*marked, False])[self.codes].nonzero()[0] if any(marked) else _NO_ROWS


def translator(settings: InputSettings, field: str) -> Mapping[str, str]:
    """The user's value map for a field, from lower-case text to text."""
    values = settings.values.get(field, {})
    return {trimmed(raw).lower(): as_text(field, ours) for raw, ours in values.items()}


def translated(text: str, values: Mapping[str, str]) -> str:
    return values.get(text.lower(), values.get("*", text)) if text else text


class TermReader:
    """Reads one keyed field. Codes are few, so each is looked at; names only when suspect."""

    def __init__(self, field: str, settings: InputSettings, cards: CardNames) -> None:
        self._field, self._cards = field, cards
        self._sensitivity, is_name = FIELDS[field].sensitivity, FIELDS[field].kind is Kind.NAME
        self._values = translator(settings, field)
        self._tokens = field in settings.tokens
        may_be_number = self._sensitivity is Sensitivity.CARD and not self._tokens
        self._look = (LONG_NUMBER if may_be_number else SUSPECT) if is_name else PLAIN
        self._lookup = Lookup(self._term, REMEMBERED if is_name else REMEMBERED_CODES)

    def read(self, cells: RawColumn, sieve: Sieve) -> Terms:
        keys, looks = hash_column(cells.kind, cells.value, cells.data)
        if self._look == PLAIN:
            codes, terms = self._lookup(cells, sieve, keys=keys)
            return Terms(_keys_of(terms)[codes], cells, codes, terms)
        codes, terms = np.full(len(keys), -1), []
        rows = (looks >= self._look).nonzero()[0]
        if len(rows) and sieve.dropped:
            rows = rows[sieve.kept(len(keys))[rows]]
        if len(rows):
            codes[rows], terms = self._lookup(cells.take(rows), sieve, rows, keys[rows])
            keys[rows] = _keys_of(terms)[codes[rows]]
        return Terms(keys, cells, codes, terms)

    def _term(self, value: Any) -> Term:
        given = translated(as_text(self._field, value), self._values)
        if self._field == "id" and self._cards.needs_its_event(given):
            return Term(masked(given), private_key(given), truncated(given))
        try:
            safe = self._safe(given)
        except NoSecret:
            name = stand_in("card", given)
            return Term(name, key_of(name), truncated(given))
        text = safe and normal_form(self._field, safe)
        return Term(text, key_of(text)) if text else Term(None, 0)

    def _safe(self, text: str) -> str:
        if self._tokens:
            return text
        if self._sensitivity is Sensitivity.CARD:
            if _ROUNDED.fullmatch(text):
                raise Unusable("bad_card", "card was rounded, as a spreadsheet rounds a number.")
            return self._cards.name(text)
        if self._sensitivity is Sensitivity.REFERENCE:
            return self._cards.reference(self._field, text)
        if self._sensitivity is Sensitivity.BIN and (number := card_number_of(text)):
            return number[:6]
        return masked(text)


def _keys_of(terms: list[Term]) -> Keys:
    return np.array([term.key for term in terms], np.uint64)
