"""Why an event was flagged, in words, from the model's own attribution for it."""

import math
from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any

import msgspec
import numpy as np

from worker.arrays import Floats
from worker.detection.features.catalog import BY_NAME
from worker.detection.features.feature import Feature
from worker.detection.features.matrix import Rows
from worker.detection.scoring.model import FOREST_SHARE, Model, Scores
from worker.times import DAY, HOUR, MINUTE

MOST_REASONS = 3
_NOTABLE_MULTIPLE = 1.5
_LEAST_PART = 0.08
"""A feature with less than this share of the first reason's weight is left out."""
_CANDIDATES = 8

_Features = Mapping[str, float]


class Reason(msgspec.Struct, gc=False):
    code: str
    text: str


def leading_features(model: Model, rows: Rows, scores: Scores) -> list[list[str]]:
    """List the features that add most to each row's risk, in the model that set that risk."""
    leading = _ranked(*model.anomaly.attribute(rows, scores.anomaly_score))
    if model.ranker is not None:
        booster = model.ranker.booster
        by_ranker = _ranked(booster.names, booster.contributions(rows))
        decided = scores.risk > scores.unaided_risk + math.log10(FOREST_SHARE)
        for row in np.flatnonzero(decided).tolist():
            # `event_risk` alone explains nothing, so the forest's own reasons replace it.
            leading[row] = [
                name
                for listed in by_ranker[row]
                for name in (leading[row][:2] if listed == "event_risk" else [listed])
            ] + leading[row]
    return leading


def in_words(
    names: list[str], features: _Features, currency: str | None, model: Model
) -> list[Reason]:
    """Write reasons for the first of these features that are notable, one for each subject."""
    by_subject: dict[str, str] = {}
    for name in names:
        if name not in features:
            continue
        if (feature := BY_NAME.get(name)) is None:
            by_subject[name] = name
        elif _is_notable(feature, features):
            by_subject.setdefault(feature.subject, name)
        if len(by_subject) == MOST_REASONS:
            break
    chosen = list(by_subject.values()) or [name for name in names if name in features][:1]
    # Card memory only adds to the event's own risk, so it is given last.
    chosen.sort(key="card_memory".__eq__)
    return [Reason(name, _sentence(name, features, currency, model)) for name in chosen] or [
        Reason("combination", "No one feature stands out, but few events are like this one")
    ]


def _is_notable(feature: Feature, features: _Features) -> bool:
    if feature.basis.startswith("amount_vs"):
        return not 1 / _NOTABLE_MULTIPLE < features[feature.basis] < _NOTABLE_MULTIPLE
    return features[feature.name] >= feature.notable


def _sentence(name: str, features: _Features, currency: str | None, model: Model) -> str:
    if name in BY_NAME:
        return _FORMATTERS[name](features, currency)
    usual = model.anomaly.scaling.centres.get(name)
    against = "" if usual is None else f", against a usual {_number(usual)}"
    return f"{name} is {_number(features[name])}{against}"


def _ranked(names: tuple[str, ...], owed: Floats) -> list[list[str]]:
    order = np.argsort(-owed, axis=1, kind="stable")[:, :_CANDIDATES]
    weights = np.take_along_axis(owed, order, axis=1)
    counts = np.count_nonzero(weights > _LEAST_PART * weights[:, :1].clip(0), axis=1)
    ranked = np.array(names, object)[order].tolist()
    return [row[:count] for row, count in zip(ranked, counts.tolist(), strict=True)]


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"


def _multiple(multiple: float) -> str:
    if multiple < 0.95:
        return f"only {multiple:.0%} of" if multiple >= 0.01 else "under 1% of"
    return f"{multiple:,.0f} times" if multiple >= 10 else f"{multiple:.1f} times"


def _count(usual: float) -> str:
    return f"{usual:,.0f}" if usual >= 10 else f"{max(usual, 0.01):.2g}"


def _duration(seconds: float) -> str:
    for unit, size in (("days", DAY), ("hours", HOUR), ("minutes", MINUTE)):
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def _formatter(feature: Feature) -> Callable[[_Features, str | None], str]:
    """Parse a feature's reason once, into a function that computes only its placeholders."""
    parts = list(Formatter().parse(feature.reason))
    words = [_word(word, feature.name, feature.basis) for _, word, _, _ in parts if word]
    fill = "".join(text + (f"{{:{spec}}}" if word else "") for text, word, spec, _ in parts).format
    return lambda features, currency: fill(*[word(features, currency) for word in words])


def _word(word: str, name: str, basis: str) -> Callable[[_Features, str | None], Any]:
    """Return the function that computes one placeholder in the reason of the feature `name`."""
    if "_or_" in word:
        choices = word.split("_or_")
        return lambda it, _: choices[it[name] == 0]
    known: dict[str, Callable[[_Features, str | None], Any]] = {
        "value": lambda it, _: it[name],
        "money": lambda it, currency: f"{it['amount']:,.2f} {currency or ''}".rstrip(),
        "multiple": lambda it, _: _multiple(it[basis]),
        "usual_amount": lambda it, _: it["amount"] / (it[basis] or math.inf),
        "usual_count": lambda it, _: _count(it[basis]),
        "duration": lambda it, _: _duration(it[name]),
        "one_in": lambda it, _: math.exp(it[name]),
    }
    return known.get(word, lambda it, _: it[word])


_FORMATTERS = {name: _formatter(feature) for name, feature in BY_NAME.items()}
