"""Alerts as `run` would publish them, and the few that the report shows."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from worker.backtest.replay import Step
from worker.detection.alerts import Alert, build_alerts
from worker.settings import Settings

_SHOWN = 25


@dataclass(frozen=True, slots=True)
class LabelledAlert:
    alert: Alert
    label: float
    number: int


class AlertLog:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.count = 0
        self._file = path.open("wb")
        self._settings = settings
        self._encoder = msgspec.json.Encoder()
        self._worst_of_case: dict[str, LabelledAlert] = {}

    def close(self) -> None:
        self._file.close()

    def record(self, step: Step) -> None:
        flagged = step.assessment.flagged
        if not flagged.any():
            return
        alerts = build_alerts(step.assessment, self._settings, self._settings.kafka.input_topic)
        self._file.write(self._encoder.encode_lines(alerts))
        for alert, label in zip(alerts, step.labels[flagged].tolist(), strict=True):
            self.count += 1
            rival = self._worst_of_case.get(alert.case_id)
            if rival is None or (alert.risk or 0) > (rival.alert.risk or 0):
                self._worst_of_case[alert.case_id] = LabelledAlert(alert, label, self.count)
        if len(self._worst_of_case) > 10 * _SHOWN:
            self._worst_of_case = {kept.alert.case_id: kept for kept in self.top()}

    def top(self) -> list[LabelledAlert]:
        """The riskiest alert of each of the riskiest cases."""
        kept = self._worst_of_case.values()
        return sorted(kept, key=lambda one: (-(one.alert.risk or 0), one.number))[:_SHOWN]
