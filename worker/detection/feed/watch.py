"""Watches the input for a field that vanishes, and for amounts that jump a hundredfold.

While one lasts, nothing is learned from the events and no refit is made. After `history.feed_hold`
it is accepted. Every few events are sampled by count, so batch sizes change nothing.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Arrays, Bools, Ints
from worker.detection.feed import evidence
from worker.detection.feed.evidence import ALARM, CONTEXT, FIRST_FIELD, LEVEL, TEST, Inputs
from worker.events.batch import EventBatch
from worker.logs import Notice
from worker.settings import Settings
from worker.settings.fields import KEYED_FIELDS, NUMBER_FIELDS
from worker.times import DAY

# An event without an id is given one, so that field never seems to vanish.
_KEYS = tuple(
    it for it in dict.fromkeys(("card", "merchant", "currency", *KEYED_FIELDS)) if it != "id"
)
_NUMBERS = tuple(dict.fromkeys(("amount", *NUMBER_FIELDS)))
_keys_of, _numbers_of = attrgetter(*_KEYS), attrgetter(*_NUMBERS)
_AMOUNT_TESTS = ("amounts_rose", "amounts_fell")
_FEATURE = "features."
_STRIDE = 16
"""One event in this many is sampled, or fewer if that would test over two fields an event."""
_SAME_SPELL_S = 1.5 * DAY
"""A fault that returns within this goes on with its hold, so a nightly one is accepted too."""
_NEGLIGIBLE = 1e-3


class Held(NamedTuple):
    """Which events of a batch came while the feed was broken."""

    events: Bools
    amounts: Bools
    """Those whose amounts are wrong."""

    def without_wrong_amounts(self, batch: EventBatch) -> EventBatch:
        """Blank those purchases' amounts, which would all be flagged and spoil the usual ones."""
        if not self.amounts.any():
            return batch
        wrong = self.amounts & (batch.amount > 0)
        return replace(batch, amount=np.where(wrong, np.nan, batch.amount))


class FieldHealth(NamedTuple):
    field: str
    recent: float
    usual: float


class FeedWatch:
    def __init__(self, settings: Settings) -> None:
        self._input, self._hold_s = settings.input, settings.history.feed_hold
        self._names: tuple[str, ...] = ()
        """Of the tests: the two of amounts, then one for each field."""
        self._tests = np.zeros(0, TEST)
        self._levels, self._context = np.zeros(256, LEVEL), np.zeros(1, CONTEXT)
        self._features: tuple[str, ...] = settings.input.features or ()
        self._skip = 0
        self._until = math.inf
        self._notices: list[Notice] = []
        self.holds = self._holds_amounts = False
        self.refits_held = 0

    def watch_features(self, names: Sequence[str]) -> None:
        """Watch these of the user's features, a model's, unless the settings list them."""
        if self._input.features is None:
            failing = self._tests["failing"] > 0
            gone = (it for it, fails in zip(self._names, failing, strict=True) if fails)
            kept = (it.removeprefix(_FEATURE) for it in gone if it.startswith(_FEATURE))
            self._features = tuple(sorted({*names, *kept}))

    def observe(self, batch: EventBatch) -> Held:
        self._arrange(_test_names(batch.entity_names, batch.code_names, self._features))
        stride = max(_STRIDE, len(self._names) // 2)
        rows = np.arange(self._skip, len(batch), stride)
        self._skip = (rows[-1] + stride if len(rows) else self._skip) - len(batch)
        held = Held(np.full(len(batch), self.holds), np.full(len(batch), self._holds_amounts))
        columns = _columns(batch.feature_names, self._features)
        given = batch.entities, batch.codes, batch.features, columns, batch.time
        inputs = Inputs(_keys_of(batch), _numbers_of(batch), *given)
        while len(rows):
            state = self._tests, self._levels, self._context[0]
            if (at := evidence.weigh(inputs, *state, rows, self._until)) < 0:
                break
            self._decide()
            held.events[rows[at] :], held.amounts[rows[at] :] = self.holds, self._holds_amounts
            rows = rows[at + 1 :]
        return held

    def take_notices(self) -> list[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def presence(self) -> list[FieldHealth]:
        """List the fields that are mapped, or that events have had."""
        tests = self._tests[["recent", "usual", "weight"]].tolist()
        return [
            FieldHealth(name, recent, usual)
            for name, (recent, usual, weight) in zip(self._names, tests, strict=True)
            if weight and (usual > _NEGLIGIBLE or self._is_mapped(name))
        ]

    def faults(self) -> list[tuple[str, str]]:
        """List the field and the fault of each test for which learning is held."""
        return list(map(_fault, self._held_names()))

    def to_arrays(self) -> Arrays:
        parts = {"tests": self._tests, "levels": self._levels, "context": self._context}
        plain = {name: part.view(np.uint64).copy() for name, part in parts.items()}
        return plain | {"names": np.array(self._names, str), "skip": np.array([self._skip])}

    def load(self, arrays: Arrays) -> None:
        """Go on from a snapshot's state, if it has one that has seen more than we have."""
        if not arrays:
            return
        # A snapshot may lack the last of the context's fields.
        context = np.frombuffer(arrays["context"].tobytes().ljust(CONTEXT.itemsize, b"\0"), CONTEXT)
        if context["samples"] <= self._context["samples"]:
            return
        self._tests, self._levels = (
            arrays["tests"].view(TEST).copy(),
            arrays["levels"].view(LEVEL).copy(),
        )
        self._context = context.copy()
        self._names, self._skip = tuple(arrays["names"].tolist()), int(arrays["skip"][0])
        own = (name for name in self._names if name.startswith(_FEATURE))
        self.watch_features([name.removeprefix(_FEATURE) for name in own])
        for at, name in enumerate(self._names):
            if name in (*_KEYS, *_NUMBERS) and not self._input.parts(name):
                self._tests[at] = 0  # The settings now say that the input lacks it.
        self._decide()
        self._notices += [_notice("feed_broken", name) for name in self._held_names()]

    def _held_names(self) -> list[str]:
        return [self._names[at] for at in np.flatnonzero(self._tests["held"])]

    def _is_mapped(self, name: str) -> bool:
        if name.startswith(_FEATURE):
            return self._input.features is not None
        return self._input.is_mapped(name)

    def _arrange(self, names: tuple[str, ...]) -> None:
        """Have a test for each of these names, keeping those that exist."""
        if names != self._names:
            places, tests = {name: at for at, name in enumerate(self._names)}, self._tests
            self._names, self._tests = names, np.zeros(len(names), TEST)
            for at, name in enumerate(names):
                self._tests[at] = tests[places[name]] if name in places else 0
            self._decide()

    def _decide(self) -> None:
        now, tests = float(self._context["elapsed"][0]), self._tests
        for name, test in zip(self._names, tests, strict=True):
            self._notices += [_notice(event, name) for event in self._turn(test, now)]
        held = tests["held"] > 0
        self.holds, self._holds_amounts = bool(held.any()), bool(held[:FIRST_FIELD].any())
        self._until = float(tests["failing_since"][held].min(initial=math.inf)) + self._hold_s

    def _turn(self, test: Any, now: float) -> Iterator[str]:
        """Bring one test's state in line with its evidence, and yield the events to log."""
        if not test["failing"] and test["evidence"] == ALARM:
            if not test["passing_since"] or now - test["passing_since"] > _SAME_SPELL_S:
                test["failing_since"] = now
            test["failing"] = 1
            if test["failing_since"] == now or now < test["failing_since"] + self._hold_s:
                test["held"] = 1
                yield "feed_broken"
        elif test["failing"] and test["evidence"] == 0:
            yield from ["feed_recovered"] * bool(test["held"])
            test["failing"], test["held"], test["passing_since"] = 0, 0, now
        if test["held"] and now >= test["failing_since"] + self._hold_s:
            test["held"] = 0
            yield "feed_change_accepted"


def _fault(name: str) -> tuple[str, str]:
    return (
        ("amount", name.removeprefix("amounts_")) if name in _AMOUNT_TESTS else (name, "vanished")
    )


def _notice(event: str, name: str) -> Notice:
    return Notice(event, dict(zip(("field", "fault"), _fault(name), strict=True)))


@lru_cache(maxsize=16)
def _test_names(*declared: tuple[str, ...]) -> tuple[str, ...]:
    tables = zip(("entities.", "codes.", _FEATURE), declared, strict=True)
    own = (table + name for table, names in tables for name in names)
    return (*_AMOUNT_TESTS, *_KEYS, *_NUMBERS, *own)


@lru_cache(maxsize=256)
def _columns(held: tuple[str, ...], wanted: tuple[str, ...]) -> Ints:
    column = {name: at for at, name in enumerate(held)}
    return np.array([column.get(name, -1) for name in wanted], np.int64)
