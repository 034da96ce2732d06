"""Builds the alerts of flagged events, in the published format."""

import hashlib
from itertools import islice, repeat
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from worker.arrays import Bools, Ints
from worker.detection.alerting.reasons import MOST_REASONS, Reason, in_words, leading_features
from worker.detection.features.matrix import Rows
from worker.detection.scoring.model import Scores
from worker.detection.scoring.result import BatchResult
from worker.events.batch import EventBatch
from worker.settings import Settings
from worker.settings.fields import FIELDS, KEYED_FIELDS, Kind
from worker.times import iso_time

SCHEMA = 1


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


def build_alerts(result: BatchResult, settings: Settings, topic: str) -> list[Alert]:
    """Build one alert for each flagged event, in order."""
    flagged = np.flatnonzero(result.flagged)
    if not len(flagged):
        return []
    batch, rows = result.events.take(flagged), result.feature_rows.take(flagged)
    events = event_objects(batch)
    features = known_features(rows)
    columns = zip(
        (_digest(settings.name, "alert", event["id"]) for event in events),
        (_digest(settings.name, "case", case) for case in result.case[flagged].tolist()),
        result.opens_case[flagged].tolist(),
        map(_or_none, result.risk[flagged].tolist()),
        map(_or_none, result.anomaly_score[flagged].tolist()),
        events,
        _reasons(result, flagged, rows, events, features),
        features,
        [result.model.name if result.model else None] * len(events),
        map(Source, [topic] * len(events), batch.partition.tolist(), batch.offset.tolist()),
        strict=True,
    )
    return [Alert(SCHEMA, *fields) for fields in columns]


def known_features(rows: Rows) -> list[dict[str, float]]:
    """Return each row's features by name, without those that are NaN."""
    values = rows.shown(names := rows.shown_names)
    return _by_name(names, values, ~np.isnan(values))


def _by_name(names: tuple[str, ...], values: NDArray[Any], known: Bools) -> list[dict[str, Any]]:
    """Make a dictionary of each row's known values, without running Python code for each row."""
    keys = np.array(names, object)[known.nonzero()[1]]
    pairs = zip(keys.tolist(), values[known].tolist(), strict=True)
    return list(map(dict, map(islice, repeat(pairs), known.sum(axis=1).tolist())))


def _or_none(value: float) -> float | None:
    return value if value == value else None


def _digest(name: str, kind: str, identity: str | int) -> str:
    return hashlib.blake2b(f"{name}\0{kind}\0{identity}".encode(), digest_size=12).hexdigest()


def event_objects(batch: EventBatch) -> list[dict[str, Any]]:
    """Build each alert's `event` object, which leaves out the fields that the event lacks."""
    shape = len(FIELDS), len(batch)
    values, known = np.empty(shape, object), np.empty(shape, bool)
    for at, field in enumerate(FIELDS):
        known[at], values[at] = batch.has(field), _shown(batch, field)
    events = _by_name(tuple(FIELDS), values.T, known.T)
    for field in batch.declared:
        table, _, name = field.partition(".")
        for event, text in zip(events, batch.texts(field), strict=True):
            if text is not None:
                event.setdefault(table, {})[name] = text
    return events


def _shown(batch: EventBatch, field: str) -> Any:
    if field in KEYED_FIELDS:
        return batch.texts(field)
    column, kind = getattr(batch, field), FIELDS[field].kind
    if kind is Kind.TIME:
        return list(map(iso_time, column.tolist()))
    return column != 0 if kind is Kind.YES_NO else column


def _reasons(
    result: BatchResult,
    flagged: Ints,
    rows: Rows,
    events: list[dict[str, Any]],
    features: list[dict[str, float]],
) -> list[list[Reason]]:
    """List each alert's reasons: the rules that flagged it, then the model's if it agrees."""
    reasons: list[list[Reason]] = [[] for _ in events]
    for row, index in np.argwhere(result.rules[flagged]).tolist():
        if result.rule_set.actions[index] == "flag":
            name = result.rule_set.names[index]
            reasons[row].append(Reason(f"rule:{name}", f'Matches the rule "{name}"'))
    if (model := result.model) is None:
        return [listed[:MOST_REASONS] for listed in reasons]
    scores = Scores(*(getattr(result, name)[flagged] for name in Scores._fields))
    leading = leading_features(model, rows, scores)
    agrees = (scores.risk >= result.threshold).tolist()
    for row, listed in enumerate(reasons):
        if agrees[row] or not listed:
            listed += in_words(leading[row], features[row], events[row].get("currency"), model)
    return [listed[:MOST_REASONS] for listed in reasons]
