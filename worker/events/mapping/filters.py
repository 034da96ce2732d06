"""Reads raw values as true or false: the conditions of `keep`, `skip` and `refunds`, and flags."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from worker.arrays import Bools, Floats
from worker.events.extract.msgpack import ABSENT, BOOLEAN
from worker.events.extract.raw_columns import RawColumn, Table
from worker.events.mapping.categorical import translated, translator
from worker.events.mapping.lookup import Lookup
from worker.events.mapping.spellings import as_text, yes_or_no
from worker.events.rejections import DroppedRows, Reject
from worker.settings.input import Conditions, InputSettings


class Matcher:
    """Compares raw values with the wanted ones as text, ignoring case. "" matches an absent one."""

    def __init__(self, conditions: Conditions) -> None:
        self._lookups = {path: Lookup(_is_one_of(wanted)) for path, wanted in conditions.items()}

    def each(self, table: Table, count: int) -> list[Bools]:
        """Tell, for each condition, which rows match it."""
        matches = []
        for path, lookup in self._lookups.items():
            codes, answers = lookup(table.get(path) or RawColumn.absent(count), DroppedRows())
            matches.append(np.array(answers, np.bool_)[codes])
        return matches


def _is_one_of(wanted: Iterable[Any]) -> Callable[[Any], bool]:
    texts = {as_text("filter", value).lower() for value in wanted}

    def matches(value: Any) -> bool:
        try:
            return as_text("filter", value).lower() in texts
        except Reject:
            return False

    return matches


class YesNoReader:
    """Reads a yes-or-no field or the label as 1, 0, or NaN where absent."""

    def __init__(self, field: str, settings: InputSettings) -> None:
        self._field, self._values = field, translator(settings, field)
        self._lookup = Lookup(self._parse)

    def read(self, column: RawColumn, dropped: DroppedRows) -> Floats:
        if column.holds_only(BOOLEAN) and not self._values:
            return np.where(column.kind == ABSENT, np.nan, column.value)
        codes, answers = self._lookup(column, dropped)
        return np.array(answers, np.float64)[codes]

    def _parse(self, value: Any) -> float:
        field = self._field
        if not (text := translated(as_text(field, value), self._values)):
            return np.nan
        if (answer := yes_or_no(field, text)) is None:
            detail = f"{field} is neither yes nor no: list its values in [input.values.{field}]."
            raise Reject(f"bad_{field}", detail)
        return float(answer)
