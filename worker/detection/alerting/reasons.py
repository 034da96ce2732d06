"""Why an event was flagged: the facts behind the features to which the model attributes it."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from worker.arrays import Floats
from worker.detection.alerting.sentences import Facts, sentences_with
from worker.detection.alerting.wording import number
from worker.detection.features.catalog import BY_NAME
from worker.detection.features.matrix import Rows
from worker.detection.scoring.model import Model, Scores

MOST_REASONS = 3
_LEAST_PART = 0.08
"""A feature with less than this share of the first one's weight is minor."""
_CANDIDATES = 12
_COMBINATION = "No one thing stands out: the model flags this payment's details taken together"


class Reason(msgspec.Struct, gc=False):
    code: str
    text: str


class Leading(NamedTuple):
    """The features that add to an event's risk, weightiest first."""

    major: list[str]
    minor: list[str]
    """One of these is given only if no major feature has a sentence that can stand alone."""


def leading_features(model: Model, rows: Rows, scores: Scores) -> list[Leading]:
    """List the features that add most to each row's risk, in the model that set that risk."""
    leading = _ranked(*model.anomaly.attribute(rows, scores.anomaly_score))
    if model.ranker is not None:
        booster = model.ranker.booster
        by_ranker = _ranked(booster.names, booster.contributions(rows))
        decided = scores.risk > model.forest_part(rows, scores.unaided_risk)
        for row in np.flatnonzero(decided).tolist():
            forest, ranker = leading[row], by_ranker[row]
            # `event_risk` alone explains nothing, so the forest's own reasons replace it.
            major = [
                name
                for listed in ranker.major
                for name in (forest.major[:2] if listed == "event_risk" else [listed])
            ]
            leading[row] = Leading(major + forest.major, ranker.minor + forest.minor)
    return leading


def in_words(
    leading: Leading, features: Mapping[str, float], currency: str | None, model: Model
) -> list[Reason]:
    """Write the reasons: what stands out about the event, then its context."""
    facts, subjects = Facts(features, currency), set[str]()
    reasons: list[Reason] = []
    context: list[Reason] = []
    for reason, is_context in _statements(leading.major, facts, model, subjects):
        (context if is_context else reasons).append(reason)
        if len(reasons) == MOST_REASONS:
            return reasons
    if not reasons:
        minor = _statements(leading.minor, facts, model, set())
        reasons += islice((reason for reason, is_context in minor if not is_context), 1)
    return [*(reasons or [Reason("combination", _COMBINATION)]), *context][:MOST_REASONS]


def _statements(
    names: list[str], facts: Facts, model: Model, subjects: set[str]
) -> Iterator[tuple[Reason, bool]]:
    """Yield each feature's first true sentence and whether it is context, one for each subject."""
    sentences = sentences_with(model.facts.declared)
    for name in dict.fromkeys(names):
        if name not in BY_NAME and name not in sentences and name in facts:
            yield Reason(name, _about_custom(name, facts[name], model)), False
        for write, subject, is_context in sentences.get(name, ()):
            if subject in subjects:
                break
            if text := write(facts):
                subjects.add(subject)
                yield Reason(name, text), is_context
                break


def _about_custom(name: str, value: float, model: Model) -> str:
    """State a user's feature, and call it unusual if it is in the sample's outer tenth."""
    stated, scaling = f"{name} is {number(value)}", model.anomaly.scaling
    if name not in scaling.centres:
        return stated
    centre, spread, _, _, low, high, *_ = scaling.scales[scaling.names.index(name)].item()
    # A spread is at least as wide as from the 10th to the 90th percentile.
    spreads = round((value - centre) / spread, 6)
    if max(round(low, 6), -1) <= spreads <= min(round(high, 6), 1):
        return stated
    return f"{stated}, which is unusually {'high' if spreads > 0 else 'low'}"


def _ranked(names: tuple[str, ...], owed: Floats) -> list[Leading]:
    order = np.argsort(-owed, axis=1, kind="stable")[:, :_CANDIDATES]
    weights = np.take_along_axis(owed, order, axis=1)
    majors = np.count_nonzero(weights > _LEAST_PART * weights[:, :1].clip(0), axis=1).tolist()
    counts = np.count_nonzero(weights > 0, axis=1).tolist()
    ranked = zip(np.array(names, object)[order].tolist(), majors, counts, strict=True)
    return [Leading(row[:major], row[major:count]) for row, major, count in ranked]
