"""The fields that rules and lists test as text, and a list as its keys."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import numpy as np

from worker.arrays import Keys
from worker.errors import SetupError
from worker.events.card_names import CardNames
from worker.events.extract.raw_columns import RawColumn
from worker.events.field_keys import field_keys
from worker.events.mapping.declared import reader_for
from worker.events.rejections import DroppedRows
from worker.settings.fields import KEYED_FIELDS
from worker.settings.input import InputSettings


class KeyList(NamedTuple):
    """A list as it is stored. It holds no text."""

    keys: dict[str, Keys]
    """Sorted, for each field that the list can be tested on."""
    size: int
    header: str | None = None
    """The file's first row, if that was not taken for an entry."""


def text_fields(settings: InputSettings) -> tuple[str, ...]:
    return (*KEYED_FIELDS, *settings.declared("entities", "codes"))


def text_field(name: str, settings: InputSettings) -> str | None:
    """Return the text field that a name means. "device" is short for "entities.device"."""
    return next((it for it in text_fields(settings) if name in (it, short_name(it))), None)


def shown_texts(field: str, texts: Sequence[str], settings: InputSettings) -> list[str]:
    """Spell texts as alerts would show them, with no card number. Their keys stay the same."""
    cards = CardNames(settings, may_number=False)
    reader = reader_for(field, settings.model_copy(update={"values": {}}), cards)
    column = reader.read(RawColumn.of(texts), DroppedRows())
    pairs = zip(texts, column.codes.tolist(), strict=True)
    return [text if code < 0 else column.values[code].text or "" for text, code in pairs]


def fields_holding(text: str, keys: Mapping[str, Keys], settings: InputSettings) -> list[str]:
    """List the fields for which a list holds this text."""
    found = []
    for field in keys.keys() & text_fields(settings):
        with suppress(SetupError):
            found += [field] * bool(field_keys(field, [text], settings)[0] in keys[field])
    return sorted(found)


def without_cards(
    cards: Sequence[str], keys: Mapping[str, Keys], settings: InputSettings
) -> dict[str, Keys] | None:
    """Take cards out of a list, under each field's key for them. None if it holds none of them."""
    is_listed = np.isin(field_keys("card", cards, settings), keys["card"])
    if not (listed := list(compress(cards, is_listed))):
        return None
    left = dict(keys)
    for field in keys.keys() & text_fields(settings):
        with suppress(SetupError):
            left[field] = keys[field][~np.isin(keys[field], field_keys(field, listed, settings))]
    return left


def short_name(field: str) -> str:
    return field.rpartition(".")[2]
