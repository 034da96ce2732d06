"""Decides which events are flagged: by the threshold, and by the rules in the settings."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Bools, Floats
from worker.detection.features.catalog import BY_NAME
from worker.detection.features.matrix import Rows, custom_names
from worker.detection.scoring.model import Scores
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.events.card_names import CardNames
from worker.events.mapping.hashing import field_key, key_of
from worker.settings import Settings
from worker.settings.detection import Range, Rule
from worker.settings.fields import FIELDS, KEYED_FIELDS, NUMBER_FIELDS, Sensitivity

Condition = Callable[[EventBatch, Rows], Bools]

_BOUNDS = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}
_CUSTOM_PREFIX = "features."


class Rules:
    """The rules of the settings, compiled to functions of a batch."""

    def __init__(self, settings: Settings) -> None:
        self._conditions = [
            [_condition(rule, name, wanted, settings) for name, wanted in rule.when.items()]
            for rule in settings.alerts.rules
        ]
        self.flags = np.array([rule.action == "flag" for rule in settings.alerts.rules], bool)

    def matches(self, batch: EventBatch, rows: Rows) -> Bools:
        """Return an (events, rules) matrix of matches. A condition on a missing value is false."""
        matched = np.ones((len(batch), len(self._conditions)), bool)
        for rule, conditions in enumerate(self._conditions):
            for holds in conditions:
                matched[:, rule] &= holds(batch, rows)
        return matched


def _condition(rule: Rule, name: str, wanted: Any, settings: Settings) -> Condition:
    choices = wanted if isinstance(wanted, list) else [wanted]
    if name in KEYED_FIELDS:
        if isinstance(wanted, Range | bool | float):
            raise SetupError(f'Rule "{rule.name}": compare {name} with a text or a list of texts.')
        keys = np.array([_key(rule, name, str(choice), settings) for choice in choices], np.uint64)
        return lambda batch, _: np.isin(getattr(batch, name), keys)
    if any(isinstance(choice, str) for choice in choices):
        raise SetupError(f'Rule "{rule.name}": compare {name} with a number, as {{ above = 5 }}.')
    column = _column(rule, name, settings)
    if not isinstance(wanted, Range):
        return lambda batch, rows: np.isin(column(batch, rows), choices)
    bounds = [(_BOUNDS[side], at) for side, at in wanted.model_dump(exclude_none=True).items()]
    return lambda batch, rows: np.all([holds(column(batch, rows), at) for holds, at in bounds], 0)


def _key(rule: Rule, field: str, text: str, settings: Settings) -> int:
    """Compute the key that events hold for a rule's text, hashing it if the mapper would."""
    sensitivity = FIELDS[field].sensitivity
    if sensitivity not in (Sensitivity.CARD, Sensitivity.REFERENCE):
        return field_key(field, text)
    names = CardNames(settings.input, may_number=False)
    if field == "id" and names.needs_its_event(text):
        raise SetupError(
            f'Rule "{rule.name}": the id passes for a card number, so give it as alerts show it, '
            'or set a card secret or input.tokens = ["id"].'
        )
    return (
        names.key(text) if sensitivity is Sensitivity.CARD else key_of(names.reference(field, text))
    )


def _column(rule: Rule, name: str, settings: Settings) -> Callable[[EventBatch, Rows], Floats]:
    if name in NUMBER_FIELDS:
        return lambda batch, _: getattr(batch, name)
    if name in BY_NAME:
        return lambda _, rows: rows.shown((name,))[:, 0]
    listed = settings.input.features
    own = name if name in (listed or ()) else name.removeprefix(_CUSTOM_PREFIX)
    is_known = own != name if listed is None else own in listed
    if not is_known:
        raise SetupError(
            f'Rule "{rule.name}": {name} is no field or feature. '
            f'Write one of your own features as "{_CUSTOM_PREFIX}NAME".'
        )
    return lambda _, rows: rows.shown(custom_names((own,))[1:])[:, 0]


class Decision(NamedTuple):
    """For each event: whether it is flagged or suppressed, and which rules it matches."""

    flagged: Bools
    suppressed: Bools
    rules: Bools


class Policy:
    def __init__(self, settings: Settings) -> None:
        self._rules = Rules(settings)
        self._anomaly_score = settings.alerts.anomaly_score
        self._start = settings.alerts.start.timestamp() if settings.alerts.start else -math.inf

    def decide(self, batch: EventBatch, rows: Rows, scores: Scores, threshold: float) -> Decision:
        """Apply the threshold and the rules. A rule that flags wins over one that suppresses."""
        if self._anomaly_score is None:
            raised = scores.risk >= threshold
        else:
            raised = scores.anomaly_score >= self._anomaly_score
        silent = batch.quiet | (batch.time < self._start)
        matches, flags = self._rules.matches(batch, rows), self._rules.flags
        if len(flags):
            forced = matches[:, flags].any(axis=1)
            raised |= forced
            silent |= matches[:, ~flags].any(axis=1) & ~forced
        return Decision(raised & ~silent, raised & silent, matches)
