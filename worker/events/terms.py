"""Names and codes: from raw cells to keys, and back to text that is safe to show."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from worker.arrays import Ints, Keys
from worker.events.cards import CardNames, card_number_in, card_number_of, masked
from worker.events.cells import Cells
from worker.events.hashing import LONG_NUMBER, PLAIN, SUSPECT, distinct, hash_cells
from worker.events.keys import key_of
from worker.events.lookup import Lookup
from worker.events.outcomes import Places, Sieve, Unusable
from worker.events.packing import INTEGER, SIZE_BITS, SIZE_MASK, TEXT
from worker.events.vocabulary import as_text, normal_form, trimmed
from worker.settings.input import InputSettings

if TYPE_CHECKING:
    import polars as pl

_NAMES = ("id", "card", "merchant")
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


class Term(NamedTuple):
    text: str | None
    key: int


@dataclass(slots=True)
class Terms:
    """A keyed column. A row's text is `terms[code]`, or its own cell where the code is -1."""

    keys: Keys
    cells: Cells
    codes: Ints
    terms: list[Term]


def translator(settings: InputSettings, field: str) -> Mapping[str, str]:
    """The user's value map for a field, from lower-case text to text."""
    values: Mapping[str, Any] = settings.values.get(field, {})  # type: ignore[call-overload]
    return {trimmed(raw).lower(): as_text(field, ours) for raw, ours in values.items()}


def translated(text: str, values: Mapping[str, str]) -> str:
    return values.get(text.lower(), values.get("*", text)) if text else text


class TermReader:
    """Reads one keyed field. Codes are few, so each is looked at; names only when suspect."""

    def __init__(self, field: str, settings: InputSettings, cards: CardNames) -> None:
        self._field, self._cards = field, cards
        self._values = translator(settings, field)
        self._tokens = field in settings.tokens
        self._look = LONG_NUMBER if field == "card" and not self._tokens else SUSPECT
        self._look = self._look if field in _NAMES else PLAIN
        self._lookup = Lookup(self._term)

    def read(self, cells: Cells, sieve: Sieve) -> Terms:
        keys, looks = hash_cells(cells.kind, cells.value, cells.data)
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
        text = self._safe(translated(as_text(self._field, value), self._values))
        text = normal_form(self._field, text) if text else text
        return Term(text, key_of(text)) if text else Term(None, 0)

    def _safe(self, text: str) -> str:
        if self._tokens:
            return text
        if self._field == "card":
            if _ROUNDED.fullmatch(text):
                raise Unusable("bad_card", "card was rounded, as a spreadsheet rounds a number.")
            return self._cards.name(text)
        if self._field == "id":
            # Masking would make ids collide. Without one, an event is named by its place.
            return "" if card_number_in(text) else text
        if self._field == "bin" and (number := card_number_of(text)):
            return number[:6]
        return masked(text)


def _keys_of(terms: list[Term]) -> Keys:
    return np.array([term.key for term in terms], np.uint64)


@dataclass(frozen=True, slots=True, repr=False)
class BatchText:
    """The `EventText` of a batch that a `Mapping` made."""

    columns: dict[str, Terms]
    places: Places

    def column(self, field: str, rows: Ints) -> list[str | None]:
        texts: list[str | None] = [None] * len(rows)
        if (column := self.columns.get(field)) is not None:
            codes = column.codes[rows]
            own = iter(column.cells.take(rows[codes < 0]).tolist())
            texts = [
                column.terms[code].text if code >= 0 else _own_text(next(own))
                for code in codes.tolist()
            ]
        if field == "id" and None in texts:
            parts = (self.places.origin, self.places.offset, self.places.index)
            places = zip(texts, *(part[rows].tolist() for part in parts), strict=True)
            return [text or f"{o}-{n}" + (f"-{i}" if i else "") for text, o, n, i in places]
        return texts

    def series(self, field: str, rows: Ints) -> "pl.Series":
        """The same as `column`, for many rows, without a Python string for each."""
        import polars as pl

        column = self.columns.get(field)
        if field == "id" and column is None and not self.places.index.any():
            parts = pl.DataFrame([self.places.origin[rows], self.places.offset[rows]], orient="col")
            return parts.select(pl.concat_str(pl.all(), separator="-").alias(field)).to_series()
        own = _own_series(column.cells, rows) if column and not column.terms else None
        if own is not None:
            return own.alias(field)
        if field == "id":
            return pl.Series(field, self.column(field, rows), pl.String)
        codes, firsts = distinct(column.keys[rows] if column else np.zeros(len(rows), np.uint64))
        return pl.Series(field, self.column(field, rows[firsts]), pl.String).gather(codes)


def _own_text(value: Any) -> str | None:
    return None if value is None else trimmed(str(value)) or None


def _own_series(cells: Cells, rows: Ints) -> "pl.Series | None":
    """The cells as text, if they are all integers, or all text that needs no trimming."""
    import polars as pl

    kind, value = cells.kind[rows], cells.value[rows]
    if (kind == INTEGER).all():
        return pl.Series(value).cast(pl.String)
    start, size = value >> SIZE_BITS, value & SIZE_MASK
    if not ((kind == TEXT).all() and size.all()):
        return None
    if min(cells.data[start].min(), cells.data[start + size - 1].min()) <= 32:
        return None
    spans = pl.lit(cells.buffer).bin.slice(pl.lit(pl.Series(start)), pl.lit(pl.Series(size)))
    return pl.select(spans.cast(pl.String)).to_series()
