"""Why an event was flagged, in words, from the model's own attribution for it."""

import math
from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any

import msgspec
import numpy as np

from worker.arrays import Floats
from worker.detection.features.catalog import BY_NAME, Feature
from worker.detection.features.matrix import Rows
from worker.detection.scoring.model import FOREST_SHARE, Model, Scores
from worker.times import DAY, HOUR, MINUTE

MOST_REASONS = 3
_NOTABLE_MULTIPLE = 1.5
_LEAST_PART = 0.08
"""Of the first reason's weight. A feature with less is not worth an analyst's time."""
_CANDIDATES = 8

_Features = Mapping[str, float]


class Reason(msgspec.Struct, gc=False):
    code: str
    text: str


def leading_features(model: Model, rows: Rows, judgement: Scores) -> list[list[str]]:
    """For each row, the features to which its risk is owed most, by the model that decided it."""
    leading = _ranked(*model.anomaly.attribute(rows, judgement.anomaly_score))
    if model.ranker is not None:
        booster = model.ranker.booster
        by_ranker = _ranked(booster.names, booster.contributions(rows))
        decided = judgement.risk > judgement.unaided_risk + math.log10(FOREST_SHARE)
        for row in np.flatnonzero(decided).tolist():
            # "The forest thinks so" explains nothing, so the forest's own reasons stand in.
            leading[row] = [
                name
                for listed in by_ranker[row]
                for name in (leading[row][:2] if listed == "event_risk" else [listed])
            ] + leading[row]
    return leading


def in_words(
    names: list[str], features: _Features, currency: str | None, model: Model
) -> list[Reason]:
    """Reasons from the first of these features that are notable, no two about the same thing."""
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
    # Memory only ever adds to something about the event itself, which is told first.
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
        return _TELLERS[name](features, currency)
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


def _teller(feature: Feature) -> Callable[[_Features, str | None], str]:
    """The feature's reason, read once. Only the words that it names are ever worked out."""
    parts = list(Formatter().parse(feature.reason))
    words = [_word(word, feature.name, feature.basis) for _, word, _, _ in parts if word]
    fill = "".join(text + (f"{{:{spec}}}" if word else "") for text, word, spec, _ in parts).format
    return lambda features, currency: fill(*[word(features, currency) for word in words])


def _word(word: str, name: str, basis: str) -> Callable[[_Features, str | None], Any]:
    """What a word in the reason of the feature `name` stands for."""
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


_TELLERS = {name: _teller(feature) for name, feature in BY_NAME.items()}
