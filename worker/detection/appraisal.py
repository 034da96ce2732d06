"""Describe events by their profiles, and judge them by a model."""

import numpy as np

from worker.arrays import Floats
from worker.compiled import kernel
from worker.detection.clock import Readings
from worker.detection.isolation import Scorer, score
from worker.detection.labels import LabelBook
from worker.detection.model import Judgement, Model
from worker.detection.profiles import Observation, Profiles, observe
from worker.detection.profiles.memory import remember
from worker.detection.rows import Rows
from worker.events.batch import EventBatch


def appraise(
    events: EventBatch, now: Readings, profiles: Profiles, labels: LabelBook, model: Model | None
) -> tuple[Rows, Judgement]:
    """The profiles learn from the events. With no model, the judgement is NaN."""
    rows, work = profiles.prepare(events, now, model.currencies if model else None)
    if model is None:
        observe(work)
        labels.describe(events, rows)
        unknown: Floats = np.full(len(rows), np.nan)
        return rows, Judgement(unknown, unknown, unknown)
    scores, event_risk = _observe_and_score(work, model.isolation.scorer(rows))
    labels.describe(events, rows)
    return rows, model.conclude(rows, scores, event_risk)


@kernel
def _observe_and_score(work: Observation, scorer: Scorer) -> tuple[Floats, Floats]:
    """One call, which frees the GIL for about as long as another thread takes to parse a batch."""
    card_slots, aged_s = observe(work)
    scores, event_risk = score(scorer, work.derived, work.given)
    remember(work.cards.records, card_slots, aged_s, event_risk, work.derived)
    return scores, event_risk
