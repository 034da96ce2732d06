"""A set of rules, compiled together with the lists that they test."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Bools
from worker.card_numbers import redacted
from worker.detection.alerting.conditions import Condition, Lists, MissingList
from worker.detection.features.matrix import Rows
from worker.errors import SetupError
from worker.events.batch import EventBatch
from worker.events.lists.keys import shown_texts, text_field
from worker.settings.input import InputSettings
from worker.settings.rules import Rule, lists_in

PROBLEMS = ("inactive", "field_never_seen", "value_never_seen")


class Problem(NamedTuple):
    rule: str
    kind: str
    """One of PROBLEMS."""
    sentence: str


class RuleSet:
    """A rule that can't be compiled is inactive: it matches nothing, and the others go on.

    So a negated test of a list that is missing doesn't flag every event.
    """

    def __init__(self, rules: Sequence[Rule], settings: InputSettings, lists: Lists) -> None:
        self.written = tuple(rules)
        self.names = [redacted(rule.name) for rule in rules]
        self.actions = [rule.action for rule in rules]
        self.events = 0
        """How many events it has tested."""
        self._conditions: dict[int, list[Condition]] = {}
        self._faults: dict[int, SetupError] = {}
        for index, rule in enumerate(rules):
            try:
                self._conditions[index] = [
                    Condition(name, wanted, settings, lists) for name, wanted in rule.when.items()
                ]
            except SetupError as fault:
                self._faults[index] = fault

    def __len__(self) -> int:
        return len(self.names)

    def require_sound(self) -> None:
        """Raise `SetupError` for a rule that is inactive for more than the lack of a list."""
        for index, fault in self._faults.items():
            if not isinstance(fault, MissingList):
                raise SetupError(self._about(index, str(fault)))

    def matches(self, batch: EventBatch, rows: Rows) -> Bools:
        """Return an (events, rules) matrix of matches, in which each column is contiguous."""
        matched = np.zeros((len(self), len(batch)), bool)
        for index, (first, *others) in self._conditions.items():
            matched[index] = first.holds(batch, rows)
            for condition in others:
                matched[index] &= condition.holds(batch, rows)
        self.events += len(batch)
        return matched.T

    def any_with(self, action: str, matches: Bools) -> Bools:
        """Mark the events that match a rule with this action."""
        return np.asarray(matches.T[[it == action for it in self.actions]].any(axis=0))

    def problems(self, least_events: int = 1) -> list[Problem]:
        """List the inactive rules and, after enough events, what the others have never seen."""
        found = [(index, "inactive", str(fault)) for index, fault in self._faults.items()]
        for index, conditions in self._conditions.items() if self.events >= least_events else ():
            for condition in conditions:
                if never := condition.never_seen():
                    kind = "value_never_seen" if condition.field_seen else "field_never_seen"
                    found.append((index, kind, f"{never}."))
        return [Problem(self.names[at], kind, self._about(at, text)) for at, kind, text in found]

    def _about(self, index: int, text: str) -> str:
        return redacted(f'Rule "{self.names[index]}": {text}')


def list_uses(rules: Iterable[Rule], settings: InputSettings) -> list[tuple[str, str]]:
    """List each pair of a list's name and a field that these rules test it on."""
    uses = {
        (listed, field)
        for rule in rules
        for name, wanted in rule.when.items()
        if (field := text_field(name, settings))
        for listed in lists_in(wanted)
    }
    return sorted(uses)


def require_addable(added: Sequence[Rule], own: Sequence[Rule], settings: InputSettings) -> None:
    """Raise `SetupError` unless a file's rules are sound, and named unlike the settings' `own`."""
    rules = RuleSet(added, settings, {})
    rules.require_sound()
    uses = Counter([*rules.names, *(redacted(rule.name) for rule in own)])
    if twice := [name for name in rules.names if uses[name] > 1]:
        raise SetupError(
            f'Two rules are named "{twice[0]}", in the file or in alerts.rules: rename one.'
        )


def without_card_numbers(rule: Rule, settings: InputSettings) -> Rule:
    """Spell a sound rule's texts as alerts show them. It matches the same events."""

    def shown(field: str | None, wanted: Any) -> Any:
        if field is None:
            return wanted
        if isinstance(wanted, dict):
            return wanted | ({"not": shown(field, wanted["not"])} if "not" in wanted else {})
        if isinstance(wanted, list):
            return shown_texts(field, list(map(str, wanted)), settings)
        return shown(field, [wanted])[0]

    written = rule.model_dump(exclude_none=True)["when"]
    when = {name: shown(text_field(name, settings), it) for name, it in written.items()}
    return Rule(name=redacted(rule.name), action=rule.action, when=when)
