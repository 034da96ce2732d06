"""Turns a list's entries into keys. A text's key depends on its field, so a list has fields."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from worker.arrays import Keys
from worker.card_numbers import card_number_in, card_number_of
from worker.errors import SetupError
from worker.events.card_names import NO_SECRET, CardNames
from worker.events.extract.raw_columns import RawColumn
from worker.events.field_keys import field_keys
from worker.events.files.headers import folded
from worker.events.lists.keys import KeyList, short_name, text_fields
from worker.events.lists.reading import read_entries
from worker.events.mapping.hashing import SUSPECT, hash_column
from worker.settings.fields import Kind, Sensitivity, described
from worker.settings.input import InputSettings

_MOST_UNASKED_CODES = 20_000
_SAMPLED = 1000
_ADDRESS = re.compile(r".+@.+|(\d{1,3}\.){3}\d{1,3}|([0-9a-fA-F]{0,4}:){2,7}[0-9a-fA-F.]*")
_HEADER_WORDS = r"id|token|num|number|no|name|code|value|entry|entries|key|address"


def read_list(
    name: str,
    path: Path,
    settings: InputSettings,
    fields: Collection[str] = (),
    column: str | None = None,
) -> KeyList:
    """Read a list for these fields: else for the one that its header names, else for any."""
    entries = read_entries(path, settings, column, partial(_is_header, name, settings))
    texts: list[str] = entries.texts.to_list()
    cards = CardNames(settings, may_number=False)
    asked = fields or _named_by(entries.header or "", settings) or _evident(texts, settings, cards)
    keys = {}
    for field in asked:
        named = cards.with_numbers_named(texts) if field == "card" else texts
        try:
            keys[field] = _sorted(field_keys(field, named, settings, cards))
        except SetupError as error:
            raise SetupError(f"{path} can't be a list for {field}: {error}") from None
    for field in () if asked else _harmless(texts, settings):
        with suppress(SetupError):  # Such as a long number for a card, with no secret to hash it.
            keys[field] = _sorted(field_keys(field, texts, settings, cards))
    if not keys:
        raise SetupError(f"{path} can't be a list for card: {NO_SECRET}")
    return KeyList(keys, max(map(len, keys.values())), entries.header)


def _named_by(header: str, settings: InputSettings) -> list[str]:
    """Find the field that a header names: by its path, or as in "merchant" or "Card Number"."""
    word = folded(header)
    for field in text_fields(settings):
        own = "card|cc|pan" if field == "card" else short_name(field)
        is_path = word in map(folded, (field, *settings.parts(field)))
        # A column called "id" may hold the ids of anything.
        if field != "id" and (is_path or re.fullmatch(f"({own})(_?({_HEADER_WORDS}))?e?s?", word)):
            return [field]
    return []


def _is_header(name: str, settings: InputSettings, row: str) -> bool:
    is_plain = folded(row) == folded(name) or re.fullmatch(f"({_HEADER_WORDS})s?", folded(row))
    return bool(is_plain or _named_by(row, settings))


def _evident(texts: list[str], settings: InputSettings, cards: CardNames) -> Sequence[str]:
    """Recognise card numbers and addresses, which the secret must hash.

    Keyed for any other field as well, they could be found again by trying every one.
    """
    sample = texts[:: len(texts) // _SAMPLED + 1]

    def mostly(test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(text)) for text in sample) > len(sample)

    if settings.entities and mostly(_ADDRESS.fullmatch):
        return settings.declared("entities")
    hashes_cards = cards.has_secret and "card" not in settings.tokens
    return ["card"] if mostly(card_number_of if hashes_cards else card_number_in) else []


def _harmless(texts: list[str], settings: InputSettings) -> list[str]:
    """List the fields for which keys are quick to make, and would keep no part of a card number."""
    raw = RawColumn.of(texts)
    marks = hash_column(raw.kind, raw.value, raw.data, True)[1]
    has_number = any(card_number_in(texts[at]) for at in np.flatnonzero(marks == SUSPECT))
    fields = []
    for field in map(described, text_fields(settings)):
        is_hashed = field.sensitivity is Sensitivity.CARD or (
            field.sensitivity is Sensitivity.REFERENCE and field.name not in settings.tokens
        )
        is_quick = field.kind is Kind.NAME or len(texts) <= _MOST_UNASKED_CODES
        if is_quick and (is_hashed or not has_number):
            fields.append(field.name)
    return fields


def _sorted(keys: Keys) -> Keys:
    keys = np.sort(keys)
    return keys.compress(np.diff(keys, prepend=np.uint64(0)) != 0)
