"""Sequential tests (CUSUM) for a field that has vanished, and for amounts that have jumped.

Each sampled event adds to a test's evidence or takes from it. A test fails when that reaches ALARM,
and passes again when it is back at 0. The usual values fade by event time, and not by count, or at
high volume they would follow a broken producer as it is rolled out.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Bools, Floats, Ints, Keys, Records
from worker.native.jit import inlined, short_kernel
from worker.times import DAY

TEST = np.dtype(
    [
        ("weight", "f8"),
        ("usual", "f8"),  # The share of events that have the field.
        ("recent", "f8"),  # The same, over about the last _RECENT samples.
        ("evidence", "f8"),
        ("failing", "f8"),  # 1 or 0, like the next.
        ("held", "f8"),  # Nothing is learned, so `usual` stands still.
        ("failing_since", "f8"),  # In elapsed time, like the next. 0 if never.
        ("passing_since", "f8"),
    ]
)
AMOUNTS_ROSE, AMOUNTS_FELL, FIRST_FIELD = 0, 1, 2
"""Places among the tests."""
_MERCHANT = FIRST_FIELD + 1
_MOSTLY = 0.75
LEVEL = np.dtype([("weight", "f8"), ("log_mean", "f8")])
"""A currency's usual amount. Its place is the top byte of its key."""
_RECALLED = 4
CONTEXT = np.dtype(
    [
        ("elapsed", "f8"),
        ("latest", "f8"),
        ("older_time", "f8"),
        ("newer_time", "f8"),
        ("samples", "i8"),
        # The card and merchant of the last few samples. 16 bits identify no card in a snapshot.
        ("parties", "u2", (_RECALLED, 2)),
        ("repeats", "f8"),  # The usual share of samples whose merchant is among those.
    ]
)

ALARM = 16.0
"""In nats, so chance alone gets there about once in ten million tries."""
_LEAST_PRESENCE = 0.2
_LEAST_WEIGHT, _LEAST_LEVEL_WEIGHT = 60, 20
_SOUND, _BROKEN = 1 / 3, 1 / 100
"""The hypotheses: a field's presence is at least this part of its usual, or at most that."""
_PRESENT = math.log(_BROKEN / _SOUND)
_TENFOLD = math.log(10)
"""Halfway to a hundredfold, so most amounts are past it after such a jump, and few before."""
_FOR, _AGAINST, _FAR_AGAINST = 0.5, -1.0, -6.0
"""The last is for an amount on the other side of the usual one. Half of genuine traffic is there,
and it goes on during an attack, which must therefore be seven events in eight to pass for a jump.
"""
_RECENT = 128
_MEMORY_S = 3 * DAY
_LASTING_WEIGHT = 256
"""Weights fade no further, or thin traffic would have no usual values."""


class Inputs(NamedTuple):
    """A batch's columns, in the order of their tests."""

    keys: tuple[Keys, ...]
    """The card, the merchant and the currency come first."""
    numbers: tuple[Floats, ...]
    """The amount comes first."""
    entities: Keys
    codes: Keys
    features: Floats
    feature_columns: Ints
    """For each watched feature, its column, or -1."""
    time: Floats


@short_kernel
def weigh(
    inputs: Inputs, tests: Records, levels: Records, context: Any, rows: Ints, until: float
) -> int:
    """Sample these rows in turn, and return the index of the first that needs a decision, or -1.

    That is one at which a test fails or passes again, or the elapsed time reaches `until`.
    """
    present = np.empty((len(rows), len(tests) - FIRST_FIELD), np.bool_)
    _find_present(inputs, rows, present)
    return _weigh_rows(inputs, present, tests, levels, context, rows, until)


@inlined
def _weigh_rows(
    inputs: Inputs,
    present: Bools,
    tests: Records,
    levels: Records,
    context: Any,
    rows: Ints,
    until: float,
) -> int:
    cards, merchants, currencies = inputs.keys[:3]
    amounts, times = inputs.numbers[0], inputs.time
    for index, row in enumerate(rows):
        _age(context, times[row], tests, levels)
        same_card, same_merchant = _recall(context, cards[row], merchants[row])
        # A run of one card or at one merchant, as in an attack or a billing run, counts only once.
        is_run = same_merchant & (not _are_repeats_usual(context, tests[_MERCHANT], same_merchant))
        is_fresh, turned = not (same_card | is_run), False
        for field in range(present.shape[1]):
            turned |= _weigh_presence(tests[FIRST_FIELD + field], present[index, field], is_fresh)
        if is_fresh and amounts[row] > 0:
            level = levels[currencies[row] >> np.uint64(56)]
            turned |= _weigh_amount(tests, level, math.log(amounts[row]), same_merchant)
        if turned or context["elapsed"] >= until:
            return index
    return -1


@inlined
def _age(context: Any, time: float, tests: Records, levels: Records) -> None:
    """Follow the median of three times, so one that is wrong does nothing. A leap takes no time."""
    older, newer = context["older_time"], context["newer_time"]
    context["older_time"], context["newer_time"] = newer, time
    median = max(min(older, newer), min(max(older, newer), time))
    step_s, before = median - context["latest"], context["elapsed"]
    if step_s > 0 or step_s < -_MEMORY_S:
        context["latest"] = median
        context["elapsed"] += step_s if 0 < step_s <= _MEMORY_S else 0.0
    days = int(context["elapsed"] / DAY) - int(before / DAY)
    if days:
        kept = math.exp(-days * DAY / _MEMORY_S)
        for test in tests:
            test["weight"] = min(test["weight"], max(test["weight"] * kept, _LASTING_WEIGHT))
        for level in levels:
            level["weight"] = min(level["weight"], max(level["weight"] * kept, _LASTING_WEIGHT))


@inlined
def _recall(context: Any, card: np.uint64, merchant: np.uint64) -> tuple[bool, bool]:
    """Tell whether the last few samples had this card, and this merchant. Then note both."""
    parties, same_card, same_merchant = context["parties"], False, False
    for at in range(_RECALLED):
        same_card |= (card != 0) & (np.uint16(card) == parties[at, 0])
        same_merchant |= (merchant != 0) & (np.uint16(merchant) == parties[at, 1])
    at = context["samples"] % _RECALLED
    parties[at, 0], parties[at, 1] = np.uint16(card), np.uint16(merchant)
    context["samples"] += 1
    return same_card, same_merchant


@inlined
def _are_repeats_usual(context: Any, merchant_test: Any, same_merchant: bool) -> bool:
    """A shop's own feed is one long run, in which no fault would ever show."""
    change = (1.0 if same_merchant else 0.0) - context["repeats"]
    context["repeats"] += change / (merchant_test["weight"] + 1)
    return bool(context["repeats"] > _MOSTLY)


@inlined
def _find_present(inputs: Inputs, rows: Ints, present: Bools) -> None:
    field = 0
    for keys in inputs.keys:
        for index, row in enumerate(rows):
            present[index, field] = keys[row] != 0
        field += 1
    for numbers in inputs.numbers:
        for index, row in enumerate(rows):
            present[index, field] = not np.isnan(numbers[row])
        field += 1
    for declared in (inputs.entities, inputs.codes):
        for column in range(declared.shape[1]):
            for index, row in enumerate(rows):
                present[index, field] = declared[row, column] != 0
            field += 1
    for index, row in enumerate(rows):
        for at, column in enumerate(inputs.feature_columns):
            present[index, field + at] = column >= 0 and not np.isnan(inputs.features[row, column])


@inlined
def _add(test: Any, evidence: float) -> bool:
    """Add evidence, and return whether the test now fails or passes again."""
    test["evidence"] = min(max(test["evidence"] + evidence, 0.0), ALARM)
    return bool(test["evidence"] == (0.0 if test["failing"] else ALARM))


@inlined
def _weigh_presence(test: Any, present: bool, is_fresh: bool) -> bool:
    usual, weight, now = test["usual"], test["weight"], 1.0 if present else 0.0
    learns = 1.0 - test["held"]
    test["weight"] = weight = weight + learns
    share = 1 / weight
    test["usual"] = usual + learns * share * (now - usual)
    test["recent"] += max(share, 1 / _RECENT) * (now - test["recent"])
    # Two terms of ln((1 - usual × _BROKEN) / (1 - usual × _SOUND)).
    missing = usual * (_SOUND - _BROKEN) + usual * usual * (_SOUND**2 / 2) if is_fresh else 0.0
    is_tested = (usual >= _LEAST_PRESENCE) & (weight > _LEAST_WEIGHT)
    return _add(test, (_PRESENT if present else missing) if is_tested else -ALARM)


@inlined
def _of_a_rise(excess: float) -> float:
    """Return the evidence in an amount whose logarithm is this far above the usual one's."""
    return _FOR if excess > _TENFOLD else _AGAINST if excess > 0 else _FAR_AGAINST


@inlined
def _weigh_amount(tests: Records, level: Any, log_amount: float, same_merchant: bool) -> bool:
    """Small amounts at one merchant are no evidence of a fall: they may be card testing."""
    excess, turned = log_amount - level["log_mean"], False
    if level["weight"] >= _LEAST_LEVEL_WEIGHT:
        turned |= _add(tests[AMOUNTS_ROSE], _of_a_rise(excess))
        of_a_fall = _of_a_rise(-excess)
        turned |= _add(tests[AMOUNTS_FELL], min(of_a_fall, 0.0) if same_merchant else of_a_fall)
    if not (tests[AMOUNTS_ROSE]["held"] or tests[AMOUNTS_FELL]["held"]):
        level["weight"] += 1
        level["log_mean"] += excess / level["weight"]
    return turned
