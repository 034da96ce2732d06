"""The keys that stand for text in a batch, for one value at a time."""

import numpy as np

from worker.events.hashing import hash_text
from worker.events.vocabulary import normal_form, trimmed


def key_of(text: str) -> int:
    """A fixed 64-bit hash, never 0."""
    return int(hash_text(np.frombuffer(text.encode(errors="replace"), np.uint8)))


def field_key(field: str, value: str | int) -> int:
    """The key that a batch holds for a field's value: "usd" is "USD", and 742 is "0742".

    A card goes through `CardNames.key` instead.
    """
    return key_of(normal_form(field, trimmed(str(value))))
