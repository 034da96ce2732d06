"""Flagged events as alerts, in the published format."""

import hashlib
from typing import Any

import msgspec
import numpy as np

from worker.arrays import Ints
from worker.detection.assessment import Assessment
from worker.detection.model import Judgement, iso_time
from worker.detection.reasons import MOST_REASONS, Reason, in_words, leading_features
from worker.events.batch import EventBatch
from worker.settings import Settings

SCHEMA = 1
_EVENT_FIELDS = (
    *("id", "time", "card", "amount", "currency", "merchant", "category"),
    *("country", "channel", "approved", "bin", "lat", "lon"),
)


class Source(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int


class Alert(msgspec.Struct):
    schema: int
    alert_id: str
    case_id: str
    opens_case: bool
    risk: float | None
    """None, like the score and the model, when a rule flags an event during warm-up."""
    anomaly_score: float | None
    event: dict[str, Any]
    reasons: list[Reason]
    features: dict[str, float]
    model: str | None
    source: Source


def build_alerts(assessment: Assessment, settings: Settings, topic: str) -> list[Alert]:
    """One alert for each flagged event, in order."""
    flagged = np.flatnonzero(assessment.flagged)
    if not len(flagged):
        return []
    batch, rows = assessment.events.take(flagged), assessment.described.take(flagged)
    events = _events(batch)
    features = [known(rows.names, values) for values in rows.shown(rows.names).tolist()]
    columns = zip(
        (_digest(settings.name, "alert", event["id"]) for event in events),
        (_digest(settings.name, "case", case) for case in assessment.case[flagged].tolist()),
        assessment.opens_case[flagged].tolist(),
        map(_or_none, assessment.risk[flagged].tolist()),
        map(_or_none, assessment.anomaly_score[flagged].tolist()),
        events,
        _reasons(assessment, flagged, settings, events, features),
        features,
        [assessment.model.name if assessment.model else None] * len(events),
        map(Source, [topic] * len(events), batch.partition.tolist(), batch.offset.tolist()),
        strict=True,
    )
    return [Alert(SCHEMA, *fields) for fields in columns]


def known(names: tuple[str, ...], values: list[Any]) -> dict[str, Any]:
    """The values by name, less those that are None or NaN."""
    pairs = zip(names, values, strict=True)
    return {name: value for name, value in pairs if value == value and value is not None}


def _or_none(value: float) -> float | None:
    return value if value == value else None


def _digest(name: str, kind: str, identity: str | int) -> str:
    return hashlib.blake2b(f"{name}\0{kind}\0{identity}".encode(), digest_size=12).hexdigest()


def _events(batch: EventBatch) -> list[dict[str, Any]]:
    numbers: dict[str, list[Any]] = {
        "time": [iso_time(time) for time in batch.time.tolist()],
        "approved": [{0: False, 1: True}.get(approved) for approved in batch.approved.tolist()],
        **{field: getattr(batch, field).tolist() for field in ("amount", "lat", "lon")},
    }
    columns = (numbers.get(field) or batch.texts(field) for field in _EVENT_FIELDS)
    return [known(_EVENT_FIELDS, list(values)) for values in zip(*columns, strict=True)]


def _reasons(
    assessment: Assessment,
    flagged: Ints,
    settings: Settings,
    events: list[dict[str, Any]],
    features: list[dict[str, float]],
) -> list[list[Reason]]:
    """The rules that flagged each event come first, then the model's reasons if it agrees."""
    reasons: list[list[Reason]] = [[] for _ in events]
    for row, index in np.argwhere(assessment.rules[flagged]).tolist():
        if (rule := settings.alerts.rules[index]).action == "flag":
            reasons[row].append(Reason(f"rule:{rule.name}", f'Matches the rule "{rule.name}"'))
    if (model := assessment.model) is None:
        return [given[:MOST_REASONS] for given in reasons]
    judgement = Judgement(*(getattr(assessment, name)[flagged] for name in Judgement._fields))
    leading = leading_features(model, assessment.described.take(flagged), judgement)
    agrees = (judgement.risk >= assessment.threshold).tolist()
    for row, given in enumerate(reasons):
        if agrees[row] or not given:
            given += in_words(leading[row], features[row], events[row].get("currency"), model)
    return [given[:MOST_REASONS] for given in reasons]
