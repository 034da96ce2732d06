"""Explain a past score, for an alert or for an event that raised none."""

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
    """A stored event, with its score and features at the time."""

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
    """Score and explain one event's features. An alert's own model reproduces it exactly."""
    rows = Rows.from_matrix(np.array([list(features.values())], np.float64), tuple(features))
    scores = model.combine_risks(rows, *model.anomaly.score(rows))
    leading = leading_features(model, rows, scores)[0]
    reasons = in_words(leading, features, (event or {}).get("currency"), model)
    return Explanation(float(scores.risk[0]), float(scores.anomaly_score[0]), reasons)


def look_up(state: PartitionState, id_key: int) -> ScoredEvent | None:
    """Find a scored event by its id. None if the partition never saw it, or has forgotten it."""
    rows = state.find_rows(np.array([id_key], np.uint64), exact=True)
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
