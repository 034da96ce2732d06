"""Why an event was flagged, in words, from the model's own attribution for it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from worker.arrays import Floats
from worker.detection.features import BY_NAME, Feature
from worker.detection.model import FOREST_SHARE, Judgement, Model
from worker.detection.profiles.surprise import usual_count
from worker.detection.rows import Rows

MOST_REASONS = 3
_LEAST_PART = 0.15
"""Of the first reason's weight. A feature with less is not worth an analyst's time."""
_CANDIDATES = 6


class Reason(msgspec.Struct, gc=False):
    code: str
    text: str


def leading_features(model: Model, rows: Rows, judgement: Judgement) -> list[list[str]]:
    """For each row, the features to which its risk is owed most, by the model that decided it."""
    leading = _ranked(*model.isolation.attribute(rows, judgement.anomaly_score))
    if model.ranker is not None:
        booster = model.ranker.booster
        by_ranker = _ranked(booster.names, booster.contributions(rows))
        decided = judgement.risk > judgement.unaided_risk + math.log10(FOREST_SHARE)
        for row in np.flatnonzero(decided).tolist():
            # "The forest thinks so" explains nothing, so the forest's own reason stands in.
            forests = leading[row][:1]
            leading[row] = [
                name
                for listed in by_ranker[row]
                for name in (forests if listed == "event_risk" else [listed])
            ] + forests
    return leading


def in_words(
    names: list[str], features: Mapping[str, float], currency: str | None, model: Model
) -> Iterator[Reason]:
    """A reason for each of these features that the event has, but not two that say one thing."""
    said = set()
    for name in names:
        feature = BY_NAME.get(name)
        subject = feature.subject if feature else name
        if name in features and subject not in said:
            said.add(subject)
            if feature is None:
                yield Reason(name, _users_feature(name, features[name], model))
            else:
                yield Reason(name, feature.reason.format_map(_Words(feature, features, currency)))


def _ranked(names: tuple[str, ...], owed: Floats) -> list[list[str]]:
    order = np.argsort(-owed, axis=1, kind="stable")[:, :_CANDIDATES]
    weights = np.take_along_axis(owed, order, axis=1)
    counts = np.maximum(np.count_nonzero(weights > _LEAST_PART * weights[:, :1].clip(0), axis=1), 1)
    ranked = np.array(names, object)[order].tolist()
    return [row[:count] for row, count in zip(ranked, counts.tolist(), strict=True)]


def _users_feature(name: str, value: float, model: Model) -> str:
    usual = model.isolation.scaling.centres.get(name)
    return f"{name} is {_number(value)}" + (
        "" if usual is None else f", against a usual {_number(usual)}"
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"


class _Words:
    """What a feature's reason may name. Only what it does name is worked out."""

    def __init__(
        self, feature: Feature, features: Mapping[str, float], currency: str | None
    ) -> None:
        self._feature, self._features, self._currency = feature, features, currency

    def __getitem__(self, word: str) -> Any:
        value = self._features[self._feature.name]
        match word:
            case "value":
                return value
            case "money":
                return f"{self._features['amount']:,.2f} {self._currency or ''}".rstrip()
            case "multiple":
                return self._features[self._feature.basis]
            case "usual_amount":
                return self._features["amount"] / (self["multiple"] or math.inf)
            case "usual_count":
                return usual_count(self._features[self._feature.basis], value)
            case "one_in":
                return math.exp(value)
        return word.split("_or_")[value == 0] if "_or_" in word else self._features[word]
