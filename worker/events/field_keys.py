"""Gives the keys that events hold for a user's texts, such as a rule's values or a list."""

from collections.abc import Sequence

import numpy as np

from worker.arrays import Keys
from worker.errors import SetupError
from worker.events.card_names import NO_SECRET, CardNames, NoSecret
from worker.events.extract.raw_columns import RawColumn
from worker.events.mapping.declared import reader_for
from worker.events.rejections import DroppedRows
from worker.settings.input import InputSettings

_CHUNK_TEXTS = 2**16
_NAMED_AFTER_EVENT = (
    "the id passes for a card number, so give it as alerts show it, "
    'or set a card secret or input.tokens = ["id"].'
)


def field_keys(
    field: str, texts: Sequence[str | int], settings: InputSettings, cards: CardNames | None = None
) -> Keys:
    """Key texts as the mapper would, for a built-in field, "entities.NAME" or "codes.NAME".

    A text may be as the input has it or as alerts show it, but `input.values` is not applied.
    A blank one and an entity's placeholder get 0, which events hold for *no* value: drop those.
    Raises `SetupError`, quoting no text, for one that no event can hold.
    """
    cards = cards or CardNames(settings, may_number=False)
    reader = reader_for(field, settings.model_copy(update={"values": {}}), cards)
    keys = np.zeros(len(texts), np.uint64)
    for first in range(0, len(texts), _CHUNK_TEXTS):
        rows, dropped = slice(first, first + _CHUNK_TEXTS), DroppedRows()
        column = reader.read(RawColumn.of(texts[rows]), dropped)
        if dropped.by_row:
            raise SetupError(str(dropped.by_row[min(dropped.by_row)]))
        if len(column.stand_ins()):
            raise NoSecret(NO_SECRET) if field == "card" else SetupError(_NAMED_AFTER_EVENT)
        keys[rows] = column.keys
    return keys
