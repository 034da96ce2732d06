"""Reads the fields that the user declares: entities, codes and details.

A cardholder often writes these, so no text rejects an event, which would let it go unscored.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from worker.arrays import Bools, Ints, Keys
from worker.card_numbers import masked, redacted
from worker.events.card_names import CardNames
from worker.events.extract.msgpack import INTEGER, TEXT, Bytes
from worker.events.extract.raw_columns import RawColumn
from worker.events.limits import MAX_TEXT_BYTES
from worker.events.mapping.categorical import KeyedColumn, KeyedReader, KeyedValue
from worker.events.mapping.hashing import (
    SUSPECT,
    key_of,
    lower_case_hash,
    trimmed_span,
)
from worker.events.mapping.spellings import (
    NULL_WORDS,
    normal_form,
    spelled,
    trimmed,
    unlimited_text,
)
from worker.events.rejections import DroppedRows, Reject
from worker.native.jit import kernel
from worker.native.siphash import keyed_hashes
from worker.settings.fields import table_of
from worker.settings.input import InputSettings

PLACEHOLDERS = frozenset(
    (
        *map(str.lower, NULL_WORDS),
        *("unknown", "undefined", "nil", "nan", "-", "0"),
        *("0.0.0.0", "127.0.0.1", "::", "::1"),
        "00000000-0000-0000-0000-000000000000",
    )
)
"""What systems write for a value that they lack, in lower case. All cards would share it."""

_AT, _UPPER_A, _UPPER_Z = b"@AZ"


def declared_text(field: str, value: Any) -> str:
    """Convert a raw value to its text, of any length. It is empty for an absent value."""
    text = unlimited_text(field, spelled(value))
    if table_of(field) != "entities":
        return text
    if "@" in text:
        return text.strip().lower()
    return "" if text.lower() in PLACEHOLDERS else text


def shown_detail(field: str, *parts: Any) -> str | None:
    """Return a detail as it is shown. An object or a list is left out: it may hold anything."""
    texts = []
    for part in parts:
        with suppress(Reject):
            texts.append(declared_text(field, part))
    return _cut(redacted(" ".join(filter(None, texts)))) or None


def _cut(text: str) -> str:
    """Cut text to the limit. Hide card numbers first: a part of one is no longer recognised."""
    return trimmed(text.encode(errors="replace")[:MAX_TEXT_BYTES].decode(errors="ignore"))


def _keyed(text: str) -> KeyedValue:
    return KeyedValue(text, key_of(text)) if text else KeyedValue(None, 0)


class CodeReader(KeyedReader):
    def _value_of(self, value: Any) -> KeyedValue:
        return _keyed(_cut(masked(normal_form(self._field, declared_text(self._field, value)))))


class EntityReader(KeyedReader):
    """Reads an entity. With a card secret, its keys can't be found by hashing every address."""

    def __init__(self, field: str, settings: InputSettings, cards: CardNames) -> None:
        super().__init__(field, settings, cards)
        self._secret = cards.entity_secret()
        self._placeholders = np.array([key_of(it) for it in PLACEHOLDERS], np.uint64)

    def read(self, column: RawColumn, dropped: DroppedRows) -> KeyedColumn:
        read = super().read(column, dropped)
        if self._secret:
            read.keys = keyed_hashes(read.keys, *self._secret)
        return read

    def _screen(self, column: RawColumn) -> tuple[Keys, Bytes]:
        keys, marks = super()._screen(column)
        marks[_may_change(column.kind, column.value, column.data, self._placeholders)] = SUSPECT
        return keys, marks

    def _value_of(self, value: Any) -> KeyedValue:
        text = declared_text(self._field, value)
        return _keyed(_cut(self._cards.reference(self._field, text)))


@kernel
def _may_change(kind: Bytes, value: Ints, data: Bytes, placeholders: Keys) -> Bools:
    """Find the placeholders, and the e-mail addresses that may not be in lower case."""
    found = np.zeros(len(kind), np.bool_)
    for row in range(len(kind)):
        found[row] = kind[row] == INTEGER and value[row] == 0
        if kind[row] != TEXT:
            continue
        start, end = trimmed_span(data, value[row])
        is_address = has_case = False
        for at in range(start, end):
            byte = data[np.uint64(at)]
            is_address |= byte == _AT
            has_case |= (_UPPER_A <= byte <= _UPPER_Z) | (byte > 127)
        key = lower_case_hash(data, start, end)
        found[row] = is_address and has_case
        for placeholder in placeholders:
            found[row] |= key == placeholder
    return found


def reader_for(field: str, settings: InputSettings, cards: CardNames) -> KeyedReader:
    """Make the reader of any keyed field, built in or declared."""
    readers = {"entities": EntityReader, "codes": CodeReader}
    return readers.get(table_of(field), KeyedReader)(field, settings, cards)
