"""Write alerts.jsonl as `run` would publish it, and keep the top alerts for the report."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import polars as pl

from worker.arrays import Ints
from worker.backtest.replay import Step
from worker.detection.alerting.alerts import Alert, build_alerts
from worker.detection.features.matrix import joined
from worker.detection.scoring.result import BatchResult
from worker.events.batch import EventBatch
from worker.settings import Settings

_SHOWN = 25
_OUTLINE = pl.Schema(dict.fromkeys(("case_id", "card", "reasons"), pl.String()))

Columns = TypeVar("Columns", BatchResult, EventBatch)


@dataclass(frozen=True, slots=True)
class LabelledAlert:
    alert: Alert
    label: float
    number: int


class AlertLog:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.count = 0
        self.sentences: dict[str, str] = {}
        """For each reason's code, its latest text."""
        self._file = path.open("wb")
        self._settings = settings
        self._encoder = msgspec.json.Encoder()
        self._riskiest_by_case: dict[str, LabelledAlert] = {}
        self._outlines = [_OUTLINE.to_frame()]

    def close(self) -> None:
        self._file.close()

    def record(self, steps: Iterable[Step]) -> None:
        """Add the alerts of one chunk."""
        # A `build_alerts` call costs as much as 50 alerts, so one model's steps share a call.
        for _, together in groupby(steps, lambda step: id(step.result.model)):
            if alerting := [step for step in together if step.result.flagged.any()]:
                self._write(alerting)

    def _write(self, steps: list[Step]) -> None:
        flagged = _flagged_of([step.result for step in steps])
        labels = np.concatenate([step.labels[step.result.flagged] for step in steps])
        alerts = build_alerts(flagged, self._settings, self._settings.kafka.input_topic)
        self._file.write(self._encoder.encode_lines(alerts))
        self._outlines.append(_outline(alerts))
        self.sentences |= {it.code: it.text for alert in alerts for it in alert.reasons}
        for alert, label in zip(alerts, labels.tolist(), strict=True):
            self.count += 1
            rival = self._riskiest_by_case.get(alert.case_id)
            if rival is None or (alert.risk or 0) > (rival.alert.risk or 0):
                self._riskiest_by_case[alert.case_id] = LabelledAlert(alert, label, self.count)
        if len(self._riskiest_by_case) > 10 * _SHOWN:
            self._riskiest_by_case = {kept.alert.case_id: kept for kept in self.top()}

    def outlines(self) -> pl.DataFrame:
        """Each alert's `case_id`, `card` and the codes of its `reasons`, in the order written."""
        return pl.concat(self._outlines).with_columns(pl.col("reasons").str.split("\0"))

    def top(self) -> list[LabelledAlert]:
        """The riskiest alert of each of the riskiest cases."""
        kept = self._riskiest_by_case.values()
        return sorted(kept, key=lambda one: (-(one.alert.risk or 0), one.number))[:_SHOWN]


def _outline(alerts: list[Alert]) -> pl.DataFrame:
    cases, cards = [it.case_id for it in alerts], [it.event.get("card") for it in alerts]
    # polars builds a column of lists far more slowly than it splits text.
    codes = ["\0".join([reason.code for reason in it.reasons]) for it in alerts]
    return pl.DataFrame([cases, cards, codes], _OUTLINE, orient="col")


def _flagged_of(parts: list[BatchResult]) -> BatchResult:
    """Join the flagged rows of several results, which must share a chunk and a model."""
    chosen = [(part, np.flatnonzero(part.flagged)) for part in parts]
    events = _stacked([(part.events, rows) for part, rows in chosen])
    described = joined([part.feature_rows.take(rows) for part, rows in chosen])
    kept = np.ones(len(events), np.bool_)
    return replace(_stacked(chosen), events=events, feature_rows=described, kept=kept)


def _stacked(chosen: list[tuple[Columns, Ints]]) -> Columns:
    """Concatenate the chosen rows of each array field. Other fields come from the first part."""
    first = chosen[0][0]
    names = (it.name for it in fields(first) if isinstance(getattr(first, it.name), np.ndarray))
    arrays = {n: np.concatenate([getattr(part, n)[rows] for part, rows in chosen]) for n in names}
    return replace(first, **arrays)  # type: ignore[arg-type]
