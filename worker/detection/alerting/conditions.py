"""One condition of a rule, compiled to a test of a batch. It notes what it has never seen."""

import json
import operator
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Bools
from worker.detection.features.catalog import BY_NAME
from worker.detection.features.declared import Declared
from worker.detection.features.matrix import Rows, custom_names
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.events.field_keys import field_keys
from worker.events.lists.keys import short_name, shown_texts, text_field, text_fields
from worker.native.key_set import KeySet
from worker.settings.fields import NUMBER_FIELDS
from worker.settings.input import InputSettings
from worker.settings.rules import Comparison, Values

Lists = Mapping[tuple[str, str], KeySet]
"""By the list's name and the field that it is tested on."""
_Check = Callable[[NDArray[Any]], Bools]
_Read = Callable[[EventBatch, Rows], NDArray[Any]]

_BOUNDS = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}
_CUSTOM_PREFIX = "features."
_MOST_QUOTED = 5


class MissingList(SetupError):
    """The rule is sound, but matches nothing until its list is loaded."""


class Condition:
    """A condition on a missing value is false, negated or not. Raises `SetupError` if unsound."""

    def __init__(
        self, name: str, wanted: Comparison | Values, settings: InputSettings, lists: Lists
    ) -> None:
        self._name, self._settings, self._lists = name, settings, lists
        self._field = field = text_field(name, settings)
        self._read: _Read = (
            (lambda batch, _: batch.keys(field)) if field else _number_reader(name, settings)
        )
        self._unseen: dict[Any, object] = {}
        """The values that it names and no event has had: each one's key, and how it is shown."""
        self._check = self._compiled(wanted)
        self._is_unseen = self._among(list(self._unseen))
        self.field_seen = self._was_met = False

    def holds(self, batch: EventBatch, rows: Rows) -> Bools:
        values = self._read(batch, rows)
        held = self._check(values)
        self.field_seen = self.field_seen or bool(self._present(values).any())
        self._was_met = self._was_met or bool(held.any())
        if self._unseen and (seen := self._is_unseen(values)).any():
            for value in set(values[seen].tolist()):
                del self._unseen[value]
            self._is_unseen = self._among(list(self._unseen))
        return held

    def never_seen(self) -> str | None:
        """Say what no event has had so far, if anything. It may be misspelt."""
        if not self.field_seen:
            return f"no event has had a value for {self._name}"
        if unseen := [json.dumps(it, ensure_ascii=False) for it in self._unseen.values()]:
            more = f" and {len(unseen) - _MOST_QUOTED} more" * (len(unseen) > _MOST_QUOTED)
            return f"no event has had {self._name} {', '.join(unseen[:_MOST_QUOTED])}{more}"
        return None if self._was_met else f"no event has met its condition on {self._name}"

    def _compiled(self, wanted: Comparison | Values) -> _Check:
        if not isinstance(wanted, Comparison):
            named = self._named(wanted if isinstance(wanted, list) else [wanted])
            self._unseen |= named
            return self._among(list(named))
        if wanted.bounds and self._field:
            raise SetupError(f"compare {self._name} with a text or a list of texts.")
        checks = [_bound(side, at) for side, at in wanted.bounds.items()]
        if wanted.negated is not None:
            inner = self._compiled(wanted.negated)
            checks.append(lambda values: self._present(values) & ~inner(values))
        if wanted.in_list:
            checks.append(self._listed(wanted.in_list))
        return lambda values: reduce(operator.and_, (check(values) for check in checks))

    def _named(self, values: list[Any]) -> dict[Any, object]:
        if self._field is None:
            if any(isinstance(value, str) for value in values):
                raise SetupError(f"compare {self._name} with a number, as {{ above = 5 }}.")
            return {float(value): value for value in values}
        if any(isinstance(value, bool | float) for value in values):
            raise SetupError(f"compare {self._name} with a text or a list of texts.")
        texts = list(map(str, values))
        keys = field_keys(self._field, texts, self._settings).tolist()
        shown = shown_texts(self._field, texts, self._settings)
        return dict(zip(keys, shown, strict=True))

    def _among(self, values: list[Any]) -> _Check:
        if self._field:
            return KeySet(np.array(values, np.uint64)).holds
        numbers = np.array(values)
        return lambda column: np.isin(column, numbers)

    def _listed(self, name: str) -> _Check:
        if self._field is None:
            raise SetupError(f"a list holds texts, and {self._name} is a number.")
        if (name, self._field) not in self._lists:
            raise MissingList(f"the list {name} is not loaded for {self._name}.")
        return self._lists[name, self._field].holds

    def _present(self, values: NDArray[Any]) -> Bools:
        present: Bools = values != 0 if self._field else ~np.isnan(values)
        return present


def _bound(side: str, at: float) -> _Check:
    return lambda values: _BOUNDS[side](values, at)


def _number_reader(name: str, settings: InputSettings) -> _Read:
    if name in NUMBER_FIELDS:
        return lambda batch, _: getattr(batch, name)
    is_feature = name in BY_NAME or name in Declared.of(settings).features
    column = (name if is_feature else _custom_column(name, settings),)
    return lambda _, rows: rows.shown(column)[:, 0]


def _custom_column(name: str, settings: InputSettings) -> str:
    listed = settings.features
    own = name if name in (listed or ()) else name.removeprefix(_CUSTOM_PREFIX)
    if own != name if listed is None else own in listed:
        return custom_names((own,), Declared.of(settings))[1]
    if name.removeprefix("details.") in settings.details:
        raise SetupError(f"{name} is only shown: declare it in input.codes or input.entities.")
    texts = map(short_name, text_fields(settings))
    features = *BY_NAME, *Declared.of(settings).features, *(listed or ())
    meant = get_close_matches(name, [*texts, *NUMBER_FIELDS, *features], 1, 0.8)
    advice = f'Write one of your own features as "{_CUSTOM_PREFIX}NAME".'
    raise SetupError(
        f"{name} is no field or feature. {f'Did you mean {meant[0]}?' if meant else advice}"
    )
