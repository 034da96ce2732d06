"""Reads the text fields, names and codes, into 64-bit keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Ints, Keys
from worker.card_numbers import card_number_of, masked, truncated
from worker.events.card_names import CardNames, NoSecret, private_key, stand_in
from worker.events.extract.msgpack import Bytes
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.hashing import LONG_NUMBER, PLAIN, SUSPECT, hash_column, key_of
from worker.events.mapping.lookup import CACHE_SIZE, CODE_CACHE_SIZE, Lookup
from worker.events.mapping.spellings import as_text, normal_form, trimmed
from worker.events.rejections import DroppedRows, Reject
from worker.settings.fields import Kind, Sensitivity, described
from worker.settings.input import InputSettings

_NO_ROWS = np.zeros(0, np.int64)
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


class KeyedValue(NamedTuple):
    """One distinct value of a text field: its text as it may be shown, and its key."""

    text: str | None
    key: int
    stands_for: str = ""
    """Without a secret: the truncated form of a card or an id that passes for a card number."""


@dataclass(slots=True)
class KeyedColumn:
    """A text field's column. A row's text is `values[code]`, or its raw value if the code is -1."""

    keys: Keys
    raw: RawColumn
    codes: Ints
    values: list[KeyedValue]
    original_keys: Keys | None = None
    """For ids that were named after their events: the keys that a label file has for them."""

    def stand_ins(self) -> Ints:
        """Find the rows whose value passes for a card number, and had no secret to hash it with."""
        marked = [bool(value.stands_for) for value in self.values]
        return np.array([*marked, False])[self.codes].nonzero()[0] if any(marked) else _NO_ROWS


def translator(settings: InputSettings, field: str) -> Mapping[str, str]:
    """Return `input.values` for a field, as a map from lower-case text to text."""
    values = settings.values.get(field, {})
    return {trimmed(raw).lower(): as_text(field, ours) for raw, ours in values.items()}


def translated(text: str, values: Mapping[str, str]) -> str:
    return values.get(text.lower(), values.get("*", text)) if text else text


class KeyedReader:
    """Reads one text field.

    Codes have few values, so Python code normalises each. Names have too many for that: a kernel
    hashes them, and Python sees only those that it marks, such as possible card numbers.
    """

    def __init__(self, field: str, settings: InputSettings, cards: CardNames) -> None:
        self._field, self._cards = field, cards
        self._sensitivity, is_name = (
            described(field).sensitivity,
            described(field).kind is Kind.NAME,
        )
        self._translations = translator(settings, field)
        self._tokens = field in settings.tokens
        may_be_number = self._sensitivity is Sensitivity.CARD and not self._tokens
        # The least mark from `hash_column` at which Python looks at a value.
        self._least_mark = (LONG_NUMBER if may_be_number else SUSPECT) if is_name else PLAIN
        self._screens = is_name and not self._tokens
        self._lookup = Lookup(self._value_of, CACHE_SIZE if is_name else CODE_CACHE_SIZE)

    def read(self, column: RawColumn, dropped: DroppedRows) -> KeyedColumn:
        keys, marks = self._screen(column)
        if self._least_mark == PLAIN:
            codes, values = self._lookup(column, dropped, keys=keys)
            return KeyedColumn(_keys_of(values)[codes], column, codes, values)
        codes, values = np.full(len(keys), -1), []
        rows = (marks >= self._least_mark).nonzero()[0]
        if len(rows) and dropped.by_row:
            rows = rows[dropped.kept(len(keys))[rows]]
        if len(rows):
            codes[rows], values = self._lookup(column.take(rows), dropped, rows, keys[rows])
            keys[rows] = _keys_of(values)[codes[rows]]
        return KeyedColumn(keys, column, codes, values)

    def _screen(self, column: RawColumn) -> tuple[Keys, Bytes]:
        return hash_column(column.kind, column.value, column.data, self._screens)

    def _value_of(self, value: Any) -> KeyedValue:
        original = translated(as_text(self._field, value), self._translations)
        if self._field == "id" and self._cards.needs_its_event(original):
            return KeyedValue(masked(original), private_key(original), truncated(original))
        try:
            safe = self._safe(original)
        except NoSecret:
            name = stand_in("card", original)
            return KeyedValue(name, key_of(name), truncated(original))
        text = safe and normal_form(self._field, safe)
        return KeyedValue(text, key_of(text)) if text else KeyedValue(None, 0)

    def _safe(self, text: str) -> str:
        """Hide any card number in the text, as the field's sensitivity requires."""
        if self._tokens:
            return text
        if self._sensitivity is Sensitivity.CARD:
            if _ROUNDED.fullmatch(text):
                raise Reject("bad_card", "card was rounded, as a spreadsheet rounds a number.")
            return self._cards.name(text)
        if self._sensitivity is Sensitivity.REFERENCE:
            return self._cards.reference(self._field, text)
        if self._sensitivity is Sensitivity.BIN and (number := card_number_of(text)):
            return number[:6]
        return masked(text)


def _keys_of(values: list[KeyedValue]) -> Keys:
    return np.array([value.key for value in values], np.uint64)
