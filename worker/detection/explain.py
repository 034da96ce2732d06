"""Answering "why?" after the fact, for an alert or for an event that raised none."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from worker.detection.alerting.alerts import known_features
from worker.detection.alerting.reasons import Reason, in_words, leading_features
from worker.detection.features.matrix import Rows
from worker.detection.partition import PartitionState
from worker.detection.scoring.model import Model


class Explanation(NamedTuple):
    risk: float
    anomaly_score: float
    reasons: list[Reason]


class ScoredEvent(NamedTuple):
    """An event as it was judged."""

    time: float
    risk: float
    threshold: float
    flagged: bool
    outcome: str
    """A sentence on why it was or wasn't flagged."""
    features: dict[str, float]


def explain(
    model: Model, features: Mapping[str, float], event: Mapping[str, Any] | None = None
) -> Explanation:
    """Given an alert's own features and model, this gives exactly its scores and reasons."""
    rows = Rows.from_matrix(np.array([list(features.values())], np.float64), tuple(features))
    judgement = model.conclude(rows, *model.anomaly.score(rows))
    names = leading_features(model, rows, judgement)[0]
    reasons = in_words(names, features, (event or {}).get("currency"), model)
    return Explanation(float(judgement.risk[0]), float(judgement.anomaly_score[0]), reasons)


def look_up(state: PartitionState, id_key: int) -> ScoredEvent | None:
    """None if the partition never saw the event, or has forgotten it."""
    rows = state.recall(np.array([id_key], np.uint64))
    if not len(rows):
        return None
    fields = ("time", "risk", "threshold", "flagged", "suppressed")
    time, risk, threshold, flagged, suppressed = (rows.meta[name].item() for name in fields)
    features = known_features(rows)[0]
    outcome = _outcome(risk, threshold, flagged, suppressed)
    return ScoredEvent(time, risk, threshold, flagged, outcome, features)


def _outcome(risk: float, threshold: float, flagged: bool, suppressed: bool) -> str:
    if flagged:
        return "It was flagged."
    if suppressed:
        return "It was suppressed: by a rule, by alerts.from, or as a database snapshot's old row."
    if np.isnan(risk):
        return "It came during warm-up, before there was a model."
    if risk >= threshold:
        return "Its anomaly score was below alerts.anomaly_score."
    return f"Its risk of {risk:.2f} was below the threshold of {threshold:.2f}."
